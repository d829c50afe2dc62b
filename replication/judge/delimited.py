"""The cells of a CSV or TSV file, by line."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from replication.errors import ReplicationError

SEPARATORS = ",;\t"
_JSON_OPENING = re.compile(r'\s*(\{\s*"|\[\s*[\[{])')
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


def read_delimited(path: Path) -> pd.DataFrame:
    """Cells as text, indexed by the line on which their row starts. Empty rows are left out."""
    text = path.read_text(encoding="utf-8-sig")
    if _JSON_OPENING.match(text):
        raise ReplicationError(
            f"{path}: this is JSON, and a table must be CSV, TSV or Parquet; save it as one of "
            "those, or pass replication.check a DataFrame from pandas.read_json"
        )
    first_cell = len(text) - len(text.lstrip(f"{SEPARATORS} \n"))
    header_line = 1 + text.count("\n", 0, first_cell)
    text = text[text.rfind("\n", 0, first_cell) + 1 :]
    separator = max(SEPARATORS, key=text.partition("\n")[0].count)
    lines = _lines_of_rows(text, separator, header_line, path) if '"' in text else None
    cells = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,  # pandas would rename a repeated column, and so hide it.
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells = cells.set_axis(lines or cells.index + header_line)
    body = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis="columns")
    return body[(body != "").any(axis="columns").to_numpy()]


def _lines_of_rows(text: str, separator: str, header_line: int, path: Path) -> list[int]:
    """Where each row starts, since a quoted cell may span lines. A stray quote is refused."""
    # The added line ends up inside a cell only if a quote is never closed.
    ended = io.StringIO(text.removesuffix("\n") + "\n\n")
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    lines, line = [], header_line
    try:
        width, row = 0, []
        for row in reader:
            width = width or len(row)
            if _swallows_cells(row, width, separator):
                break
            lines.append(line)
            line = header_line + reader.line_num
        else:
            if not row:
                return lines[:-1]
            line = lines[-1]
    except csv.Error:
        pass  # The cell has outgrown the reader's limit of 128 KB.
    raise ReplicationError(
        f'{path}: line {line}: a stray quote (") opens a cell that runs on into the cells after '
        'it; write a lone quote as """", remove that column, or save the table as Parquet'
    )


def _swallows_cells(row: list[str], width: int, separator: str) -> bool:
    """Whether a quoted cell holds what belongs to other cells, and not a text of its own."""
    for cell in row:
        if separator not in cell:
            continue
        if len(row) < width and len(row) + cell.count(separator) >= width:
            return True
        if "\n" in cell and cell.count(separator) >= width - 1:
            # A text may have line breaks and commas, but not a whole row's worth of numbers.
            pieces = cell.replace("\n", separator).split(separator)
            if _count_numbers(pieces) >= _count_numbers(row):
                return True
    return False


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
