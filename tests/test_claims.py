"""One case for each claim on each study."""

import re
from functools import cache
from pathlib import Path

import pytest

import replication
from replication.judge.claims import load_claims
from replication.judge.planted import planted_outcomes
from replication.judge.verdicts import is_about
from replication.plugin.cases import record, verify
from replication.report import terminal
from replication.study.load import resolve_study
from tests.worlds import WORLDS

PUBLISHED_GPT2 = ["gpt2-small", "gpt2-small-notebook", "gpt2-small-unpadded"]
# GPT-2 is the paper's best case, so its general claims are tested there too.
OPTIONS = {"gpt2-small": {"measure": "all"}}


def cases(study, marks=()):
    resolved = resolve_study(study, **OPTIONS.get(study, {}))
    setting = None if resolved.changed else resolved.name
    groups = ["headline", "control", "notebook"]
    if resolved.study.measure:
        groups += ["paper", "follow-up"]
    if "damage" in resolved.study.families:
        groups.append("damage")
    files = [file for file in load_claims() if is_about(file.claim, resolved.name, setting)]
    ids = {file.id for file in files}
    for file in files:
        # The paper's Llama script has its own form of some general claims.
        if file.claim.group in groups and f"llama-{file.id}" not in ids:
            name = f"{resolved.name}-{file.id}"
            if planted := planted_outcomes().get(study, {}).get(file.id):
                name += f"-is-{planted.replace(' ', '-')}-as-planted"
            yield pytest.param(study, file.id, id=name, marks=marks)


def pytest_generate_tests(metafunc):
    try:
        found = [case for study in metafunc.config.getoption("study") for case in cases(study)]
    except replication.ReplicationError as error:
        pytest.fail(str(error), pytrace=False)
    if not found:
        found += [case for study in WORLDS for case in cases(study)]
        found += [case for study in PUBLISHED_GPT2 for case in cases(study, [pytest.mark.gpu])]
    metafunc.parametrize(("study", "claim"), found)


@cache
def kept_run(study):
    """A real study goes to runs/, where it can be resumed and read afterwards."""
    try:
        return replication.run(study, **OPTIONS.get(study, {}))
    except replication.ReplicationError as error:
        problems = str(error).split("; and ")
    name = Path(study).name
    print(f"\n{name} did not run:")
    for problem in problems:
        # A library's account of a failed download goes on for lines; the run command shows it.
        print(" -", re.sub(r"^(cannot load [^']*'[^']*').*", r"\1", problem))
    print(f"For the causes: replication run {study}")
    print("For others' measurements, which need no weights: replication check --published")
    pytest.exit(f"no claim was tested on {name}", returncode=2)


def test_claim(study, claim, request, run_of, capsys):
    if study in WORLDS:
        assessment = run_of(study)
        result = record(request.node, assessment, claim)
        if not result.is_as_planted:
            found = terminal.failure(result, assessment.evidence)
            pytest.fail(f"planted: {result.planted}\n{found}", pytrace=False)
    else:
        with capsys.disabled():  # Shows the device and the progress.
            assessment = kept_run(study)
        verify(request.node, assessment, claim)
