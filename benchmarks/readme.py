"""Renew the tables of the published evidence: `python -m benchmarks.readme [FOLDER OF TABLES]`."""

import sys
from pathlib import Path

import replication
from benchmarks.pages import markdown_table, renew
from replication.judge.published import PublishedRecord
from replication.report import markdown, wording
from replication.report.blocks import Grid, Section
from replication.report.record_view import report_on_any

README = Path(__file__).parents[1] / "README.md"
PUBLISHED = README.parent / "docs" / "published.md"
SECTIONS = {"null": "The null direction", "carried": "Carrying"}


def table(record: PublishedRecord) -> str:
    """The headline claims and the control on pooled GPT-2, and then the rest of Table 2."""
    shown = [one for one in record[0].results if one.claim.group in ("headline", "control")]
    for assessment in record:
        if assessment.samples:
            shown += [
                one for one in assessment.results if one.claim.group == "paper" and one.counts
            ]
    rows = [
        (it.claim, it.source.strip("()"), it.estimate, it.interval, it.outcome)
        for it in map(wording.cells, shown)
    ]
    return markdown_table(("claim", "source", "rho", "95% interval", "outcome"), rows)


def further_tables(record: PublishedRecord) -> dict[str, str]:
    sections = [block for block in report_on_any(record).blocks if isinstance(block, Section)]
    return {
        name: markdown.table(block)
        for name, opening in SECTIONS.items()
        for section in sections
        for block in section.blocks
        if section.title.startswith(opening) and isinstance(block, Grid)
    }


if __name__ == "__main__":
    judged = replication.check_published(*sys.argv[1:])
    renew(README, {"published": table(judged)})
    renew(PUBLISHED, further_tables(judged))
