"""Per-feature tables as people save them: CSV, TSV, Parquet, and frames in Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd
import pyarrow as pa

from replication.errors import ReplicationError, cause, suggestion
from replication.judge.claims import column_name
from replication.judge.delimited import HEADER_ADVICE, read_parts
from replication.judge.tables import Table, first_repeat

LARGEST_FILE_MB = 500
MOST_ROWS, MOST_CELLS = 2_000_000, 50_000_000
DATAFRAME = Path("<DataFrame>")
PARQUET_SUFFIXES = (".parquet", ".pq")


@runtime_checkable
class ArrowStream(Protocol):
    """A table of polars, pyarrow or any other library that exports Arrow data."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Frame = pd.DataFrame | ArrowStream


def is_table(path: Path) -> bool:
    """Whether a path is a file, or a folder of Parquet parts as Spark and Dask write them."""
    return not path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES


def read_table(path: Path, renames: Mapping[str, str] | None = None) -> Table:
    """A CSV, TSV or Parquet table. `renames` maps our column names to the table's own."""
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    try:
        files = path.rglob("*") if path.is_dir() else [path]
        _check_bytes(path, sum(file.stat().st_size for file in files))
        cells = _parquet_cells(path) if is_parquet else _delimited_cells(path)
    except OSError as error:
        raise ReplicationError(f"{path}: {error.strerror or cause(error)}") from error
    except UnicodeDecodeError as error:
        raise ReplicationError(f"{path}: not UTF-8 text; save it as UTF-8 CSV or TSV") from error
    except (ValueError, pa.ArrowException) as error:
        raise ReplicationError(f"{path}: not a table: {cause(error)}") from error
    return _with_our_names(Table(path, cells, "row" if is_parquet else "line"), renames or {})


def table_of_frame(frame: Frame, renames: Mapping[str, str] | None = None) -> Table:
    """A caller's pandas, polars or Arrow table, which is left as it was."""
    if not isinstance(frame, pd.DataFrame):
        try:
            arrow = pa.table(frame)
            frame = _as_pandas(arrow.select(_flat_columns(arrow.schema)))
        except pa.ArrowException as error:
            raise ReplicationError(f"{DATAFRAME}: not a table: {cause(error)}") from error
    _check_size(DATAFRAME, *frame.shape)
    return _with_our_names(Table(DATAFRAME, _numbered_rows(frame), "row"), renames or {})


def _check_bytes(path: Path, size: int) -> None:
    if size > LARGEST_FILE_MB * 10**6:
        raise ReplicationError(f"{path}: larger than the limit of {LARGEST_FILE_MB} MB, unpacked")


def _check_size(path: Path, rows: int, columns: int) -> None:
    if rows > MOST_ROWS:
        raise ReplicationError(f"{path}: more than the limit of {MOST_ROWS:,} rows")
    if rows * columns > MOST_CELLS:
        raise ReplicationError(
            f"{path}: more than the limit of {MOST_CELLS:,} cells; leave out some columns"
        )


def _delimited_cells(path: Path) -> pd.DataFrame:
    parts, rows = [], 0
    for part in read_parts(path):
        rows += len(part)
        _check_size(path, rows, len(part.columns))
        parts.append(part)
    return pd.concat(parts) if parts else pd.DataFrame()


def _parquet_cells(path: Path) -> pd.DataFrame:
    from pyarrow import dataset

    parts = dataset.dataset(path, format="parquet", partitioning="hive")
    names = [parts.schema.names[place] for place in _flat_columns(parts.schema)]
    _check_size(path, parts.count_rows(), len(names))
    groups = [group.metadata for part in parts.get_fragments() for group in part.row_groups]
    chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
    read = [chunk for chunk in chunks if chunk.path_in_schema in names]
    _check_bytes(path, sum(chunk.total_uncompressed_size for chunk in read))
    # As dictionaries, so that a long text that many rows share is held once.
    compact = dataset.ParquetFileFormat(dictionary_columns=names)
    parts = dataset.dataset(path, format=compact, partitioning="hive")
    return _numbered_rows(_as_pandas(parts.to_table(columns=names)))


def _flat_columns(schema: pa.Schema) -> list[int]:
    """The places of the columns that hold one value in a cell. No claim can read the others."""
    return [place for place, kind in enumerate(schema.types) if not pa.types.is_nested(kind)]


def _as_pandas(arrow: pa.Table) -> pd.DataFrame:
    """Of pandas's notes only the index is used, since it cannot read back all its own types."""
    frame: pd.DataFrame = arrow.to_pandas(ignore_metadata=True)
    for index in (arrow.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):  # Evenly spaced ids are saved as a range, and not as a column.
            ids = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            if len(ids) == len(frame):
                frame.index = ids
    return frame


def _numbered_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows numbered from 1. A named index, such as `feature`, becomes a column."""
    index_is_a_column = all(name is not None and name not in frame for name in frame.index.names)
    cells = frame.reset_index(drop=not index_is_a_column)
    return cells.set_axis(cells.index + 1).dropna(how="all")


def _with_our_names(given: Table, renames: Mapping[str, str]) -> Table:
    if not len(given):
        raise ReplicationError(f"{given.path}: the table has no rows")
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
    if "feature" in table:
        table.ids()
    else:
        _refuse_repeated_rows(original)
    return table


def _refuse_repeated_rows(table: Table) -> None:
    """Without ids, a row that was given twice cannot be told from two features that tie."""
    # A saved index numbers the rows anew, however often they were given.
    is_index = table.cells.columns.str.fullmatch(r"|unnamed:_0|__index_level_0__")
    named = table.cells.loc[:, ~is_index]
    if named.empty:
        return
    # Other cells, such as lists, may have no hash.
    hashable = {
        place: cells if cells.dtype.kind in "iuf" or cells.dtype == "category" else cells.map(str)
        for place, (_, cells) in enumerate(named.items())
    }
    if repeat := first_repeat(pd.util.hash_pandas_object(pd.DataFrame(hashable), index=False)):
        first, again = repeat
        raise ReplicationError(
            f"{table.path}: {table.unit} {again} repeats {table.unit} {first}; remove it or, if "
            "they are two features, give each its id in a column named 'feature'"
        )
