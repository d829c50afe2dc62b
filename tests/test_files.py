import errno
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from replication.files import replacing, write_together


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@contextmanager
def room_for(size):
    """Writes past this size fail, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_an_array_that_does_not_fit_names_its_file_and_the_cause(tmp_path):
    path = tmp_path / "a.npy"
    path.write_bytes(b"old")
    with (
        pytest.raises(OSError, match="too large") as raised,
        room_for(4096),
        replacing(path) as file,
    ):
        np.save(file, np.zeros(20_000))
    assert (raised.value.filename, raised.value.errno) == (str(path), errno.EFBIG)
    assert contents(tmp_path) == {"a.npy": b"old"}


def test_files_are_replaced_or_made_together(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    write_together({tmp_path / "a": b"1", tmp_path / "b": b"2", tmp_path / "new" / "c": b"3"})
    assert contents(tmp_path) == {"a": b"1", "b": b"2"}
    assert contents(tmp_path / "new") == {"c": b"3"}


def test_none_is_replaced_if_the_last_does_not_fit(tmp_path):
    write_together({tmp_path / "a": b"old", tmp_path / "c": b"older"})
    with pytest.raises(OSError, match="too large") as raised, room_for(4096):
        write_together({tmp_path / "a": b"1", tmp_path / "b": b"2", tmp_path / "c": bytes(5000)})
    assert raised.value.filename == str(tmp_path / "c")
    assert contents(tmp_path) == {"a": b"old", "c": b"older"}


def test_a_folder_in_the_way_undoes_the_rest(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    (tmp_path / "c").mkdir()
    with pytest.raises(OSError, match=r"c'$"):
        write_together({tmp_path / name: b"new" for name in "abc"})
    assert contents(tmp_path) == {"a": b"old"}


@pytest.mark.parametrize("stop", [PermissionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", range(5))
def test_none_is_replaced_whichever_rename_fails(failing, stop, tmp_path, monkeypatch):
    write_together({tmp_path / "a": b"old", tmp_path / "c": b"older"})
    rename, calls = Path.replace, iter(range(99))

    def unreliable(self, target):
        if next(calls) == failing:
            raise stop
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises((OSError, KeyboardInterrupt)):
        write_together({tmp_path / name: b"new" for name in "abc"})
    assert contents(tmp_path) == {"a": b"old", "c": b"older"}
