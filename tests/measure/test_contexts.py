import json
import random

import pandas as pd
import pytest

from replication import ReplicationError
from replication.make.worlds import word_tokenizer
from replication.measure.inputs.contexts import cut_contexts
from replication.measure.inputs.corpus import read_texts
from replication.study.corpus import Corpus
from replication.study.load import corpus_from

TEXTS = ["w1 w2 w3 w4", "w5 w6", "w1 w2 w3 w9", "w7 w8 w9"]


def corpus(tmp_path, content, name="corpus.txt", **keys):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Corpus(file=str(tmp_path / name), **{"longer_than": 0} | keys)


@pytest.mark.parametrize(
    ("cut", "bos", "expected"),
    [
        ("unpadded", True, [[0, 1, 2, 3], [0, 7, 8, 9]]),
        ("unpadded", False, [[1, 2, 3, 4], [1, 2, 3, 9]]),
        ("padded", True, [[0, 1, 2, 3], [0, 5, 6, 0], [0, 1, 2, 3], [0, 7, 8, 9]]),
        ("packed", True, [[0, 1, 2, 3], [0, 4, 0, 5], [0, 6, 0, 1], [0, 2, 3, 9], [0, 0, 7, 8]]),
    ],
)
def test_each_cut_gives_the_contexts_worked_out_here(cut, bos, expected, tmp_path):
    texts = corpus(tmp_path, "\n".join(TEXTS))
    assert list(cut_contexts(texts, word_tokenizer(10), cut, 4, bos)) == expected


def test_no_unpadded_context_ends_in_a_special_token(tmp_path):
    texts = corpus(tmp_path, "w1 w2 <|endoftext|> w3\nw1 w2 w3")
    assert list(cut_contexts(texts, word_tokenizer(10), "unpadded", 4, True)) == [[0, 1, 2, 3]]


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
    ],
)
def test_a_corpus_that_cannot_be_read_names_the_place(name, content, cause, tmp_path):
    with pytest.raises(ReplicationError, match=f"{name}.*{cause}"):
        list(read_texts(corpus(tmp_path, content, name)))


def test_a_dataset_is_streamed_from_its_split(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    pd.DataFrame({"body": ["other"]}).to_parquet(tmp_path / "set" / "train.parquet")
    pd.DataFrame({"body": TEXTS}).to_parquet(tmp_path / "set" / "test.parquet")
    source = Corpus(**corpus_from(f"hf:{tmp_path / 'set'}::test"), field="body", longer_than=0)
    assert list(read_texts(source)) == TEXTS
