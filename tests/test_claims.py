"""One case for each claim on each study."""

from functools import cache
from pathlib import Path

import pytest

import replication
from replication.judge.claims import load_claims
from replication.judge.verdicts import is_about
from replication.pytest_claims import verify
from replication.study.load import resolve_study
from tests.worlds import PLANTED

PUBLISHED_GPT2 = ["gpt2-small", "gpt2-small-notebook", "gpt2-small-unpadded"]


def cases(study, marks=()):
    plan = resolve_study(study)
    for file in load_claims():
        if study in PLANTED and file.id not in PLANTED[study]:
            continue
        asked_for = file.claim.group != "paper" or plan.study.measure
        setting = None if plan.changed else plan.name
        if file.claim.group != "probes" and asked_for and is_about(file.claim, plan.name, setting):
            planted = []
            if PLANTED.get(study, {}).get(file.id) == "fail":
                reason = "this world is built for the claim to fail"
                planted = [
                    pytest.mark.xfail(reason=reason, strict=True, raises=pytest.fail.Exception)
                ]
            yield pytest.param(
                study, file.id, id=f"{plan.name}-{file.id}", marks=[*marks, *planted]
            )


def pytest_generate_tests(metafunc):
    try:
        found = [case for study in metafunc.config.getoption("study") for case in cases(study)]
    except replication.ReplicationError as error:
        pytest.fail(str(error), pytrace=False)
    if not found:
        found += [case for study in PLANTED for case in cases(study)]
        found += [case for study in PUBLISHED_GPT2 for case in cases(study, [pytest.mark.gpu])]
    metafunc.parametrize(("study", "claim"), found)


@cache
def kept_run(study):
    """A real study goes to runs/, where it can be resumed and read afterwards."""
    try:
        return replication.run(study)
    except replication.ReplicationError as error:
        problem = f"{Path(study).name} did not run: {error}"
    pytest.exit(problem, returncode=2)


def test_claim(study, claim, request, run_of, capsys):
    if study in PLANTED:
        assessment = run_of(study)
    else:
        with capsys.disabled():  # Shows the device and the progress.
            assessment = kept_run(study)
    verify(request.node, assessment, claim)
