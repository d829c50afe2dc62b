"""A table with a row for each feature, whose bad cells are named by their line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replication.errors import ReplicationError, suggestion
from replication.judge.delimited import DECIMAL_ADVICE, HEADER_ADVICE

# As programs write a number. Python's own float would also take the ids 1_10 and 12e3.
_WRITTEN_NUMBER = re.compile(r"[-+]?\d{1,40}(\.\d*)?([eE][-+]\d\d?)?")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


@dataclass
class Table:
    """Cells stay as they were read until a claim needs them, so other columns may hold anything."""

    path: Path
    cells: pd.DataFrame
    unit: Literal["line", "row"] = "line"
    """What the index of `cells` counts: the lines of a text file, or rows from 1."""
    _parsed: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, name: str) -> bool:
        return name in self.cells.columns

    def numbers_or_nan(self, name: str) -> NDArray[np.float64]:
        """A column's values, with NaN for a cell that is not a number."""
        if name not in self._parsed:
            self._parsed[name] = _as_numbers(self.column(name))
        return self._parsed[name]

    def numbers(self, name: str, rows: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
        """A column's values in all rows or some. A cell that is not a finite number is refused."""
        values = self.numbers_or_nan(name)
        bad = ~np.isfinite(values)
        if rows is not None:
            values, bad = values[rows], bad & rows
        if bad.any():
            cells = self.column(name)[bad]
            raise self._error(cells.index[0], name, _why_not_a_number(cells.iloc[0]))
        return values

    def part(self, names: Mapping[str, str], rows: NDArray[np.int64] | None = None) -> "Table":
        """The columns that `names` maps new names to, in all rows or at these positions."""
        kept = slice(None) if rows is None else rows
        parsed = {new: self.numbers(old)[kept] for new, old in names.items()}
        return Table(self.path, pd.DataFrame(parsed), "row", parsed)

    def missing(self, name: str) -> str:
        """Why a column cannot be had, and what to do."""
        theirs = [str(column) for column in self.cells.columns if column]
        return (
            f"{self.path} has no column '{name}'; {suggestion(name, theirs)} "
            f"(--column {name}=THEIRS renames one; {HEADER_ADVICE})"
        )

    def ids(self) -> "pd.Series[str]":
        """The `feature` column as text, in which 12 and 12.0 are one id. No id may repeat."""
        cells = self.column("feature")
        ids = pd.Series([_as_id(cell) for cell in cells.tolist()], cells.index, dtype=object)
        if (empty := ids == "").any():
            raise self._error(ids.index[empty][0], "feature", "the cell is empty or NaN")
        # A label among numbers is a stray row, such as a total.
        labels = ids[[not _WRITTEN_NUMBER.fullmatch(id_) for id_ in ids]]
        if 0 < len(labels) < len(ids) / 2:
            problem = f"'{labels.iloc[0][:40]}' is not a number, as most of the ids are"
            raise self._error(labels.index[0], "feature", problem)
        if repeat := first_repeat(ids):
            first, again = repeat
            problem = f"id {ids[again][:40]} repeats that of {self.unit} {first}"
            raise self._error(again, "feature", problem)
        return ids

    def column(self, name: str) -> "pd.Series[str]":
        """A column's cells, as they were read."""
        if name not in self:
            raise ReplicationError(self.missing(name))
        if list(self.cells.columns).count(name) > 1:
            raise ReplicationError(f"{self.path}: two columns are named '{name}'")
        return self.cells[name]

    def _error(self, place: int, name: str, problem: str) -> ReplicationError:
        return ReplicationError(f"{self.path}: {self.unit} {place}, column '{name}': {problem}")


def _as_text(cell: Any) -> str:
    return "" if pd.isna(cell) is True else str(cell).strip()


def _as_id(cell: Any) -> str:
    text = _as_text(cell)
    if _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if _WRITTEN_NUMBER.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return text


def first_repeat(values: "pd.Series[Any]") -> tuple[int, int] | None:
    """The places of the first value that comes twice."""
    repeats = values[values.duplicated()]
    if repeats.empty:
        return None
    return values.index[values == repeats.iloc[0]][0], repeats.index[0]


def _why_not_a_number(cell: Any) -> str:
    text = _as_text(cell)
    if not text:
        return "the cell is empty or NaN"
    problem = f"'{text[:40]}' is not a finite number"
    return f"{problem}; {DECIMAL_ADVICE}" if "," in text else problem


def _as_numbers(cells: "pd.Series[str]") -> NDArray[np.float64]:
    try:
        return np.asarray(cells.astype(np.float64))
    except (ValueError, TypeError):
        # to_numeric only finds the bad cells: its own parser can be off in the last digit.
        parses = pd.to_numeric(cells.astype(str), errors="coerce").notna()
        return np.asarray(cells.astype(str).where(parses).astype(np.float64))
