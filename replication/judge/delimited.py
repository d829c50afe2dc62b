"""The cells of a CSV or TSV file, by line."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from replication.errors import ReplicationError

SEPARATORS = ",;\t"
HEADER_ADVICE = "the first line must be the header, with no title above it"
DECIMAL_ADVICE = "numbers need a decimal point, not a decimal comma"
STRAY_QUOTE = (
    'a stray quote (") opens a cell that runs on into the cells after it; write a lone quote as '
    '"""", remove that column, or save the table as Parquet'
)
CELLS_IN_A_PART = 100_000
# A line that is read after the last. It ends up inside a cell only if a quote is never closed.
_END = "\0"
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


def read_parts(path: Path) -> Iterator[pd.DataFrame]:
    """Some rows at a time, as text, indexed by the line on which each starts."""
    with path.open(encoding="utf-8-sig") as file:
        rows = _rows(file, path)
        _, header = next(rows, (0, []))
        while header and (part := dict(islice(rows, 1 + CELLS_IN_A_PART // len(header)))):
            yield pd.DataFrame(list(part.values()), list(part), header, dtype="string[pyarrow]")


def _rows(file: TextIO, path: Path) -> Iterator[tuple[int, list[str]]]:
    """The header, then each row that is not empty, with its line."""
    filled = (pair for pair in enumerate(file, start=1) if pair[1].strip(f"{SEPARATORS} \n"))
    header_line, header = next(filled, (1, ""))
    if header.lstrip().startswith(('{"', "[{", "[[")) or header.strip() in ("{", "["):
        raise ReplicationError(f"{path}: this is JSON, and a table must be CSV, TSV or Parquet")
    header = header.removeprefix("# ")  # As numpy.savetxt writes it.
    separator = max(SEPARATORS, key=header.count) if set(SEPARATORS) & set(header) else " "
    reader = csv.reader(chain([header], file, [_END]), delimiter=separator, skipinitialspace=True)
    line, width = header_line, 0
    try:
        for row in reader:
            next_line = header_line + reader.line_num
            if "".join(row).strip() and row != [_END]:
                width = width or len(row)
                if next_line > line + 1 and _swallows_rows(row, separator):
                    raise ReplicationError(f"{path}: line {line}: {STRAY_QUOTE}")
                if len(row) != width:
                    raise ReplicationError(f"{path}: line {line}: {_misfit(row, width, separator)}")
                yield line, row
            line = next_line
    except csv.Error as error:
        raise ReplicationError(
            f"{path}: line {line}: a cell is longer than the limit of "
            f"{csv.field_size_limit():,} characters, or {STRAY_QUOTE}"
        ) from error


def _swallows_rows(row: list[str], separator: str) -> bool:
    """A text may have line breaks and separators, but not a whole row's worth of numbers too."""
    return row[-1].endswith(_END) or any(
        cell.count(separator) >= len(row) - 1
        and _count_numbers(re.split(f"[\n{separator}]", cell)) >= _count_numbers(row)
        for cell in row
        if "\n" in cell
    )


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _misfit(row: list[str], width: int, separator: str) -> str:
    counts = f"the header has {width} cells and this row has {len(row)}"
    if len(row) > width:
        return f"{counts}; {HEADER_ADVICE}, {DECIMAL_ADVICE}, and R needs row.names = FALSE"
    if len(row) + "".join(row).count(separator) >= width:
        return STRAY_QUOTE
    return f"{counts}; a missing value needs an empty cell, and {HEADER_ADVICE}"
