"""A report in GitHub's Markdown. Whatever it is given stays text."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence

from replication.report.blocks import Block, Cell, Grid, Picture, Report, Section, Text
from replication.report.wording import printable

END = "<!-- The end of the claim report. -->"
# Whatever can open emphasis, a link, a cell, a formula, a mention or an emoji.
_SIGNS = re.compile(r"[\\`*\[|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def render(report: Report, files: Mapping[Picture, str]) -> str:
    """`files` has the path of each picture, relative to the page."""
    opening = [f"## {report.verdict}", f"**{escaped(report.summary)}**"]
    return "\n\n".join([*opening, *paragraphs(report.blocks, files), END]) + "\n"


def paragraphs(blocks: Sequence[Block], files: Mapping[Picture, str]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section():
                yield from _section(block, files)
            case Grid():
                yield table(block)
            case Text():
                lead = f"**{escaped(block.lead)}**" if block.lead else ""
                parts = [lead, escaped(block.text), block.command and _code(block.command)]
                yield ("> " if block.tone == "warning" else "") + " ".join(filter(None, parts))


def table(grid: Grid) -> str:
    header = [escaped(name) for name in grid.header] or ["", ""]
    rows = [header, ["---"] * len(header), *([_cell(cell) for cell in row] for row in grid.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def escaped(text: str) -> str:
    return _SIGNS.sub(r"\\\g<0>", html.escape(printable(text), quote=False))


def _section(section: Section, files: Mapping[Picture, str]) -> Iterator[str]:
    if section.is_folded:
        yield f"<details><summary>{html.escape(printable(section.title))}</summary>"
    else:
        yield f"### {escaped(section.title)}"
    yield from paragraphs(section.blocks, files)
    for picture in section.pictures:
        yield f"![]({files[picture]})<br><sub>{escaped(picture.caption)}</sub>"
    if section.is_folded:
        yield "</details>"


def _cell(cell: Cell) -> str:
    outcome = f"**{cell.outcome}**" if cell.is_marked else cell.outcome
    detail = f"<br><sub>{escaped(cell.detail)}</sub>" if cell.detail else ""
    return f"{escaped(cell.text)} {outcome}".strip() + detail


def _code(text: str) -> str:
    """A code span, fenced by more backticks than the text has in a row."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, padding = "`" * (longest + 1), " " if longest else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"
