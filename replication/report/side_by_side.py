"""Several pieces of evidence in one table: a column for each, and a row for each claim."""

from collections.abc import Sequence
from dataclasses import dataclass

from replication.judge.assessment import Assessment
from replication.judge.claims import Claim
from replication.judge.verdicts import Result
from replication.report import wording


@dataclass(frozen=True)
class Column:
    """A piece of evidence."""

    name: str
    kind: str
    tally: str
    """Over the claims that were run in every column, so that tallies can be compared."""
    article: int
    """The number of the assessment that it is, or is a sample of, from 1."""
    is_sample: bool


@dataclass(frozen=True)
class Row:
    """A claim, with its result in each column: None where it was not run."""

    id: str
    claim: Claim
    results: list[Result | None]

    @property
    def source(self) -> str:
        return f"{self.claim.reported.value:.3f}" if self.claim.reported else "-"


@dataclass(frozen=True)
class SideBySide:
    """The table. Its rows are split by whether the tallies count them."""

    title: str
    credit: str
    """Who measured the published tables, if those are what is shown."""
    columns: list[Column]
    shared: list[Row]
    others: list[Row]


def side_by_side(assessments: Sequence[Assessment]) -> SideBySide | None:
    """Each pool is followed by its samples. None if there is only one column."""
    shown = [
        (number, one, one is not assessment)
        for number, assessment in enumerate(assessments, start=1)
        for one in (assessment, *assessment.samples)
    ]
    if len(shown) < 2:
        return None
    rows: dict[str, Row] = {}
    for place, (_, one, _) in enumerate(shown):
        for result in one.results:
            if result.counts:
                row = rows.setdefault(result.id, Row(result.id, result.claim, [None] * len(shown)))
                row.results[place] = result
    shared = {id_: row for id_, row in rows.items() if all(row.results)}
    columns = [
        Column(
            one.evidence.name,
            "sample of the pool" if is_sample else one.evidence.kind,
            wording.tally([result for result in one.results if result.id in shared]),
            number,
            is_sample,
        )
        for number, one, is_sample in shown
    ]
    title, credit = "Side by side", ""
    publication = assessments[0].evidence.publication
    if publication and all(one.evidence.publication for one in assessments):
        credit = (
            f"Measured by {publication.repository}, not by us, under protocols that are not quite "
            "the paper's."
        )
        title += ": does the paper replicate on the published SAEs?"
    others = [row for id_, row in rows.items() if id_ not in shared]
    return SideBySide(title, credit, columns, list(shared.values()), others)
