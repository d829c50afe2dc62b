"""Real processes, really stopped."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.slow

# Small groups and windows, so that there are many moments between the first one and the last.
# One choice of kernels, since each process has a cache of its own and would race them anew.
PROGRAM = """
from replication import cli
from replication.device import budget, settings
settings.uses_onednn = lambda _: False
budget.Budget.of = lambda *_: budget.Budget(features=10, resident_floats=1)
cli.main()
"""


def start(folder, out="run", *options, **keywords):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, "run", "synthetic-causal", "--out", out, *options],
        cwd=folder,
        env=os.environ | {"REPLICATION_CACHE_DIR": str(folder / "cache"), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **keywords,
    )


def finish(process):
    errors = process.communicate(timeout=300)[1]
    assert "Traceback" not in errors
    return process.returncode, errors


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
    # A test runner in the background passes on an ignored SIGINT.
    process = start(tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not any(tmp_path.glob(once_there_is)):
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(stop)
    assert finish(process)[0] != 0
    if once_there_is != "run/features.csv":
        assert "unfinished" in cli("check", "run").refusal()
    assert table_of(start(tmp_path), tmp_path / "run") == unbroken


@pytest.mark.parametrize("cache_is_warm", [False, True])
def test_a_run_whose_writes_fail_resumes_to_the_same_table(cache_is_warm, unbroken, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    if cache_is_warm:
        finish(start(tmp_path, "other", "--features", "1"))
    status, errors = finish(start(tmp_path, preexec_fn=fill_the_disk))
    assert status == 2
    assert ("features.csv" if cache_is_warm else ".records") + ": File too large" in errors
    assert table_of(start(tmp_path), tmp_path / "run") == unbroken


def test_runs_at_once_share_a_folder_and_a_cache_unharmed(unbroken, tmp_path):
    processes = [(start(tmp_path, out), tmp_path / out) for out in ("run", "run", "other")]
    assert [finish(process)[0] for process, _ in processes] == [0] * 3
    assert {(run / "features.csv").read_bytes() for _, run in processes} == {unbroken}
