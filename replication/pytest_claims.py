"""Claims as pytest cases."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from replication import api
from replication.errors import ReplicationError
from replication.judge.assessment import Assessment
from replication.pytest_plugin import JUDGED, paths, setting
from replication.report import machine, terminal
from replication.report.wording import printable


def verify(item: pytest.Item, assessment: Assessment, claim_id: str) -> None:
    """Pass, fail or skip a case as its claim did, and put the claim in pytest's closing table."""
    item.config.stash.setdefault(JUDGED, {})[assessment.evidence.path] = assessment
    (result,) = (result for result in assessment.results if result.id == claim_id)
    item.user_properties += [
        ("evidence", assessment.evidence.kind),
        *((name, value) for name, value in machine.figures_of(result).items() if value is not None),
    ]
    if result.verdict == "not run":
        pytest.skip(printable(f"not run: {result.reason}"))
    if result.known_failure:
        item.add_marker(pytest.mark.xfail(reason=printable(result.known_failure), strict=False))
    if result.verdict == "fail":
        pytest.fail(terminal.failure(result), pytrace=False)


class ClaimItem(pytest.Item):
    assessment: Assessment
    claim_id: str

    def runtest(self) -> None:
        verify(self, self.assessment, self.claim_id)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.assessment.evidence.path, 0, self.name


def collect(session: pytest.Session) -> Iterator[pytest.Item]:
    config = session.config
    evidence, folders = paths(config, "claim_evidence"), paths(config, "claim_folder")
    if not evidence:
        raise pytest.UsageError("give --claim-evidence: the run folder or table to judge")
    studies, columns = setting(config, "claim_study"), setting(config, "claim_column")
    try:
        assessments = api.check_all(evidence, studies, columns, folders[-1] if folders else None)
    except (ReplicationError, OSError) as error:
        raise pytest.UsageError(printable(error)) from error
    for assessment, given in zip(assessments, setting(config, "claim_evidence"), strict=True):
        for result in assessment.results:
            if result.claim.group != "probes":
                name = printable(f"{result.id}[{given}]")
                item = ClaimItem.from_parent(session, name=name, nodeid=f"claims::{name}")
                item.assessment, item.claim_id = assessment, result.id
                yield from session.genitems(item)


def save(session: pytest.Session, folder: Path) -> None:
    assessments = list(session.config.stash.get(JUDGED, {}).values())
    if not assessments:
        print(f"\nNo claim was judged, so no report was saved in {folder}.", file=sys.stderr)
        return
    try:
        api.save_reports(assessments, folder)
    except (ReplicationError, OSError) as error:
        print(f"\nerror: --claim-report: {printable(error)}", file=sys.stderr)
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
