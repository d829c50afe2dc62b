"""What verifying found, and how it prints."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from replication.report.terminal import aligned, wrapped

MARKS = {True: "ok", False: "FAIL"}


@dataclass(frozen=True)
class Check:
    """One thing that must hold of the whole run or table, and what was found of it."""

    name: str
    passed: bool
    finding: str


@dataclass(frozen=True, repr=False, eq=False)
class Verification:
    """What `replication.verify` returns. It prints as the command does."""

    subject: str
    checks: list[Check]
    unchecked: list[str]
    """What it says nothing about."""
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each `feature` and `column` that was recomputed: the run's value (`stated`), the
    `recomputed` one, the `low` and `high` that are allowed, and whether it `agrees`."""
    notes: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        """The names of the checks and columns that failed."""
        names = [check.name for check in self.checks if not check.passed]
        if len(self.rows):
            names += self.rows.loc[~self.rows["agrees"], "column"].tolist()
        return list(dict.fromkeys(names))

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        failed = f" What differs: {', '.join(self.failures)}." if self.failures else ""
        yield from wrapped(f"{'PASS' if self.passed else 'FAIL'}: {self.subject}.{failed}")
        yield ""
        for check in self.checks:
            yield from wrapped(f"{MARKS[check.passed]:6}{check.name}: {check.finding}", " " * 6)
        if len(self.rows):
            header = ["", "feature", "column", "in the run", "recomputed", "allowed"]
            yield ""
            yield from aligned([header, *map(_cells, self.rows.itertuples())], right=(1, 3, 4))
        yield ""
        for note in self.notes:
            yield from wrapped(note)
        yield "Not checked:"
        for item in self.unchecked:
            yield from wrapped(f"- {item}", "  ")


def _cells(row: Any) -> list[str]:
    recomputed = "-" if pd.isna(row.recomputed) else f"{row.recomputed:.5g}"
    allowed = " to ".join(dict.fromkeys([f"{row.low:.4g}", f"{row.high:.4g}"]))
    stated = f"{row.stated:.5g}"
    return [MARKS[row.agrees], str(row.feature), row.column, stated, recomputed, allowed]
