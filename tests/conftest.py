import gc
import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import huggingface_hub.constants
import pytest
from hypothesis import settings

import replication
from replication import cli as command_line
from replication.plugin import closing
from replication.plugin.cases import JUDGED

GPU_REPORT = "runs/pytest-gpu"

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


def pytest_configure(config):
    # Not in pyproject.toml, which pytest misses when `--outside-data DIR` names a folder elsewhere.
    config.addinivalue_line("markers", "gpu: the published GPT-2 SAEs; on the CPU without CUDA")
    config.addinivalue_line("markers", "slow: needs a real model, whole processes, or many seconds")
    config.option.markexpr = selection(config.option.markexpr, config.args)
    config.pluginmanager.import_plugin("pytester")
    if config.option.markexpr == "gpu" and not config.getoption("claim_report"):
        config.option.claim_report = [GPU_REPORT]
    closing.register(config)  # For the closing table of test_claims.py.


def selection(marks, paths):
    """The GPU cases run only if `-m` names them; slow ones also if their file is named."""
    if "gpu" in marks:
        return marks
    if marks:
        return f"({marks}) and not gpu"
    return "not gpu" if any(".py" in path for path in paths) else "not gpu and not slow"


def pytest_collection_modifyitems(config, items):
    if config.getoption("study"):
        items[:] = [item for item in items if getattr(item, "originalname", "") == "test_claim"]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPLICATION_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("REPLICATION_CACHE_GB", raising=False)
        yield


@pytest.fixture(autouse=True)
def offline_unless_marked(request, monkeypatch):
    marked = any(request.node.get_closest_marker(name) for name in ("gpu", "slow"))
    if not marked and not request.config.getoption("study"):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    # The machine's choice of kernels comes along, since making it anew takes a second.
    for kernels in Path(os.environ["REPLICATION_CACHE_DIR"]).glob("kernels"):
        shutil.copytree(kernels, tmp_path / "cache" / "kernels")
    monkeypatch.setenv("REPLICATION_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "clean-passes"


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """The assessment of a built-in study, measured once. Do not change its folder."""

    @cache
    def run(study, **options):
        return replication.run(study, out=tmp_path_factory.mktemp(study), **options)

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
