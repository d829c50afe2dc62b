"""Renew the README's table: `python -m benchmarks.readme [FOLDER OF TABLES]`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import replication
from benchmarks.pages import renew
from replication.judge.assessment import Assessment
from replication.report import pages

README = Path(__file__).parents[1] / "README.md"


def table(published: Sequence[Assessment]) -> str:
    """The side-by-side table of `report.md`, for the headline claims and without the samples."""
    headline = [
        replace(
            one,
            results=[result for result in one.results if result.claim.group == "headline"],
            samples=[],
        )
        for one in published
    ]
    return pages.render("side_by_side.md", headline).strip()


if __name__ == "__main__":
    renew(README, {"published": table(replication.check_published(*sys.argv[1:]))})
