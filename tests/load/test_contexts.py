from functools import cache

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from replication import ReplicationError, bundled
from replication.load import contexts
from replication.load.contexts import cut_contexts, take_contexts
from replication.study.resolve import resolve_study
from replication.train.worlds import word_tokenizer
from tests.load.test_corpus import TEXTS, corpus

PROSE = (bundled.FIXTURES / "gpt2-mini" / "sampled-from-gpt2.txt").read_text("utf-8")[:40_000]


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


@cache
def subword_tokenizer(kind):
    """Byte-level BPE as in GPT-2, or BPE that takes a whole text as one word, as in Llama 2."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(use_regex=kind == "words")
    trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=["<end>"], show_progress=False)
    inner.train_from_iterator(PROSE.splitlines(), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")


@pytest.mark.parametrize("kind", ["words", "whole"])
def test_long_texts_give_the_tokens_that_they_give_when_tokenized_whole(kind, tmp_path):
    tokenizer, prose = subword_tokenizer(kind), " ".join(PROSE.split())
    texts = [prose, "short", prose[7:4105].strip(), "a" + " " * 5000 + prose[:900].strip()]
    whole = [tokenizer(text)["input_ids"] for text in texts]
    source = corpus(tmp_path, "\n".join(texts))
    packed = [token for [token] in cut_contexts(source, tokenizer, "packed", 1, False)]
    assert packed == [token for tokens in whole for token in [*tokens, 0]]
    unpadded = list(cut_contexts(source, tokenizer, "unpadded", 700, False))
    assert unpadded == [tokens[:700] for tokens in whole if len(tokens) >= 700]


@pytest.mark.parametrize("cut", ["unpadded", "padded", "packed"])
def test_a_long_line_is_tokenized_only_as_far_as_the_cut_reads(cut, tmp_path, monkeypatch):
    encode, sizes = contexts._encode, []

    def counted(texts, tokenizer):
        sizes.extend(map(len, texts))
        return encode(texts, tokenizer)

    monkeypatch.setattr(contexts, "_encode", counted)
    source = corpus(tmp_path, "w1 w2 w3 " * 100_000)
    assert take_contexts(source, word_tokenizer(10), cut, 4, True, 1).tolist() == [[0, 1, 2, 3]]
    assert sum(sizes) < 4000


def numbered_texts(count, words):
    return [" ".join([f"w{number + 1}"] * words) for number in range(count)]


@pytest.mark.parametrize(
    ("texts", "keys", "cut", "cause"),
    [
        (numbered_texts(60, 20), {}, "unpadded", "distinct texts with at least 19 tokens give 60"),
        (numbered_texts(1, 20) * 150, {}, "unpadded", "distinct texts .* give 1 unpadded"),
        (numbered_texts(100, 9), {}, "packed", "its texts give 52 packed"),
        (numbered_texts(100, 20), {"longer_than": 200}, "padded", "over 200 characters give 0"),
    ],
)
def test_a_short_corpus_is_refused_with_what_it_gives(texts, keys, cut, cause, tmp_path):
    source = corpus(tmp_path, "\n".join(texts), **keys)
    with pytest.raises(ReplicationError, match=f"is too short: .*{cause} .* needs 100"):
        take_contexts(source, word_tokenizer(200), cut, 20, True, 100)


def from_python(texts, **options):
    return resolve_study(corpus=texts, **options).study.corpus


@pytest.mark.parametrize("kind", [torch.tensor, np.array, list])
@pytest.mark.parametrize(
    ("cut", "bos", "expected"),
    [
        ("unpadded", True, [[0, 1, 2, 3], [0, 4, 5, 6], [0, 7, 8, 1]]),
        ("unpadded", False, [[0, 1, 2, 3], [4, 5, 6, 7], [0, 7, 8, 1]]),
        ("padded", True, [[0, 1, 2, 3], [0, 4, 5, 6], [0, 7, 8, 1], [0, 2, 0, 0]]),
    ],
)
def test_rows_of_tokens_lose_their_padding_and_get_no_second_bos(kind, cut, bos, expected):
    tokenizer = word_tokenizer(10)
    tokenizer.pad_token = "w9"
    rows = kind([[0, 1, 2, 3, 4], [4, 5, 6, 7, 8], [9, 0, 7, 8, 1], [0, 2, 9, 9, 9]])
    assert list(cut_contexts(from_python(rows), tokenizer, cut, 4, bos)) == expected


def test_a_runs_own_tokens_give_its_table_again(tiny_study, measure):
    expected = measure(tiny_study)
    tokens = torch.from_numpy(np.load(expected.attrs["folder"] / "selection.npz")["tokens"])
    assert measure(tiny_study, corpus=tokens).equals(expected)
    with pytest.raises(ReplicationError, match="has 200 tokens, and the corpus gives token 398"):
        measure(tiny_study, corpus=2 * tokens)


@pytest.mark.parametrize("repeats", [1, 1000])
def test_markers_stay_whole_only_where_the_tokenizer_has_a_chat_template(repeats):
    inner = subword_tokenizer("words").backend_tokenizer
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    tokenizer.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": ["<turn>"]})
    chat = from_python(["<s><turn>user" + " the end<turn>" * repeats])
    [as_text] = cut_contexts(chat, tokenizer, "unpadded", 6, True)
    assert not set(as_text[1:]) & set(tokenizer.all_special_ids)

    tokenizer.chat_template = "<s>{% for m in messages %}<turn>{{ m.content }}{% endfor %}"
    expected = tokenizer(chat.records[0])["input_ids"][:4]
    assert tokenizer.convert_ids_to_tokens(expected[:2]) == ["<s>", "<turn>"]
    for bos in (True, False):
        assert list(cut_contexts(chat, tokenizer, "padded", 4, bos)) == [expected]
