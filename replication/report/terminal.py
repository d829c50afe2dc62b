"""The report as plain lines, for the command line and for pytest."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replication.judge.assessment import Assessment
from replication.judge.evidence import Evidence
from replication.judge.probes import Probes
from replication.judge.verdicts import Result
from replication.report import probes, reasons, wording
from replication.report.side_by_side import side_by_side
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


def claim_table(assessment: Assessment) -> Iterator[str]:
    """A row for each claim that was run. A pool's samples stand under it."""
    rows: list[Sequence[str]] = [wording.COLUMNS]
    titles = {}
    for title, members in wording.groups(assessment.results):
        titles[len(rows)] = f"{title}: {wording.tally(members)}"
        for result in members:
            rows += [wording.cells(result), *wording.sample_cells(assessment, result)]
    for number, line in enumerate(aligned(rows, right=range(1, 6))):
        if number in titles:
            yield titles[number]
        yield f"  {line}"


def summary(assessment: Assessment) -> Iterator[str]:
    """The question, the kind of evidence and the table."""
    evidence = assessment.evidence
    yield from wrapped(f"{evidence.name}: {wording.question(evidence)}")
    yield from wrapped(f"Evidence: {evidence.kind}.")
    yield from wrapped(wording.evidence_note(evidence))
    yield from wrapped(wording.planted_note(assessment.results) or "")
    for warning in wording.warnings(assessment):
        yield from wrapped(f"Note: {warning}")
    yield ""
    yield from claim_table(assessment)
    for ids, explanation in reasons.not_run(assessment):
        yield printable(f"Not run: {ids}. {explanation.text} {explanation.command}").rstrip()
    yield ""


def explanations(results: Sequence[Result], evidence: Evidence) -> Iterator[str]:
    for ids, explanation in reasons.grouped(results, evidence):
        yield from wrapped(f"{ids}: {explanation.text}", indent="  ")
        if explanation.command:
            yield f"    {printable(explanation.command)}"  # Unbroken, so that it can be copied.
    if results:
        yield ""


def variant_table(found: Probes) -> Iterator[str]:
    variant, *claims = probes.header(found)
    yield from wrapped(f"{probes.TITLE} {probes.lead(found)}")
    yield from (f"  {number}: {id_}" for number, id_ in enumerate(claims, start=1))
    rows = [[variant, *(str(number + 1) for number in range(len(claims)))]]
    for one in found.specifications:
        marks = ["*" if result.id in one.turned else " " for result in one.results]
        cells = zip(one.results, marks, strict=True)
        outcomes = [_in_short(result) + mark for result, mark in cells]
        rows.append([probes.label(one), *outcomes, probes.estimates(one)[-1]])
    yield from (f"  {line}" for line in aligned(rows, right=range(1, len(rows[0]))))
    yield "S supported, R refuted, I inconclusive, * turned."
    for note in probes.notes(found):
        yield from wrapped(note)
    yield ""


def details(assessment: Assessment) -> Iterator[str]:
    failed = [result for result in assessment.results if result.verdict == "fail"]
    yield from explanations(failed, assessment.evidence)
    if assessment.probes:
        yield from variant_table(assessment.probes)
    if health := wording.health_rows(assessment.evidence):
        yield from aligned(health)
        yield ""


def overview(assessments: Sequence[Assessment]) -> Iterator[str]:
    """Each estimate with the initial of its outcome, in a column for each assessment."""
    table = side_by_side([replace(one, samples=[]) for one in assessments])
    if table is None:
        return
    rows = [["claim", "source", *(column.name for column in table.columns)]]
    for row in table.shared + table.others:
        rows.append([row.id, row.source, *map(_in_short, row.results)])
    yield f"{table.title} (S supported, R refuted, I inconclusive, - not run)"
    yield from (f"  {line}" for line in aligned(rows, right=range(1, len(rows[0]))))
    yield f"Of the {len(table.shared)} claims that were run on all of them:"
    yield from (f"  {line}" for line in aligned([(one.name, one.tally) for one in table.columns]))
    yield ""


def _in_short(result: Result | None) -> str:
    if result is None or result.outcome is None:
        return "-"
    return f"{wording.cells(result).estimate} {result.outcome[0].upper()}"


def closing(assessments: Sequence[Assessment]) -> Iterator[str]:
    for lead, command in wording.next_steps(assessments):
        yield f"{lead} {command}"


def render(assessments: Sequence[Assessment], note: str) -> str:
    """The whole report. `note` says where it was saved, or how to save it."""
    lines = [line for one in assessments for line in (*summary(one), *details(one))]
    lines += [*overview(assessments), *wrapped(wording.LEGEND), printable(note)]
    return "\n".join([*lines, *closing(assessments)])


def failure(result: Result, evidence: Evidence) -> str:
    """What a failed pytest case shows."""
    cells = wording.cells(result)
    rows = [
        ("statement", result.claim.statement),
        ("estimate", f"{cells.estimate} (n = {cells.n}; p: {cells.p}; source: {cells.source})"),
        ("95% interval", cells.interval),
        ("tests", ", ".join(wording.tests_made(result))),
        ("why", str(reasons.explain(result, evidence))),
    ]
    return "\n".join([printable(f"{result.id} is {result.outcome}"), *aligned(rows)])
