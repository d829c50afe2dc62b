"""Claims as pytest cases."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from replication import api
from replication.errors import ReplicationError
from replication.judge.assessment import Assessment
from replication.judge.verdicts import Result
from replication.plugin import options
from replication.report import machine, reasons, terminal, wording
from replication.report.wording import printable


def record(item: pytest.Item, assessment: Assessment, claim_id: str) -> Result:
    """A claim's result, which this puts in the JUnit output and in pytest's closing table."""
    judged = item.config.stash.setdefault(options.JUDGED, {})
    _, tested = judged.setdefault(id(assessment), (assessment, set()))
    tested.add(claim_id)
    (result,) = (result for result in assessment.results if result.id == claim_id)
    item.user_properties.append(("evidence", assessment.evidence.kind))
    for name, value in machine.figures_of(result).items():
        if value is not None:
            item.user_properties.append((name, value))
    return result


def verify(item: pytest.Item, assessment: Assessment, claim_id: str) -> None:
    """Pass a case if its claim is supported, skip it if it was not run, and otherwise fail it."""
    result = record(item, assessment, claim_id)
    if result.verdict == "not run":
        pytest.skip(printable(f"not run: {reasons.explain(result, assessment.evidence)}"))
    if result.known_failure:
        item.add_marker(pytest.mark.xfail(reason=printable(result.known_failure), strict=False))
    if result.verdict == "fail":
        pytest.fail(terminal.failure(result, assessment.evidence), pytrace=False)


class ClaimItem(pytest.Item):
    """One claim on one piece of evidence."""

    assessment: Assessment
    claim_id: str

    def runtest(self) -> None:
        verify(self, self.assessment, self.claim_id)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.assessment.evidence.path, 0, self.name


def collect(session: pytest.Session) -> Iterator[pytest.Item]:
    config = session.config
    evidence, pools = options.paths(config, "claim_evidence"), options.pools(config)
    if not evidence:
        raise pytest.UsageError("give --claim-evidence: the run folder or table to judge")
    studies, folders = options.values(config, "claim_study"), options.paths(config, "claim_folder")
    try:
        renames = api.parse_renames(options.values(config, "claim_column"))
        assessments = api.check_all(evidence, studies, renames, folders, pools)
    except (ReplicationError, OSError) as error:
        raise pytest.UsageError(printable(error)) from error
    labels = ["pool"] if pools else options.values(config, "claim_evidence")
    for assessment, label in zip(assessments, labels, strict=True):
        for result in assessment.results:
            if result.claim.group != "probes":
                name = printable(f"{result.id}[{label}]")
                item = ClaimItem.from_parent(session, name=name, nodeid=f"claims::{name}")
                item.assessment, item.claim_id = assessment, result.id
                yield from session.genitems(item)


def summary(config: pytest.Config) -> Iterator[str]:
    """Each table, with a reason for every failed row that did not fail a case."""
    judged = list(config.stash[options.JUDGED].values())
    for assessment, tested in judged:
        yield from terminal.summary(assessment)
        failed = [one for one in assessment.results if one.counts and one.verdict == "fail"]
        untested = [one.id for one in failed if one.id not in tested and not wording.is_caught(one)]
        if untested:
            yield from terminal.wrapped(f"Not supported, but not tested: {', '.join(untested)}.")
            yield ""


def save(session: pytest.Session, folder: Path) -> None:
    judged = session.config.stash.get(options.JUDGED, {})
    if not judged:
        print(f"\nNo claim was judged, so no report was saved in {folder}.", file=sys.stderr)
        return
    try:
        api.save_reports([assessment for assessment, _ in judged.values()], folder)
    except (ReplicationError, OSError) as error:
        print(f"\nerror: --claim-report: {printable(error)}", file=sys.stderr)
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
