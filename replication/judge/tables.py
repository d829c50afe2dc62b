"""Per-feature tables, as people save them."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replication.errors import ReplicationError, cause, suggestion
from replication.judge.claims import column_name

LARGEST_FILE_MB = 500
SEPARATORS = ",;\t"
PARQUET_SUFFIXES = (".parquet", ".pq")
HEADER_ADVICE = "the first line must be the header, with no title above it"
DECIMAL_ADVICE = "numbers need a decimal point, not a decimal comma"


@dataclass
class Table:
    """Cells stay as they were read until a claim needs them, so other columns may hold anything."""

    path: Path
    cells: pd.DataFrame
    """Indexed by line of the file or, for Parquet, by row."""
    _parsed: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, name: str) -> bool:
        return name in self.cells.columns

    def numbers(self, name: str, rows: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
        """A column's values, all of them finite."""
        if name not in self._parsed:
            self._parsed[name] = _as_numbers(self._column(name))
        values = self._parsed[name]
        bad = ~np.isfinite(values) & (True if rows is None else rows)
        if bad.any():
            cells = self._column(name)
            text = "" if pd.isna(cell := cells[bad].iloc[0]) else str(cell).strip()
            problem = (
                f"'{text[:40]}' is not a finite number" if text else "the cell is empty or NaN"
            )
            advice = f"; {DECIMAL_ADVICE}" if "," in text else ""
            raise self._error(cells.index[bad][0], name, problem + advice)
        return values if rows is None else values[rows]

    def sample(self, names: Iterable[str], rows: NDArray[np.int64]) -> "Table":
        parsed = {name: self.numbers(name)[rows] for name in names}
        return Table(self.path, pd.DataFrame(parsed), parsed)

    def missing(self, name: str) -> str:
        """Why a column cannot be had, and what to do."""
        theirs = [str(column) for column in self.cells.columns if column]
        return (
            f"{self.path} has no column '{name}'; {suggestion(name, theirs)} "
            f"(--column {name}=THEIRS renames one; {HEADER_ADVICE})"
        )

    def check_ids(self) -> None:
        if "feature" not in self:
            return
        ids: pd.Series[Any] = self._column("feature")
        # Ids may be labels, but a label among numbers is a stray row, such as a total.
        if np.isfinite(_as_numbers(ids)).any() or ids.isna().any() or (ids == "").any():
            ids = pd.Series(self.numbers("feature"), ids.index)
        if (repeated := ids.duplicated()).any():
            line = ids.index[repeated][0]
            first = ids.index[ids == ids[line]][0]
            problem = f"id {self.cells['feature'][line]} repeats that of {self._unit} {first}"
            raise self._error(line, "feature", problem)

    @property
    def _unit(self) -> str:
        return "row" if self.path.suffix.lower() in PARQUET_SUFFIXES else "line"

    def _column(self, name: str) -> "pd.Series[str]":
        if name not in self:
            raise ReplicationError(self.missing(name))
        if list(self.cells.columns).count(name) > 1:
            raise ReplicationError(f"{self.path}: two columns are named '{name}'")
        return self.cells[name]

    def _error(self, place: int, name: str, problem: str) -> ReplicationError:
        return ReplicationError(f"{self.path}: {self._unit} {place}, column '{name}': {problem}")


def _as_numbers(cells: "pd.Series[str]") -> NDArray[np.float64]:
    try:
        return np.asarray(cells.astype(np.float64))
    except (ValueError, TypeError):
        # to_numeric only finds the bad cells: its own parser can be off in the last digit.
        parses = pd.to_numeric(cells.astype(str), errors="coerce").notna()
        return np.asarray(cells.astype(str).where(parses).astype(np.float64))


def read_table(path: Path, renames: Mapping[str, str] | None = None) -> Table:
    """`renames` maps our column names to the table's own."""
    try:
        if path.stat().st_size > LARGEST_FILE_MB * 10**6:
            raise ReplicationError(f"{path}: larger than the limit of {LARGEST_FILE_MB} MB")
        cells = _parquet(path) if path.suffix.lower() in PARQUET_SUFFIXES else _delimited(path)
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
    cells.columns = pd.Index([column_name(str(name)) for name in cells.columns])
    original, renamed = Table(path, cells), {}
    for ours, theirs in (renames or {}).items():
        if (theirs := column_name(theirs)) not in original:
            raise ReplicationError(
                f"{path}: --column: no column '{theirs}'; {suggestion(theirs, cells.columns)} "
                f"({HEADER_ADVICE})"
            )
        renamed[column_name(ours)] = original._column(theirs)
    table = Table(path, cells.drop(columns=list(renamed), errors="ignore").assign(**renamed))
    if not len(table):
        raise ReplicationError(f"{path}: the table has no rows")
    table.check_ids()
    return table


def _parquet(path: Path) -> pd.DataFrame:
    cells = pd.read_parquet(path)
    cells = cells.reset_index(drop=any(name in (None, *cells) for name in cells.index.names))
    return cells.set_axis(cells.index + 1).dropna(how="all")


def _delimited(path: Path) -> pd.DataFrame:
    text = path.read_text(encoding="utf-8-sig")
    header_start = text.rfind("\n", 0, len(text) - len(text.lstrip(f"{SEPARATORS} \n"))) + 1
    header = text[header_start:].partition("\n")[0]
    cells = pd.read_csv(
        io.StringIO(text[header_start:]),
        sep=max(SEPARATORS, key=header.count),
        header=None,  # pandas would rename a repeated column, and so hide it.
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells.index += 1 + text.count("\n", 0, header_start)
    body = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis="columns")
    return body[(body != "").any(axis="columns").to_numpy()]
