"""A claim's result as the outcome of a pytest case."""

from dataclasses import dataclass, field

import pytest

from replication.judge.assessment import Assessment
from replication.judge.verdicts import Result
from replication.report import machine, reasons, terminal
from replication.report.wording import printable


@dataclass
class Judged:
    """An assessment that the closing tables and the report show."""

    assessment: Assessment
    place: int
    """Of its first case among the session's, which is the same in every xdist worker."""
    tested: set[str] = field(default_factory=set)
    """The claims that were run as cases."""


JUDGED = pytest.StashKey[dict[str, Judged]]()


def include(item: pytest.Item, assessment: Assessment) -> Judged:
    """Put an assessment in the closing tables and the report, once however often it was made."""
    figures = [(result.id, machine.figures_of(result)) for result in assessment.results]
    key = repr((assessment.evidence.name, assessment.evidence.study, figures))
    judged = item.config.stash.setdefault(JUDGED, {})
    if key not in judged:
        judged[key] = Judged(assessment, item.session.items.index(item))
    return judged[key]


def record(item: pytest.Item, assessment: Assessment, claim_id: str) -> Result:
    """A claim's result, which this puts in the JUnit output and in pytest's closing table."""
    include(item, assessment).tested.add(claim_id)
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
