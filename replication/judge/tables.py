"""Per-feature tables, as people save them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replication.errors import ReplicationError, cause, suggestion
from replication.judge.claims import column_name
from replication.judge.delimited import read_delimited

LARGEST_FILE_MB = 500
DATAFRAME = Path("<DataFrame>")
PARQUET_SUFFIXES = (".parquet", ".pq")
HEADER_ADVICE = "the first line must be the header, with no title above it"
DECIMAL_ADVICE = "numbers need a decimal point, not a decimal comma"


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

    def ids(self) -> "pd.Series[Any]":
        """The `feature` column, as numbers or else as labels. No id may repeat."""
        cells = self.column("feature")
        ids: pd.Series[Any] = cells
        # Ids may be labels, but a label among numbers is a stray row, such as a total.
        if np.isfinite(_as_numbers(cells)).any() or cells.isna().any() or (cells == "").any():
            ids = pd.Series(self.numbers("feature"), cells.index)
        repeated = ids.duplicated()
        if repeated.any():
            line = ids.index[repeated][0]
            first = ids.index[ids == ids[line]][0]
            problem = f"id {cells[line]} repeats that of {self.unit} {first}"
            raise self._error(line, "feature", problem)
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


def _why_not_a_number(cell: Any) -> str:
    text = "" if pd.isna(cell) is True else str(cell).strip()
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


def read_table(path: Path, renames: Mapping[str, str] | None = None) -> Table:
    """A CSV, TSV or Parquet file. `renames` maps our column names to the table's own."""
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    try:
        if path.stat().st_size > LARGEST_FILE_MB * 10**6:
            raise ReplicationError(f"{path}: larger than the limit of {LARGEST_FILE_MB} MB")
        cells = _numbered_rows(pd.read_parquet(path)) if is_parquet else read_delimited(path)
    except OSError as error:
        raise ReplicationError(f"{path}: {error.strerror or cause(error)}") from error
    except UnicodeDecodeError as error:
        raise ReplicationError(f"{path}: not UTF-8 text; save it as UTF-8 CSV or TSV") from error
    except pd.errors.ParserError as error:
        problem = cause(error).removeprefix("Error tokenizing data. C error: ")
        raise ReplicationError(
            f"{path}: {problem}; {HEADER_ADVICE}, and {DECIMAL_ADVICE}"
        ) from error
    except ValueError as error:
        raise ReplicationError(f"{path}: not a table: {cause(error)}") from error
    return _with_our_names(Table(path, cells, "row" if is_parquet else "line"), renames or {})


def table_of_frame(frame: pd.DataFrame, renames: Mapping[str, str] | None = None) -> Table:
    """A caller's DataFrame, which is left as it was."""
    return _with_our_names(Table(DATAFRAME, _numbered_rows(frame), "row"), renames or {})


def _numbered_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows numbered from 1. A named index, such as `feature`, becomes a column."""
    index_is_a_column = all(name is not None and name not in frame for name in frame.index.names)
    cells = frame.reset_index(drop=not index_is_a_column)
    return cells.set_axis(cells.index + 1).dropna(how="all")


def _with_our_names(given: Table, renames: Mapping[str, str]) -> Table:
    names = [column_name(str(name)) for name in given.cells.columns]
    original = Table(given.path, given.cells.set_axis(names, axis="columns"), given.unit)
    renamed = {}
    for ours, theirs in renames.items():
        theirs = column_name(theirs)
        if theirs not in original:
            raise ReplicationError(
                f"{given.path}: --column: no column '{theirs}'; {suggestion(theirs, names)} "
                f"({HEADER_ADVICE})"
            )
        renamed[column_name(ours)] = original.column(theirs)
    cells = original.cells.drop(columns=list(renamed), errors="ignore").assign(**renamed)
    table = Table(given.path, cells, given.unit)
    if not len(table):
        raise ReplicationError(f"{given.path}: the table has no rows")
    if "feature" in table:
        table.ids()
    return table
