"""The report as plain lines, for the command line and for pytest."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from replication.judge.assessment import Assessment
from replication.judge.verdicts import Result
from replication.report import wording
from replication.report.wording import printable

WIDTH = 100


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Rows as lines of columns; those numbered in `right` are set flush right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if number in right else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def claim_table(results: Sequence[Result]) -> Iterator[str]:
    header, *rows = aligned([wording.COLUMNS, *map(wording.cells, results)], right=(1, 2, 3, 4))
    lines = iter(rows)
    yield f"  {header}"
    for title, members in wording.groups(results):
        yield f"{title}: {wording.tally(members)}"
        yield from (f"  {next(lines)}" for _ in members)


def summary(assessment: Assessment) -> Iterator[str]:
    evidence = assessment.evidence
    yield from wrapped(f"{evidence.name}: {wording.question(evidence)}")
    yield from wrapped(f"Evidence: {evidence.kind}.")
    yield from wrapped(wording.evidence_note(evidence))
    for warning in wording.warnings(evidence):
        yield from wrapped(f"Note: {warning}")
    yield ""
    yield from claim_table(assessment.results)
    yield ""


def details(assessment: Assessment) -> Iterator[str]:
    explained = [one for one in assessment.results if one.verdict != "pass" or one.size_compared]
    for explanation, alike in groupby(explained, key=wording.explanation):
        yield from wrapped(f"{', '.join(one.id for one in alike)}: {explanation}", indent="  ")
    for finding in assessment.probes:
        yield ""
        yield from wrapped(finding.question)
        yield from wrapped(finding.sentence)
    if health := wording.health_rows(assessment.evidence):
        yield ""
        yield from aligned(health)
    yield ""


def closing(assessments: Sequence[Assessment]) -> Iterator[str]:
    if wording.needs_published_run(assessments):
        yield f"For the published replication: {wording.PUBLISHED_COMMAND}"


def render(assessments: Sequence[Assessment], note: str) -> str:
    lines = [line for one in assessments for line in (*summary(one), *details(one))]
    return "\n".join([*lines, wording.NOT_COMPARED, printable(note), *closing(assessments)])


def failure(result: Result) -> str:
    """What a failed pytest case shows."""
    _, source, ours, interval, n, _ = wording.cells(result)
    missed = ", ".join(test.name for test in result.criteria if not test.passed)
    rows = [
        ("statement", result.claim.statement),
        ("estimate", f"{ours} (n = {n}; source: {source})"),
        ("95% interval", interval),
        ("missed", f"{missed or 'defined'}: {wording.explanation(result)}"),
    ]
    return "\n".join([printable(f"{result.id} failed"), *aligned(rows)])
