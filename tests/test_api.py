"""The Python functions: their parameters, and the examples in their docstrings."""

import doctest
import inspect
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import replication
from replication import api
from replication.study.options import FEATURE_IDS, OPTIONS
from tests.builders import SYNTHETIC

FUNCTIONS = [name for name in replication.__all__ if name != "ReplicationError"]


def parameters(name):
    return set(inspect.signature(getattr(replication, name)).parameters)


@pytest.mark.parametrize("name", ["run", "measure_features"])
def test_every_option_of_the_command_is_a_named_parameter(name):
    assert OPTIONS.keys() - {FEATURE_IDS} <= parameters(name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_documented(name):
    text = getattr(replication, name).__doc__
    if name in ("measure_features", "rank_directions"):
        text += replication.run.__doc__
    listed = ", ".join(re.findall(r"^ +([\w, ]+): ", text, re.MULTILINE)).split(", ")
    assert parameters(name) <= set(listed)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The files that the examples name."""
    folder = shutil.copytree(
        SYNTHETIC / "model", tmp_path_factory.mktemp("examples") / "model"
    ).parent
    shutil.copy(SYNTHETIC / "corpus.txt", folder)
    replication.run("synthetic-causal", features=120, out=folder / "runs" / "first")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_gives_what_it_shows(name, project, request, monkeypatch):
    monkeypatch.chdir(project)
    if name == "check_published":
        Path("tables").symlink_to(request.getfixturevalue("outside_data"))
    names = {"replication": replication, "Path": Path}
    example = doctest.DocTestParser().get_doctest(getattr(api, name).__doc__, names, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


def test_no_two_modules_share_a_name():
    names = Counter(file.stem for file in Path(api.__file__).parent.rglob("*.py"))
    assert [name for name, count in names.items() if count > 1] == ["__init__"]
