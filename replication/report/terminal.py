"""A report as plain lines of 80 columns, for the command line and for pytest."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replication.judge.assessment import Assessment
from replication.judge.evidence import Evidence
from replication.judge.verdicts import Result
from replication.report import reasons, view, wording
from replication.report.blocks import Block, Cell, Grid, Report, Section, Text
from replication.report.wording import printable

WIDTH = 80
INITIALS = "S supported, R refuted, I inconclusive, - not run"


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = (), gap: int = 2) -> list[str]:
    """Rows as lines of columns; those numbered in `right` are set flush right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.rjust(widths[number]) if number in right else cell.ljust(widths[number])
            for number, cell in enumerate(row)
        ]
        lines.append((" " * gap).join(cells).rstrip())
    return lines


def wrapped(text: str, indent: str = "") -> list[str]:
    """Lines that fit, but for a path or another word too long for one, which stays whole."""
    return textwrap.wrap(
        printable(text),
        WIDTH,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def render(report: Report) -> list[str]:
    return [*wrapped(f"{report.verdict}: {report.summary}"), "", *_blocks(report.blocks)]


def summary(assessment: Assessment) -> list[str]:
    return render(view.report_on([assessment]))


def brief(assessment: Assessment) -> list[str]:
    """The verdict and the claims, with nothing that a page folds away, and no legend."""
    report = view.report_on([assessment])
    unfolded = [one for one in report.blocks if not (isinstance(one, Section) and one.is_folded)]
    return render(replace(report, blocks=[one for one in unfolded if one is not view.LEGEND]))


def failure(result: Result, evidence: Evidence) -> str:
    """What a failed pytest case shows."""
    cells = wording.cells(result)
    facts = [
        ("statement", result.claim.statement),
        ("estimate", f"{cells.estimate} (n = {cells.n}; p: {cells.p}; source: {cells.source})"),
        ("95% interval", cells.interval),
        ("tests", f"direction {cells.direction}, size {cells.size}".replace("-", "untested")),
        ("why", reasons.explain(result, evidence)),
    ]
    return "\n".join([printable(f"{result.id} is {result.outcome}"), *_grid(Grid.of_facts(facts))])


def _blocks(blocks: Sequence[Block]) -> Iterator[str]:
    """Each section is set apart by an empty line."""
    printed = [one for one in blocks if not isinstance(one, Section) or one.is_printed]
    follows_section = False
    for number, block in enumerate(printed):
        if number and (follows_section or isinstance(block, Section)):
            yield ""
        follows_section = isinstance(block, Section)
        match block:
            case Section():
                yield from wrapped(block.title)
                yield "-" * min(WIDTH, len(block.title))
                yield from _blocks(block.blocks)
            case Grid():
                yield from _grid(block)
            case Text():
                yield from _text(block)


def _text(block: Text) -> Iterator[str]:
    yield from wrapped(f"{block.lead} {block.text}".strip(), indent="  " if block.lead else "")
    if block.command:
        yield f"    {printable(block.command)}"


def _grid(grid: Grid) -> Iterator[str]:
    if grid.kind == "facts":
        for label, fact in grid.rows:
            yield from wrapped(f"{label.text}: {fact.text}", indent="  ")
        return
    rows = [list(grid.header), *([_cell(cell) for cell in row] for row in grid.rows)]
    if grid.kind == "matrix" and max(map(len, aligned(rows))) > WIDTH:
        for number, name in enumerate(grid.header[1:], start=1):
            yield from wrapped(f"{number}: {name}", indent="   ")
            rows[0][number] = str(number)
    yield from _table(rows)
    if grid.kind == "matrix":
        is_marked = any(cell.is_marked for row in grid.rows for cell in row)
        yield f"{INITIALS}{', * turned' if is_marked else ''}."


def _cell(cell: Cell) -> str:
    if cell.text and cell.outcome:
        return f"{cell.text} {cell.outcome[0].upper()}{'*' if cell.is_marked else ' '}"
    return cell.text or cell.outcome


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A first cell that does not fit beside the others gets a line of its own."""
    gap = 2 if max(map(len, aligned(rows))) <= WIDTH else 1
    rests = aligned([row[1:] for row in rows], range(len(rows[0])), gap)
    firsts = [printable(row[0]) for row in rows]
    room = max(0, min(max(map(len, firsts)), WIDTH - gap - max(map(len, rests))))
    for first, rest in zip(firsts, rests, strict=True):
        if len(first) > room:
            yield from wrapped(first)
        line = f"{first if len(first) <= room else '':{room}}{' ' * gap}{rest}"
        yield from textwrap.wrap(line, WIDTH, subsequent_indent="    ")
