"""Writing `report.json`, `report.md` and `report.html`."""

import base64
import html
import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from replication.files import write_text
from replication.judge.assessment import Assessment
from replication.judge.verdicts import Result
from replication.report import figures, machine, provenance, wording

# Whatever can open emphasis, a link, a cell, a formula, a mention or an emoji in GitHub's Markdown.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def _as_markdown_text(value: object) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", html.escape(wording.printable(value), quote=False))


def _side_by_side(assessments: Sequence[Assessment]) -> dict[str, list[Result | None]]:
    """For each claim that was judged anywhere, its result in each run."""
    rows: dict[str, list[Result | None]] = {}
    for column, assessment in enumerate(assessments):
        for result in assessment.results:
            if result.counts:
                rows.setdefault(result.id, [None] * len(assessments))[column] = result
    return rows


def _render(template: str, assessments: Sequence[Assessment]) -> str:
    is_html = template.endswith(".html")
    environment = Environment(
        loader=PackageLoader("replication.report"),
        autoescape=is_html,
        finalize=None if is_html else _as_markdown_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(
        assessments=assessments,
        side_by_side=_side_by_side(assessments),
        wording=wording,
        provenance=provenance,
        figures=figures,
    )


def write_reports(assessments: Sequence[Assessment], folder: Path) -> None:
    with figures.style():
        pages = {name: _render(name, assessments) for name in ("report.md", "report.html")}
    for name, text in (pages | {"report.json": machine.render(assessments)}).items():
        write_text(folder / name, text)
