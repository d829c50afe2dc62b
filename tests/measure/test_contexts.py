from functools import cache

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from replication import ReplicationError, bundled
from replication.make.worlds import word_tokenizer
from replication.measure.inputs import contexts
from replication.measure.inputs.contexts import cut_contexts, take_contexts
from tests.measure.inputs.test_corpus import TEXTS, corpus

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
    ("texts", "keys", "cut", "advice"),
    [
        (numbered_texts(60, 20), {}, "unpadded", "--contexts 60"),
        (numbered_texts(150, 14), {}, "unpadded", "--cut packed or --context-tokens 15"),
        (numbered_texts(150, 14)[:1] * 150, {}, "unpadded", "--cut packed"),
        (numbered_texts(100, 9), {}, "packed", "--contexts 52 or --context-tokens 11"),
        (numbered_texts(50, 40), {}, "padded", "--contexts 50 or --cut packed"),
        (numbered_texts(100, 20), {"longer_than": 200}, "unpadded", "--longer-than 0"),
        (numbered_texts(10, 20), {}, "unpadded", None),
        ([], {}, "packed", None),
    ],
)
def test_a_short_corpus_is_told_just_what_would_work(texts, keys, cut, advice, tmp_path):
    def take(contexts=100, cut=cut, context_tokens=20, **changed):
        source = corpus(tmp_path, "\n".join(texts), **keys | changed)
        return take_contexts(source, word_tokenizer(200), cut, context_tokens, True, contexts)

    with pytest.raises(ReplicationError, match="is too short") as refusal:
        take()
    assert str(refusal.value).endswith(f"add text or use {advice}" if advice else "add text")
    for option in advice.split(" or ") if advice else []:
        flag, value = option.split()
        key = flag.removeprefix("--").replace("-", "_")
        taken = take(**{key: value if key == "cut" else int(value)})
        assert len(taken) == (int(value) if key == "contexts" else 100)
