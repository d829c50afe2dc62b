"""Writing `report.html`, `report.md`, `report.json` and the figures beside them."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from replication.errors import ReplicationError
from replication.files import write_together
from replication.judge.assessment import Assessment
from replication.report import figures, machine, markdown
from replication.report.blocks import Picture, Report, pictures_in
from replication.report.record_view import report_on_any

FIGURES = "report-figures"
LONGEST_NAME = 60
# By suffix, how the files of every release begin and end. Any other file is the user's own.
_OURS = {
    ".md": rf"## (PASS|FAIL)\n.*{markdown.END}\s*"
    r"|## (Side by side[^\n]*\n\n\| claim \||[^\n]*\n\n\*\*Evidence: )"
    r".*</details>\s*([^\n]*: `replication [^\n]*`\s*){0,2}",
    ".html": r'<!doctype html>\n<html lang="en">\n<head>\n(<meta [^\n]*\n)+<title>Claim report: .*',
    ".json": r'\{\s*"evidence": "[^"]*",\s*"passed": \w+,\s*("claims"|"summary"): .*"runs": .*',
    ".svg": rf".*{figures.END}\s*",
}


def html(template: str, report: Report, drawn: Mapping[Picture, bytes]) -> str:
    """Fill in one of `templates/`, with those pictures that were drawn."""
    environment = Environment(
        loader=PackageLoader("replication.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    images = {picture: base64.b64encode(svg).decode() for picture, svg in drawn.items()}
    return environment.get_template(template).render(report=report, images=images)


def write_reports(assessments: Sequence[Assessment], folder: Path) -> None:
    """Write all the files or none, over earlier reports but never over a file of the user's."""
    report = report_on_any(assessments)
    files = _file_names(report)
    for name in ("report.html", "report.md", "report.json", *files.values()):
        if (path := folder / name).exists() and not _is_ours(path):
            raise ReplicationError(
                f"{path} is not a report as this tool writes them, and would be lost; "
                "move it, or choose another folder"
            )
    with figures.style():
        drawn = {picture: picture.draw() for picture in files}
    contents = {folder / files[picture]: svg for picture, svg in drawn.items()}
    contents[folder / "report.html"] = html("report.html", report, drawn).encode(errors="replace")
    contents[folder / "report.md"] = markdown.render(report, files).encode()
    contents[folder / "report.json"] = machine.render(assessments, report).encode()
    write_together(contents)
    for path in (folder / FIGURES).glob("*.svg"):
        if path not in contents and _is_ours(path):
            path.unlink()  # It belongs to the report that was replaced.


def _file_names(report: Report) -> dict[Picture, str]:
    files: dict[Picture, str] = {}
    for picture in pictures_in(report.blocks):
        stem = re.sub(r"[^a-z0-9-]", "_", picture.name.lower())[:LONGEST_NAME]
        name, number = f"{FIGURES}/{stem}.svg", 1
        while name in files.values():
            number += 1
            name = f"{FIGURES}/{stem}.{number}.svg"
        files[picture] = name
    return files


def _is_ours(path: Path) -> bool:
    """An empty file counts too, since nothing would be lost."""
    text = path.read_text(encoding="utf-8", errors="replace")
    return not text or re.fullmatch(_OURS[path.suffix], text, re.DOTALL) is not None
