"""The three ways to cut texts into contexts of one length."""

from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, groupby, islice, repeat
from typing import Any

import torch

from replication.errors import ReplicationError
from replication.load.texts import Text, read_texts
from replication.study.corpus import Corpus
from replication.study.schema import Cut

TEXTS_PER_CALL = 256
# A text of more characters than this is tokenized only as far as it is read.
LONG_TEXT = 4096


def cut_contexts(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool
) -> Iterator[list[int]]:
    """Every context that a corpus gives, in order."""
    opening = [_special_token(tokenizer, "bos")] if bos else []
    width = length - len(opening)
    texts = _tokenized(corpus, tokenizer, [] if cut == "packed" else opening)
    if cut == "unpadded":
        bodies = _unpadded(texts, width, set(tokenizer.all_special_ids))
    elif cut == "padded":
        padding = repeat(_special_token(tokenizer, "eos"))
        bodies = (list(islice(chain(text, padding), width)) for text in texts)
    else:
        bodies = _packed(texts, width, _special_token(tokenizer, "eos"))
    return (opening + body for body in bodies)


def take_contexts(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool, count: int, fewest: int = 0
) -> torch.Tensor:
    """The first `count` contexts or, from a shorter corpus, at least the `fewest`."""
    contexts = list(islice(cut_contexts(corpus, tokenizer, cut, length, bos), count))
    if len(contexts) >= (needed := fewest or count):
        return torch.tensor(contexts)
    texts = f"texts of over {corpus.longer_than} characters" if corpus.longer_than else "texts"
    if cut == "unpadded":
        texts = f"distinct {texts} with at least {length - bos} tokens"
    raise ReplicationError(
        f"corpus {corpus.name} is too short: its {texts} give {len(contexts)} {cut} contexts "
        f"and the run needs {needed}; add text, or change --contexts, --context-tokens or --cut"
    )


def _special_token(tokenizer: Any, kind: str) -> int:
    # Tokenizers with no BOS token open a text with end-of-text, as in TransformerLens.
    for token in (getattr(tokenizer, f"{kind}_token_id"), tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise ReplicationError(f"the model's tokenizer has no {kind.upper()} token")


def _encode(texts: list[str], tokenizer: Any) -> list[list[int]]:
    # A text that spells out a special token is still text, unless it may be a chat's marker.
    split = not tokenizer.chat_template
    encoded = tokenizer(texts, add_special_tokens=False, split_special_tokens=split, verbose=False)
    return list(encoded["input_ids"])


def _tokenized(corpus: Corpus, tokenizer: Any, opening: list[int]) -> Iterator[Iterable[int]]:
    """Each text's tokens. Token ids and chats may hold the `opening` already, and lose it here."""
    held = opening if tokenizer.chat_template else []
    for is_short, group in groupby(read_texts(corpus), _is_short_string):
        if is_short:
            while batch := list(map(str, islice(group, TEXTS_PER_CALL))):
                yield from (_without(held, tokens) for tokens in _encode(batch, tokenizer))
            continue
        for text in group:
            if isinstance(text, str):
                yield _without(held, _tokens_on_demand(text, tokenizer))
            else:
                yield _without(opening, _without_padding(text, tokenizer.pad_token_id))


def _is_short_string(text: Text) -> bool:
    return isinstance(text, str) and len(text) <= LONG_TEXT


def _without(opening: list[int], tokens: Iterable[int]) -> Iterator[int]:
    return dropwhile(lambda token: token in opening, tokens)


def _without_padding(tokens: tuple[int, ...], padding: int | None) -> tuple[int, ...]:
    places = [place for place, token in enumerate(tokens) if token != padding]
    return tokens[places[0] : places[-1] + 1] if places else ()


def _tokens_on_demand(text: str, tokenizer: Any) -> Iterator[int]:
    """A long text's tokens, from ever longer openings of it.

    Cutting a text changes the tokens near the cut, so a token is given only once it has stayed
    the same in an opening that is twice as long.
    """
    size, given = LONG_TEXT // 4, 0
    [shorter] = _encode([text[:size]], tokenizer)
    while (size := 2 * size + 1) < len(text):
        [longer] = _encode([text[:size]], tokenizer)
        for before, token in zip(shorter[given:], longer[given:], strict=False):
            if before != token:
                break
            given += 1
            yield token
        shorter = longer
    yield from _encode([text], tokenizer)[0][given:]


def _unpadded(texts: Iterable[Iterable[int]], width: int, special: set[int]) -> Iterator[list[int]]:
    seen: set[tuple[int, ...]] = set()
    for text in texts:
        body = list(islice(text, width))
        if len(body) == width and body[-1] not in special and tuple(body) not in seen:
            seen.add(tuple(body))
            yield body


def _packed(texts: Iterable[Iterable[int]], width: int, end_of_text: int) -> Iterator[list[int]]:
    stream = (token for text in texts for token in chain(text, [end_of_text]))
    while len(body := list(islice(stream, width))) == width:
        yield body
