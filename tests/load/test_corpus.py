import bz2
import gzip
import json
import lzma
import os
import random
import tracemalloc

import huggingface_hub.constants
import pandas as pd
import pyarrow
import pytest

from replication import ReplicationError
from replication.load import texts as product
from replication.load.texts import read_texts
from replication.study.corpus import Corpus, check_corpus_file
from replication.study.resolve import corpus_from
from tests.builders import hub_snapshot

TEXTS = ["w1 w2 w3 w4", "w5 w6", "w1 w2 w3 w9", "w7 w8 w9"]
LINES = "\n".join(TEXTS).encode()
JSON_LINES = "\n".join(json.dumps({"text": "other", "body": text}) for text in TEXTS).encode()


def corpus(tmp_path, content, name="corpus.txt", **keys):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Corpus(file=str(tmp_path / name), **keys)


def test_the_papers_texts_are_collapsed_filtered_made_distinct_and_shuffled(tmp_path):
    lines = "a  a a\nbb\na a\ta\ncccc\ndddd\neeee\nffff"
    keys = {"collapse_whitespace": True, "longer_than": 2, "first_distinct": 4, "shuffle_seed": 0}
    expected = ["a a a", "cccc", "dddd", "eeee"]
    random.Random(0).shuffle(expected)
    assert list(read_texts(corpus(tmp_path, lines, **keys))) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.txt", "\ufeff" + "\r\n".join(TEXTS) + "\r\n"),
        ("spaced.txt", "\n\n".join(f"  {text}\t" for text in TEXTS)),
        ("lines.jsonl", "\ufeff" + "\n\n".join(json.dumps({"id": 1, "text": t}) for t in TEXTS)),
        ("objects.txt", "\n".join(json.dumps({"id": 1, "text": text}) for text in TEXTS)),
        ("strings.txt", "\n".join(map(json.dumps, TEXTS))),
        pytest.param("a.txt.gz", gzip.compress(LINES), id="gz"),
        pytest.param("a.bz2", bz2.compress(LINES), id="bz2"),
        pytest.param("a.TXT.XZ", lzma.compress(LINES), id="xz"),
    ],
)
def test_a_corpus_as_people_save_it_gives_the_same_texts(name, content, tmp_path):
    assert list(read_texts(corpus(tmp_path, content, name))) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "é".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2: not JSON Lines"),
        ("a.jsonl", '{"texts": "a"}', "line 1: no field 'text'; set --field: did you mean 'texts'"),
        ("a.jsonl", '{"text": null}', "line 1: field 'text' is not text"),
        ("a.csv", "id,text\n1,a", "not a table"),
        ("a.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", '{"body": "a"}', "line 1: no field 'text'; set --field"),
        ("a.txt", 'Title\n{"text": "a"}\n{"text": "b"}', "line 1: not JSON Lines"),
        ("a.txt", json.dumps([{"text": "a"}], indent=2), "line 1: not JSON Lines"),
        ("a.txt", json.dumps(["a", "b"]), "line 1: expected a string, or an object"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "a \\ud83d"}', "line 3: holds half of a character"),
        pytest.param("a.csv.gz", gzip.compress(b"id,text"), "not a table", id="csv.gz"),
        pytest.param("a.tar.gz", gzip.compress(LINES), "unpack it", id="tar.gz"),
        pytest.param("a.gz", gzip.compress(LINES)[:-9], "ended before", id="cut short"),
        ("a.gz", "plain", "Not a gzipped file"),
        ("a.parquet", "plain text, whatever the name", "not a parquet file"),
    ],
)
def test_a_corpus_that_cannot_be_read_names_the_place(name, content, cause, tmp_path):
    with pytest.raises(ReplicationError, match=f"{name}.*{cause}"):
        list(read_texts(corpus(tmp_path, content, name)))


@pytest.mark.parametrize(
    ("name", "save", "place"),
    [
        ("a.txt", lambda texts: "\n".join(texts), "line 2"),
        ("a.parquet", lambda texts: pd.DataFrame({"text": texts}).to_parquet(), "row 1"),
    ],
)
def test_a_text_may_be_as_long_as_the_limit(name, save, place, tmp_path, monkeypatch):
    monkeypatch.setattr(product, "LONGEST_TEXT", 10)
    assert list(read_texts(corpus(tmp_path, save(["é" * 10] * 2), name))) == ["é" * 10] * 2
    with pytest.raises(ReplicationError, match=f"{name}: {place}: longer than the limit of 10 ch"):
        list(read_texts(corpus(tmp_path, save(["a", "a" * 11]), name)))


def test_a_compressed_line_past_the_limit_is_refused_before_it_is_unpacked(tmp_path):
    source = corpus(tmp_path, gzip.compress(b"a" * 10**6) * 200, "a.gz")
    tracemalloc.start()
    with pytest.raises(ReplicationError, match="line 1: longer than the limit of 5,000,000"):
        next(read_texts(source))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 10**6


def test_parquet_that_unpacks_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(product, "PARQUET_BYTES", 1000)
    table = pd.DataFrame({"text": ["a" * 10**6], "title": ["b"]})
    content = table.to_parquet(compression="zstd")
    assert list(read_texts(corpus(tmp_path, content, "a.parquet", field="title"))) == ["b"]
    with pytest.raises(ReplicationError, match=r"field 'text' unpacks to 1,000,\d+ bytes"):
        next(read_texts(corpus(tmp_path, content, "a.parquet")))


def test_a_dataset_is_streamed_from_its_split(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    pd.DataFrame({"body": ["other"]}).to_parquet(tmp_path / "set" / "train.parquet")
    pd.DataFrame({"body": TEXTS}).to_parquet(tmp_path / "set" / "test.parquet")
    source = Corpus(**corpus_from(f"hf:{tmp_path / 'set'}::test"), field="body")
    assert list(read_texts(source)) == TEXTS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part-0001", JSON_LINES),
        ("a.jsonl.gz", gzip.compress(JSON_LINES)),
        ("a.jsonl.zst", pyarrow.compress(JSON_LINES, "zstd", asbytes=True)),
        ("a.parquet", pd.DataFrame({"text": "other", "body": TEXTS}).to_parquet()),
    ],
    ids=["no suffix", "gz", "zst", "parquet"],
)
def test_the_field_is_read_from_every_kind_of_file_that_has_fields(name, content, tmp_path):
    assert list(read_texts(corpus(tmp_path, content, name, field="body"))) == TEXTS
    with pytest.raises(ReplicationError, match="no field 'bod'; set --field: did you mean 'body'"):
        list(read_texts(corpus(tmp_path, content, name, field="bod")))


@pytest.mark.parametrize("field", ["text", "body"])
def test_a_field_of_plain_text_is_refused(field, tmp_path):
    with pytest.raises(ReplicationError, match=f"plain text, which has no field '{field}'"):
        list(read_texts(corpus(tmp_path, LINES, field=field)))


def test_prose_with_brackets_quotes_and_a_line_of_json_stays_prose(tmp_path):
    texts = ["[1] A note.", '"Quoted."', '{"text": "in a manual"}', "{braces}", "短"]
    assert list(read_texts(corpus(tmp_path, "\n".join(texts)))) == texts


def test_a_dataset_is_read_at_its_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for commit, text in (("1" * 40, "pinned"), ("2" * 40, "latest")):
        folder = hub_snapshot(tmp_path, "lab/set", "datasets", commit)
        pd.DataFrame({"text": [text]}).to_parquet(folder / "a.parquet")
    keys = {"dataset": "lab/set", "parquet": "*.parquet"}
    assert list(read_texts(Corpus(**keys))) == ["latest"]
    assert list(read_texts(Corpus(**keys, revision="1" * 40))) == ["pinned"]

    monkeypatch.setattr("datasets.load_dataset", lambda *_, revision, **__: [{"text": revision}])
    assert list(read_texts(Corpus(dataset="lab/set", revision="v2"))) == ["v2"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [(os.mkdir, "is a folder"), (os.mkfifo, "is a pipe"), (lambda _: None, "no such file")],
)
def test_what_is_not_a_file_is_called_what_it_is(make, cause, tmp_path):
    make(tmp_path / "texts")
    with pytest.raises(ReplicationError, match=f"texts: {cause}"):
        check_corpus_file(Corpus(file=str(tmp_path / "texts")))
