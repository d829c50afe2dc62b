"""Paths as users type them, and writes that a kill or a full disk cannot leave half done."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

UNFINISHED_SUFFIX = ".unfinished"


def expand_home(path: str | Path) -> str:
    """The path with `~` expanded. Unlike Path's own method, it lets a name like `~old.csv` be."""
    return os.path.expanduser(path)  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    with _draft_of(path) as draft, _naming(path):
        # Not "wb": numpy writes to such a file through C, and loses the cause of a failure.
        with draft.open("w+b") as file:
            yield file
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    """Replace a file with this text in UTF-8, or leave it as it was."""
    with replacing(path) as file:
        _write_to_disk(file, text.encode())


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace all of these files or, after an error or an interrupt, none of them.

    Every file is whole on disk before the first is renamed. Only a kill during those few renames
    can leave some old and some new.
    """
    with ExitStack() as tidy, ExitStack() as undo:
        drafts = {path: tidy.enter_context(_draft_of(path)) for path in contents}
        for path, draft in drafts.items():
            with _naming(path), draft.open("wb") as file:
                _write_to_disk(file, contents[path])
        for path, draft in drafts.items():
            with _naming(path):
                if path.is_file():
                    earlier = tidy.enter_context(_draft_of(path, ".earlier"))
                    path.replace(earlier)
                    undo.callback(earlier.replace, path)
                    draft.replace(path)
                else:
                    draft.replace(path)
                    undo.callback(path.unlink)
        undo.pop_all()


@contextmanager
def _draft_of(path: Path, kind: str = "") -> Iterator[Path]:
    """A hidden name beside `path`. Whatever still has it afterwards is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}{kind}.{os.getpid()}{UNFINISHED_SUFFIX}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write names no file by itself."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _write_to_disk(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    # So that after a power cut no later file vouches for one that is empty.
    file.flush()
    os.fsync(file.fileno())
