"""One case for each claim on each study, and two that check the first real run itself."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import replication
from replication.judge.assessment import listed_claims
from replication.judge.claims import load_claims
from replication.judge.published_tables import PublishedList, fetched
from replication.plugin.cases import record, verify
from replication.report import terminal
from replication.study.resolve import resolve_study
from tests.worlds import PLANTED, WORLDS

PUBLISHED_GPT2 = ["gpt2-small", "gpt2-small-notebook", "gpt2-small-unpadded"]
# These are judged on every eligible feature, since 300 cannot decide frequency.
COUNTS_ONLY = ("headline", "control", "notebook")
GROUP_OF = {file.id: file.claim.group for file in load_claims()}


def options_for(study, group):
    """GPT-2 is the paper's best case, so its general claims are tested there too, on its 300."""
    if study == "gpt2-small" and group not in COUNTS_ONLY:
        return {"measure": "all"}
    return {"features": "all"} if study in PUBLISHED_GPT2 else {}


def cases(study, marks=()):
    """A world's planted claims, or all that the study's report lists."""
    if study in WORLDS:
        for claim, planted in PLANTED[study].items():
            name = f"{study}-{claim}-is-{planted.replace(' ', '-')}-as-planted"
            yield pytest.param(study, claim, id=name)
        return
    resolved = resolve_study(study)
    setting = None if resolved.changed else resolved.name
    for file in listed_claims(load_claims(), resolved.name, setting):
        yield pytest.param(study, file.id, id=f"{resolved.name}-{file.id}", marks=marks)


def pytest_generate_tests(metafunc):
    if metafunc.function is not test_claim:
        return
    try:
        found = [case for study in metafunc.config.getoption("study") for case in cases(study)]
    except replication.ReplicationError as error:
        pytest.fail(str(error), pytrace=False)
    if not found:
        found += [case for study in WORLDS for case in cases(study)]
        found += [case for study in PUBLISHED_GPT2 for case in cases(study, [pytest.mark.gpu])]
    metafunc.parametrize(("study", "claim"), found)


@cache
def kept_run(study, **options):
    """A real study goes to runs/, where it can be resumed and read afterwards."""
    try:
        return replication.run(study, **options)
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


def judged_on(study, group):
    """The run that decides a group, without the claims that the study's other run decides."""
    options = options_for(study, group)
    run = kept_run(study, **options)
    if study != "gpt2-small":
        return run
    results = [one for one in run.results if options_for(study, one.claim.group) == options]
    name = study if group in COUNTS_ONLY else f"{study}, further claims"
    return replace(run, evidence=replace(run.evidence, name=name), results=results)


def test_claim(study, claim, request, run_of, capsys):
    if study in WORLDS:
        assessment = run_of(study)
        result, planted = record(request.node, assessment, claim), PLANTED[study][claim]
        if planted == "not supported" and result.verdict == "fail":
            return
        assert result.outcome == planted, terminal.failure(result, assessment.evidence)
    else:
        with capsys.disabled():  # Shows the device and the progress.
            assessment = judged_on(study, GROUP_OF[claim])
        verify(request.node, assessment, claim)


def require(verification):
    print(f"\n{verification}")
    if not verification.passed:
        pytest.fail(f"a fault, and not a finding:\n{verification}", pytrace=False)


@pytest.mark.gpu
def test_rows_are_those_of_the_notebooks_method(capsys):
    with capsys.disabled():
        require(replication.verify(judged_on("gpt2-small", "headline").evidence.path))


@pytest.mark.gpu
def test_the_unpadded_study_agrees_with_the_follow_ups_table(capsys):
    listed = PublishedList.read()
    try:
        theirs = fetched(listed.settings[0].tables[0], listed)
    except replication.ReplicationError as error:
        with capsys.disabled():
            print(f"\nThe comparison with the follow-up's table was not run: {error}")
        pytest.skip("the follow-up's table could not be had")
    with capsys.disabled():
        ours = judged_on("gpt2-small-unpadded", "headline").evidence.path
        columns = {"collateral": listed.columns["collateral"]}
        require(replication.verify(ours, against=theirs.path, columns=columns))
