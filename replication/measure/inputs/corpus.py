"""The texts of a corpus."""

import json
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq
from huggingface_hub import snapshot_download

from replication.errors import ReplicationError, suggestion
from replication.measure.inputs.hub import loading
from replication.study.corpus import Corpus

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Read as lines of text, these would be measured with their quotes and other columns.
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


def read_texts(corpus: Corpus) -> Iterator[str]:
    """The texts that the study keeps, in its order."""
    raw = _file_texts(Path(corpus.file), corpus.field) if corpus.file else _dataset_texts(corpus)
    cleaned = (
        " ".join(text.split()) if corpus.collapse_whitespace else text.strip() for text in raw
    )
    texts = (text for text in cleaned if len(text) > corpus.longer_than)
    if corpus.first_distinct is None:
        return texts
    distinct: dict[str, None] = {}
    for text in texts:
        distinct[text] = None
        if len(distinct) == corpus.first_distinct:
            break
    kept = list(distinct)
    if corpus.shuffle_seed is not None:
        random.Random(corpus.shuffle_seed).shuffle(kept)
    return iter(kept)


def _file_texts(path: Path, field: str) -> Iterator[str]:
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise ReplicationError(f"corpus {path}: expected lines of text or JSON Lines, not a table")
    try:
        with path.open(encoding="utf-8-sig") as lines:
            if path.suffix.lower() not in JSON_LINES_SUFFIXES:
                yield from lines
                return
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    place = f"corpus {path}: line {number}"
                    try:
                        yield _text_of(json.loads(line), field, place)
                    except json.JSONDecodeError as error:
                        raise ReplicationError(f"{place}: not JSON Lines: {error.msg}") from error
    except OSError as error:
        raise ReplicationError(f"corpus {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ReplicationError(f"corpus {path}: not UTF-8 text; save it as UTF-8") from error


def _text_of(record: object, field: str, place: str) -> str:
    if not isinstance(record, dict):
        raise ReplicationError(f"{place}: expected an object with a field '{field}'")
    if field not in record:
        raise ReplicationError(
            f"{place}: no field '{field}'; set --field: {suggestion(field, record)}"
        )
    if not isinstance(text := record[field], str):
        raise ReplicationError(f"{place}: field '{field}' is not text")
    return text


def _dataset_texts(corpus: Corpus) -> Iterator[str]:
    what = f"dataset '{corpus.name}'"
    with loading(what):
        for row in _parquet_rows(corpus) if corpus.parquet else _streamed_rows(corpus):
            yield _text_of(row, corpus.field, what)


def _streamed_rows(corpus: Corpus) -> Iterator[object]:
    from datasets import load_dataset

    yield from load_dataset(corpus.dataset, corpus.config, split=corpus.split, streaming=True)


def _parquet_rows(corpus: Corpus) -> Iterator[object]:
    pattern = str(corpus.parquet)
    folder = snapshot_download(str(corpus.dataset), repo_type="dataset", allow_patterns=pattern)
    files = [pq.ParquetFile(path) for path in sorted(Path(folder).glob(pattern))]
    if not files:
        raise ReplicationError(f"dataset '{corpus.name}' has no files that match '{pattern}'")
    rows = (row for file in files for batch in file.iter_batches(1024) for row in batch.to_pylist())
    yield from islice(rows, round(corpus.share * sum(file.metadata.num_rows for file in files)))
