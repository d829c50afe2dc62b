"""Writing `report.json`, `report.md` and `report.html`."""

import base64
import html
import json
import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from replication.errors import ReplicationError
from replication.files import write_text
from replication.judge.assessment import Assessment
from replication.report import machine, probes, provenance, reasons, wording
from replication.report.side_by_side import side_by_side

# Whatever can open emphasis, a link, a cell, a formula, a mention or an emoji in GitHub's Markdown.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
# How the pages of every release begin and end.
_OUR_PAGES = {
    "report.md": re.compile(
        r"## (Side by side[^\n]*\n\n\| claim \||[^\n]*\n\n\*\*Evidence: )"
        r".*</details>\s*([^\n]*: `replication [^\n]*`\s*){0,2}",
        re.DOTALL,
    ),
    "report.html": re.compile(
        r'<!doctype html>\n<html lang="en">\n<head>\n(<meta [^\n]*\n)+<title>Claim report: .*',
        re.DOTALL,
    ),
}
_OUR_JSON_KEYS = {"evidence", "passed", "claims", "runs"}


def _as_markdown_text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", html.escape(wording.printable(value), quote=False))


def _as_markdown_code(text: str) -> Markup:
    """A code span, fenced by more backticks than the text has in a row."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, padding = "`" * (longest + 1), " " if longest else ""
    return Markup(f"{fence}{padding}{wording.printable(text)}{padding}{fence}")


def render(template: str, assessments: Sequence[Assessment], **names: object) -> str:
    """Fill in one of `templates/`. Whatever it is given stays text."""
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
    environment.filters["code"] = _as_markdown_code
    environment.globals |= {
        "wording": wording,
        "reasons": reasons,
        "probes": probes,
        "provenance": provenance,
    }
    return environment.get_template(template).render(
        assessments=assessments, table=side_by_side(assessments), **names
    )


def write_reports(assessments: Sequence[Assessment], folder: Path) -> None:
    """Write all three, over earlier reports but never over another file of the same name."""
    from replication.report import figures  # matplotlib takes half a second to import.

    for name in (*_OUR_PAGES, "report.json"):
        if (folder / name).exists() and not _is_our_report(folder / name):
            raise ReplicationError(
                f"{folder / name} is not a report as this tool writes them, and would be lost; "
                "move it, or choose another folder"
            )
    with figures.style():
        texts = {name: render(name, assessments, figures=figures) for name in _OUR_PAGES}
    texts["report.json"] = machine.render(assessments)
    for name, text in texts.items():
        write_text(folder / name, text)


def _is_our_report(path: Path) -> bool:
    try:
        text = path.read_text(encoding="utf-8")
        if not text:
            return True  # Nothing would be lost.
        if path.name in _OUR_PAGES:
            return _OUR_PAGES[path.name].fullmatch(text) is not None
        data = json.loads(text)
    except ValueError:
        return False
    return isinstance(data, dict) and data.keys() == _OUR_JSON_KEYS
