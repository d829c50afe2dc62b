"""Real processes, really stopped."""

import multiprocessing
import os
import resource
import signal
import sys
import time

import pytest
import torch

from replication import cli as command_line
from replication.device import kernels
from replication.device.budget import Budget

pytestmark = pytest.mark.slow

# Each process is forked from one that has imported the libraries, and has run nothing.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "replication.api", "replication.measure.run"])


def run_in(folder, words, log, largest_file):
    os.chdir(folder)
    os.environ["REPLICATION_CACHE_DIR"] = str(folder / "cache")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background runner ignores it.
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    # Small chunks and windows, so that there are many moments between the first one and the last.
    Budget.of = lambda *_: Budget(features=10, resident_floats=1)
    kernels._remembered = lambda _: False
    sys.argv = ["replication", "run", "synthetic-causal", "--features", "200", "--out", *words]
    command_line.main()


def start(folder, *words, largest_file=None):
    log = folder / f"{len(list(folder.glob('*.log')))}.log"
    log.touch()
    process = FORKS.Process(target=run_in, args=(folder, words or ["run"], log, largest_file))
    process.start()
    process.log = log
    return process


def finish(process):
    process.join(timeout=300)
    printed = process.log.read_text()
    assert "Traceback" not in printed
    return process.exitcode, printed


def table_of(process, run):
    status, errors = finish(process)
    assert status == 0, errors
    assert not list(run.glob(".work")) + list(run.glob("*.unfinished"))
    return (run / "features.csv").read_bytes()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return table_of(start(folder), folder / "run")


@pytest.mark.parametrize(
    ("stop", "once_there_is"),
    [
        (signal.SIGKILL, "cache/*/*/1.records"),
        (signal.SIGKILL, "run/.work/*.npz"),
        (signal.SIGINT, "run/.work/*.npz"),
        (signal.SIGKILL, "run/features.csv"),
    ],
)
def test_a_killed_run_resumes_to_the_same_table(stop, once_there_is, unbroken, tmp_path, cli):
    process = start(tmp_path)
    while not any(tmp_path.glob(once_there_is)):
        assert process.is_alive()
        time.sleep(0.001)
    os.kill(process.pid, stop)
    assert finish(process)[0] != 0
    if once_there_is != "run/features.csv":
        assert "unfinished" in cli("check", "run").refusal()
    assert table_of(start(tmp_path), tmp_path / "run") == unbroken


@pytest.mark.parametrize("cache_is_warm", [False, True])
def test_a_run_whose_writes_fail_resumes_to_the_same_table(cache_is_warm, unbroken, tmp_path):
    if cache_is_warm:
        finish(start(tmp_path, "other"))
    status, errors = finish(start(tmp_path, largest_file=20_000))
    assert status == 2
    assert ("features.csv" if cache_is_warm else ".records") + ": File too large" in errors
    assert table_of(start(tmp_path), tmp_path / "run") == unbroken


def test_runs_at_once_share_a_folder_and_a_cache_unharmed(unbroken, tmp_path):
    processes = [(start(tmp_path, out), tmp_path / out) for out in ("run", "run", "other")]
    assert [finish(process)[0] for process, _ in processes] == [0] * 3
    assert {(run / "features.csv").read_bytes() for _, run in processes} == {unbroken}
