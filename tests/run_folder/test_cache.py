import os
import shutil

import pytest
from safetensors.torch import load_file, save_file

from replication.run_folder.cache import Cache
from replication.steer.replay import Replay
from tests.builders import measured, save_study


@pytest.fixture
def measure(tmp_path, empty_cache, monkeypatch):
    """Runs a tiny study into a new folder; returns its table and the contexts passed."""
    study, record, passed = save_study(tmp_path), Replay.record, []

    def counted(self, tokens):
        if len(tokens) > 2:  # Two are for comparing the backends.
            passed.append(len(tokens))
        return record(self, tokens)

    monkeypatch.setattr(Replay, "record", counted)

    def run(**options):
        passed.clear()
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        measured(study, out=tmp_path / "run", **options)
        return (tmp_path / "run" / "features.csv").read_text(), sum(passed)

    return run


def test_a_second_run_reuses_the_clean_pass_whatever_its_seed_or_alpha(measure):
    table, passed = measure()
    assert passed == 160
    assert measure() == (table, 0)
    assert measure(seed=1, alpha=2)[1] == 0


@pytest.mark.slow
def test_other_weights_or_text_under_the_same_name_are_passed_anew(measure, tmp_path):
    table, _ = measure()
    weights = {k: v * 1.01 for k, v in load_file(tmp_path / "model/model.safetensors").items()}
    save_file(weights, tmp_path / "model/model.safetensors")
    other, passed = measure()
    assert (other != table, passed) == (True, 160)
    corpus = tmp_path / "corpus.txt"
    corpus.write_text(f"w9 {corpus.read_text()}")
    assert measure()[1] == 160


@pytest.mark.slow
def test_a_damaged_entry_is_recomputed_and_never_used(measure, empty_cache):
    table, _ = measure()
    (entry,) = empty_cache.iterdir()
    first, second = entry / "0.records", entry / "1.records"
    whole = first.read_bytes()
    for damaged in (whole[:-5000] + bytes(5000), whole[:1000], b"", second.read_bytes()):
        first.write_bytes(damaged)
        assert measure() == (table, 128)
        assert first.read_bytes() == whole


@pytest.mark.parametrize(("options", "cap"), [({"cache": False}, "10"), ({}, "0.00001")])
@pytest.mark.slow
def test_without_the_cache_or_over_its_cap_nothing_is_kept(
    options, cap, measure, empty_cache, monkeypatch, tmp_path
):
    monkeypatch.setenv("REPLICATION_CACHE_GB", cap)
    assert measure(**options)[1] == 160
    assert not list(empty_cache.glob("*"))
    assert not (tmp_path / "run" / ".work").exists()


def test_the_least_recently_used_entry_makes_room(tmp_path):
    cache = Cache(tmp_path, cap=250)
    for moment, key in enumerate("ab"):
        (cache.reserve(key, 100) / "shard").write_bytes(bytes(100))
        os.utime(tmp_path / key, (moment, moment))
    cache.reserve("a", 100)
    cache.reserve("c", 100)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


def test_the_command_shows_and_clears_the_cache_and_nothing_else(measure, cli, empty_cache):
    measure()
    (empty_cache.parent / "mine.txt").write_text("kept")
    assert len(cli("cache").out.splitlines()) == 2
    assert cli("cache", "--clear").out == f"{empty_cache}: 0.00 GB of at most 10 GB\n"
    assert (empty_cache.parent / "mine.txt").exists()


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_named_with_the_way_out(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Unlike a read-only folder, this stops root too.
    monkeypatch.setenv("REPLICATION_CACHE_DIR", str(tmp_path / "file"))
    command = ("run", "synthetic-null", "--features", 3, "--out", "run")
    assert (
        "cannot be written: Not a directory; set REPLICATION_CACHE_DIR" in cli(*command).refusal()
    )
    assert cli(*command, "--no-cache").status == 0


def test_a_bad_cap_is_refused(cli, monkeypatch):
    monkeypatch.setenv("REPLICATION_CACHE_GB", "lots")
    assert "REPLICATION_CACHE_GB" in cli("cache").refusal()
