"""The three ways to cut texts into contexts of one length."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch

from replication.errors import ReplicationError
from replication.measure.inputs.corpus import read_texts
from replication.study.corpus import Corpus
from replication.study.schema import Cut

TEXTS_PER_CALL = 256
FEWEST_USEFUL = 48


def cut_contexts(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool
) -> Iterator[list[int]]:
    """Every context that a corpus gives, in order."""
    opening = [_special_token(tokenizer, "bos")] if bos else []
    width = length - len(opening)
    texts = _tokenized(read_texts(corpus), tokenizer)
    if cut == "unpadded":
        bodies = _unpadded(texts, width, set(tokenizer.all_special_ids))
    elif cut == "padded":
        padding = [_special_token(tokenizer, "eos")] * width
        bodies = ((text + padding)[:width] for text in texts)
    else:
        bodies = _packed(texts, width, _special_token(tokenizer, "eos"))
    return (opening + body for body in bodies)


def take_contexts(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool, count: int, fresh: int = 0
) -> torch.Tensor:
    """The first `count` contexts, followed by `fresh` more for screening."""
    contexts = list(islice(cut_contexts(corpus, tokenizer, cut, length, bos), count + fresh))
    if len(contexts) < count + fresh:
        more = f" and {fresh} more for screening" if fresh else ""
        most = len(contexts) - fresh
        advice = f" or use --contexts {most}" if most >= FEWEST_USEFUL else ""
        rule = f"texts of over {corpus.longer_than} characters"
        if cut == "unpadded":
            rule = f"distinct {rule} and at least {length - bos} tokens"
        raise ReplicationError(
            f"corpus {corpus.name} is too short: its {rule} give {len(contexts)} {cut} contexts "
            f"and the run needs {count}{more}; add text{advice}"
        )
    return torch.tensor(contexts)


def _special_token(tokenizer: Any, kind: str) -> int:
    # Tokenizers with no BOS token open a text with end-of-text, as in TransformerLens.
    for token in (getattr(tokenizer, f"{kind}_token_id"), tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise ReplicationError(f"the model's tokenizer has no {kind.upper()} token")


def _tokenized(texts: Iterator[str], tokenizer: Any) -> Iterator[list[int]]:
    while batch := list(islice(texts, TEXTS_PER_CALL)):
        # A text that spells out a special token is still text.
        encoded = tokenizer(
            batch, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        yield from encoded["input_ids"]


def _unpadded(texts: Iterable[list[int]], width: int, special: set[int]) -> Iterator[list[int]]:
    seen: set[tuple[int, ...]] = set()
    for text in texts:
        body = text[:width]
        if len(body) == width and body[-1] not in special and tuple(body) not in seen:
            seen.add(tuple(body))
            yield body


def _packed(texts: Iterable[list[int]], width: int, end_of_text: int) -> Iterator[list[int]]:
    stream = (token for text in texts for token in (*text, end_of_text))
    while len(body := list(islice(stream, width))) == width:
        yield body
