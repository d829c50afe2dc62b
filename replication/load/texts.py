"""The texts of a corpus."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from replication.errors import ReplicationError, loading, suggestion
from replication.study.corpus import DEFAULT_FIELD, Corpus

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Read as lines of text, these would be measured with their quotes and other columns.
TABLE_SUFFIXES = (".csv", ".tsv")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".7z")
OPENS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|"[^"]*"\s*[,\]]|$))')
JSON_STRING = re.compile(r'\s*"(?:[^"\\]++|\\.)*+"\s*')
LINES_THAT_TELL_THE_FORMAT = 20
# In characters. A few compressed megabytes can hold a line that fills the memory.
LONGEST_TEXT = 5_000_000
# A Parquet file's pages are unpacked whole. Real text shrinks by under ten times.
PARQUET_BYTES, PARQUET_RATIO = 100_000_000, 100

Text = str | tuple[int, ...]
"""Characters, or token ids."""


def read_texts(corpus: Corpus) -> Iterator[Text]:
    """The texts that the study keeps, in its order."""
    cleaned = (_cleaned(text, corpus) for text in _all_texts(corpus))
    texts = (text for text in cleaned if len(text) > corpus.longer_than)
    if corpus.first_distinct is None:
        return texts
    distinct: dict[Text, None] = {}
    for text in texts:
        distinct[text] = None
        if len(distinct) == corpus.first_distinct:
            break
    kept = list(distinct)
    if corpus.shuffle_seed is not None:
        random.Random(corpus.shuffle_seed).shuffle(kept)
    return iter(kept)


def _cleaned(text: Text, corpus: Corpus) -> Text:
    if isinstance(text, str):
        return " ".join(text.split()) if corpus.collapse_whitespace else text.strip()
    if corpus.longer_than:
        raise ReplicationError(f"corpus {corpus.name}: holds tokens; leave out --longer-than")
    return text


def _all_texts(corpus: Corpus) -> Iterator[Text]:
    what = f"corpus {corpus.file}" if corpus.file else f"dataset '{corpus.name}'"
    with loading(what):
        if corpus.records is not None:
            yield from _row_texts(corpus.records, corpus.field, what)
        elif corpus.file and corpus.file.lower().endswith(".parquet"):
            yield from _parquet_texts([Path(corpus.file)], corpus, what)
        elif corpus.file:
            yield from _line_texts(Path(corpus.file), corpus.field, what)
        elif corpus.parquet:
            yield from _parquet_texts(_downloaded_files(corpus, what), corpus, what)
        else:
            yield from _row_texts(_streamed_rows(corpus), corpus.field, what)


def _open_zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


def _line_texts(path: Path, field: str | None, what: str) -> Iterator[Text]:
    opener = OPENERS.get(path.suffix.lower())
    suffix = Path(path.stem if opener else path.name).suffix.lower()
    if suffix in TABLE_SUFFIXES:
        raise ReplicationError(
            f"{what}: expected lines of text, JSON Lines or Parquet, not a table in CSV or TSV"
        )
    if suffix in ARCHIVE_SUFFIXES:
        raise ReplicationError(f"{what}: is an archive; unpack it and name one file")
    try:
        with io.TextIOWrapper(opener(path) if opener else path.open("rb"), "utf-8-sig") as file:
            lines = _numbered_lines(file, what)
            opening = list(islice(lines, LINES_THAT_TELL_THE_FORMAT))
            if any(4 * line.count("\0") > len(line) for _, line in opening):
                raise UnicodeError  # UTF-16 with no byte order mark can pass for UTF-8.
            if suffix in JSON_LINES_SUFFIXES or _is_json([line for _, line in opening]):
                for number, line in chain(opening, lines):
                    yield _json_text(line, field, f"{what}: line {number}")
            elif field:
                raise ReplicationError(
                    f"{what}: holds plain text, which has no field '{field}'; leave out --field"
                )
            else:
                yield from (line for _, line in chain(opening, lines))
    except UnicodeError as error:
        raise ReplicationError(f"{what}: not UTF-8 text; save it as UTF-8") from error


def _numbered_lines(file: io.TextIOBase, what: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank. No more of a line is read than the limit."""
    for number, line in enumerate(iter(partial(file.readline, LONGEST_TEXT + 1), ""), 1):
        _check_length(len(line) - line.endswith("\n"), f"{what}: line {number}")
        if not line.isspace():
            yield number, line


def _check_length(length: int, place: str) -> None:
    if length > LONGEST_TEXT:
        raise ReplicationError(
            f"{place}: longer than the limit of {LONGEST_TEXT:,} characters; split it into texts"
        )


def _is_json(lines: Sequence[str]) -> bool:
    """Whether a file that opens with these lines holds JSON, whatever its name says."""
    if not lines:
        return False
    opens_json = [bool(OPENS_JSON.match(line)) for line in lines]
    if opens_json[0] or 2 * sum(opens_json) > len(lines):
        return True
    return all(JSON_STRING.fullmatch(line) for line in lines)


def _json_text(line: str, field: str | None, place: str) -> Text:
    try:
        return _text_of(json.loads(line), field, place)
    except json.JSONDecodeError as error:
        raise ReplicationError(
            f"{place}: not JSON Lines, which has a whole object on each line: {error.msg}"
        ) from error


def _row_texts(rows: Iterable[object], field: str | None, what: str) -> Iterator[Text]:
    if hasattr(rows, "with_format"):  # A dataset that is set to give tensors or tables.
        rows = rows.with_format(None)
    for index, row in enumerate(rows):
        yield _text_of(row, field, f"{what}: row {index}")


def _text_of(record: object, field: str | None, place: str) -> Text:
    """The text of a record that is one or has fields."""
    name = field or DEFAULT_FIELD
    if isinstance(record, Mapping):
        _check_field(name, record, place)
        text, problem = record[name], f"field '{name}' is not text"
    elif field and isinstance(record, str):
        raise ReplicationError(f"{place}: a string has no field '{field}'; leave out --field")
    else:
        text = record
        problem = f"expected a string, or an object with a field '{name}', or a row of token ids"
    if hasattr(text, "tolist"):  # A row of a tensor or an array.
        text = text.tolist()
    if isinstance(text, list | tuple) and all(type(id_) is int and id_ >= 0 for id_ in text):
        return tuple(text)
    if not isinstance(text, str):
        raise ReplicationError(f"{place}: {problem}")
    _check_length(len(text), place)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ReplicationError(
            f"{place}: holds half of a character such as an emoji ({text[error.start]!a}, "
            "a lone surrogate); mend or remove it"
        ) from error
    return text


def _check_field(name: str, fields: Iterable[object], place: str) -> None:
    if name not in fields:
        advice = suggestion(name, map(str, fields))
        raise ReplicationError(f"{place}: no field '{name}'; set --field: {advice}")


def _streamed_rows(corpus: Corpus) -> Any:
    from datasets import load_dataset

    return load_dataset(
        corpus.dataset, corpus.config, split=corpus.split, revision=corpus.revision, streaming=True
    )


def _downloaded_files(corpus: Corpus, what: str) -> list[Path]:
    from huggingface_hub import constants, snapshot_download

    pattern = str(corpus.parquet)
    folder = snapshot_download(
        str(corpus.dataset),
        repo_type="dataset",
        revision=corpus.revision,
        allow_patterns=pattern,
        local_files_only=constants.HF_HUB_OFFLINE,  # Version 1 would ask the Hub about a commit.
    )
    if not (paths := sorted(Path(folder).glob(pattern))):
        raise ReplicationError(f"{what} has no files that match '{pattern}'")
    return paths


def _parquet_texts(paths: Sequence[Path], corpus: Corpus, what: str) -> Iterator[Text]:
    import pyarrow.parquet

    field = corpus.field or DEFAULT_FIELD
    files = [pyarrow.parquet.ParquetFile(path) for path in paths]
    for file in files:
        _check_field(field, file.schema_arrow.names, what)
        _check_unpacked_size(file.metadata, field, what)
    # A row at a time, since a text that is stored once may be repeated in every row.
    batches = (batch for file in files for batch in file.iter_batches(1, columns=[field]))
    rows = (row for batch in batches for row in batch.to_pylist())
    count = round(corpus.share * sum(file.metadata.num_rows for file in files))
    return _row_texts(islice(rows, count), field, what)


def _check_unpacked_size(metadata: Any, field: str, what: str) -> None:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            limit = max(PARQUET_BYTES, PARQUET_RATIO * column.total_compressed_size)
            is_read = f"{column.path_in_schema}.".startswith(f"{field}.")
            if is_read and column.total_uncompressed_size > limit:
                raise ReplicationError(
                    f"{what}: field '{field}' unpacks to {column.total_uncompressed_size:,} bytes "
                    f"in one row group, past the limit of {PARQUET_RATIO} times its size; "
                    "split its texts, and save it in smaller row groups"
                )
