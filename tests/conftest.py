import gc
import itertools
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import huggingface_hub.constants
import psutil
import pytest
from filelock import FileLock
from hypothesis import settings

import replication
from replication import cli as command_line
from replication.plugin import closing
from replication.plugin.cases import JUDGED
from replication.report import figures

GPU_REPORT = "runs/pytest-gpu"
MARKS = {
    "gpu": "the published GPT-2 SAEs; on the CPU without CUDA",
    "slow": "needs a real model, whole processes, or many seconds",
    "sweep": "repeats a test on further seeds or architectures",
    "unabridged": "draws its figures, and uses the kernels that this machine chooses",
}
MOST_WORKERS = 4

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # The workers share the cores already.
gc.set_threshold(command_line.OBJECTS_BETWEEN_COLLECTIONS)
settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--study",
        action="append",
        default=[],
        help="test the claims on this study (a name or a file), and nothing else",
    )
    parser.addoption("--outside-data", type=Path, help="a folder with the follow-up's tables")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """A real study takes all the cores itself, and one file starts sooner without workers."""
    is_real = config.getoption("study") or re.search(r"(?<!not )gpu", config.option.markexpr)
    if is_real or sum(".py" in path for path in config.args) == 1:
        return 0
    return min(MOST_WORKERS, psutil.cpu_count(logical=False) or 1)


def pytest_configure(config):
    # Not in pyproject.toml, which pytest misses when `--outside-data DIR` names a folder elsewhere.
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.option.markexpr = selection(config.option.markexpr, config.args)
    config.pluginmanager.import_plugin("pytester")
    if config.option.markexpr == "gpu" and not config.getoption("claim_report"):
        config.option.claim_report = [GPU_REPORT]
    closing.register(config)  # For the closing table of test_claims.py.


def selection(marks, paths):
    """The GPU cases run only if `-m` names them; the others also if their file is named."""
    if "gpu" in marks:
        return marks
    if marks:
        return f"({marks}) and not gpu"
    return "not gpu" if any(".py" in path for path in paths) else "not (gpu or slow or sweep)"


def pytest_collection_modifyitems(config, items):
    if config.getoption("study"):
        items[:] = [item for item in items if getattr(item, "originalname", "") == "test_claim"]
    # The longest first, so that no worker is left with one at the end.
    items.sort(key=lambda item: item.path.name != "test_real_models.py")


def is_real(item):
    return item.get_closest_marker("gpu") or item.config.getoption("study")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """On tiny models, drawing figures and dispatching to oneDNN would take a third of the time."""
    with pytest.MonkeyPatch.context() as patch:
        if not is_real(item) and not item.get_closest_marker("unabridged"):
            patch.setattr("replication.device.kernels._remembered", lambda _: False)
            for figure in ("forest", "scatters", "specification_curve"):
                patch.setattr(figures, figure, lambda _: f"<svg/>{figures.END}".encode())
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPLICATION_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("REPLICATION_CACHE_GB", raising=False)
        yield


@pytest.fixture(autouse=True)
def offline_unless_marked(request, monkeypatch):
    if not is_real(request.node) and not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLICATION_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "clean-passes"


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """The assessment of a built-in study, measured once for all workers. Do not change it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    @cache
    def run(study, **options):
        out = shared / re.sub(r"\W+", "-", f"{study}{sorted(options.items())}")
        with FileLock(f"{out}.lock"):
            if (out / "report.json").exists():
                return replication.check(out)
            return replication.run(study, out=out, **options)

    return run


@pytest.fixture(scope="session")
def tiny_study(tmp_path_factory):
    """A tiny GPT-2 study. Do not change its files."""
    from tests.builders import save_study  # Here, so that xdist's controller imports no torch.

    return save_study(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def measure(tmp_path):
    """Measures a study into a new folder, with no reports. `attrs` holds it and its manifest."""
    from tests.builders import measured

    numbers = itertools.count()

    def run(study=None, **options):
        out = tmp_path / f"run{next(numbers)}"
        table, manifest = measured(study, out=out, **options)
        table.attrs = {"manifest": manifest, "folder": out}
        return table

    return run


@pytest.fixture(scope="session")
def outside_data(request):
    if folder := request.config.getoption("outside_data"):
        return request.config.invocation_params.dir / folder
    pytest.skip("needs --outside-data")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def refusal(self):
        """The message of a command that was refused in one line."""
        assert self.status == 2, self.out
        assert "Traceback" not in self.err, self.err
        assert not self.out
        last = self.err.splitlines()[-1]
        assert last.startswith("error: ")
        return last


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command line, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        monkeypatch.setattr(sys, "argv", ["replication", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            command_line.main()
        return Outcome(exit_.value.code, *capsys.readouterr())

    return invoke


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    yield
    judged = config.stash.get(JUDGED, {}).values()
    if any(one.assessment.evidence.kind == "synthetic" for one in judged):
        terminalreporter.write_line(
            "A synthetic world's FAIL is planted. A case passes if its outcome is as planted."
        )
