"""The three ways to cut texts into contexts of one length."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import torch

from replication.errors import ReplicationError
from replication.measure.inputs.corpus import read_texts
from replication.study.corpus import Corpus
from replication.study.schema import Cut

TEXTS_PER_CALL = 256
# A text of more characters than this is tokenized only as far as it is read.
LONG_TEXT = 4096
# A corpus that is too short is never told to use less than these.
FEWEST_CONTEXTS, FEWEST_CONTEXT_TOKENS = 48, 8


def cut_contexts(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool
) -> Iterator[list[int]]:
    """Every context that a corpus gives, in order."""
    opening = [_special_token(tokenizer, "bos")] if bos else []
    width = length - len(opening)
    texts = _tokenized(corpus, tokenizer)
    if cut == "unpadded":
        bodies = _unpadded(texts, width, set(tokenizer.all_special_ids))
    elif cut == "padded":
        padding = repeat(_special_token(tokenizer, "eos"))
        bodies = (list(islice(chain(text, padding), width)) for text in texts)
    else:
        bodies = _packed(texts, width, _special_token(tokenizer, "eos"))
    return (opening + body for body in bodies)


def take_contexts(
    corpus: Corpus,
    tokenizer: Any,
    cut: Cut,
    length: int,
    bos: bool,
    count: int,
    fresh: int = 0,
    cut_is_fixed: bool = False,
) -> torch.Tensor:
    """The first `count` contexts, followed by `fresh` more for screening."""
    needed = count + fresh
    contexts = list(islice(cut_contexts(corpus, tokenizer, cut, length, bos), needed))
    if len(contexts) == needed:
        return torch.tensor(contexts)

    options = _options_that_would_do(corpus, tokenizer, cut, length, bos, needed)
    if cut_is_fixed and "--cut packed" in options:
        options.remove("--cut packed")
    if len(contexts) - fresh >= FEWEST_CONTEXTS:
        options.insert(0, f"--contexts {len(contexts) - fresh}")
    texts = f"texts of over {corpus.longer_than} characters" if corpus.longer_than else "texts"
    if cut == "unpadded":
        texts = f"distinct {texts} with at least {length - bos} tokens"
    more = f" and {fresh} more for screening" if fresh else ""
    advice = f" or use {' or '.join(options)}" if options else ""
    raise ReplicationError(
        f"corpus {corpus.name} is too short: its {texts} give {len(contexts)} {cut} contexts "
        f"and the run needs {count}{more}; add text{advice}"
    )


def take_fresh_contexts(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool, count: int
) -> torch.Tensor:
    """The first `count` contexts of a split that is kept for screening."""
    contexts = list(islice(cut_contexts(corpus, tokenizer, cut, length, bos), count))
    if len(contexts) < count:
        raise ReplicationError(
            f"corpus.fresh: split '{corpus.split}' of {corpus.name} gives {len(contexts)} {cut} "
            f"contexts and screening needs {count}; lower fresh_contexts or screening.drawn_from"
        )
    return torch.tensor(contexts)


def _options_that_would_do(
    corpus: Corpus, tokenizer: Any, cut: Cut, length: int, bos: bool, needed: int
) -> list[str]:
    """Options that would each, alone, give the contexts that are needed."""
    options = []
    if cut != "packed" and tokenizer.eos_token_id is not None:
        packed = cut_contexts(corpus, tokenizer, "packed", length, bos)
        if _has(packed, needed):
            options.append("--cut packed")
    shorter = _widest(corpus, tokenizer, cut, length - bos, needed) + bos
    if shorter >= FEWEST_CONTEXT_TOKENS:
        options.append(f"--context-tokens {shorter}")
    if corpus.longer_than:
        unfiltered = corpus.model_copy(update={"longer_than": 0})
        if _has(cut_contexts(unfiltered, tokenizer, cut, length, bos), needed):
            options.append("--longer-than 0")
    return options


def _widest(corpus: Corpus, tokenizer: Any, cut: Cut, too_wide: int, needed: int) -> int:
    """The most tokens of text that each of the needed contexts can have; 0 if no number does."""
    texts = _tokenized(corpus, tokenizer)
    if cut == "packed":
        return sum(len(list(text)) + 1 for text in texts) // needed
    if cut == "unpadded":
        # Texts that open alike at one width do so at every smaller one.
        openings = {tuple(islice(text, too_wide)) for text in texts}
        lengths = sorted(map(len, openings), reverse=True)
        special = set(tokenizer.all_special_ids)
        for width in range(lengths[needed - 1] if len(lengths) >= needed else 0, 0, -1):
            if _has(_unpadded(openings, width, special), needed):
                return width
    return 0


def _has(contexts: Iterator[list[int]], count: int) -> bool:
    return next(islice(contexts, count - 1, None), None) is not None


def _special_token(tokenizer: Any, kind: str) -> int:
    # Tokenizers with no BOS token open a text with end-of-text, as in TransformerLens.
    for token in (getattr(tokenizer, f"{kind}_token_id"), tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise ReplicationError(f"the model's tokenizer has no {kind.upper()} token")


def _encode(texts: list[str], tokenizer: Any) -> list[list[int]]:
    if not texts:
        return []
    # A text that spells out a special token is still text.
    encoded = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)
    return list(encoded["input_ids"])


def _tokenized(corpus: Corpus, tokenizer: Any) -> Iterator[Iterable[int]]:
    texts = read_texts(corpus)
    while batch := list(islice(texts, TEXTS_PER_CALL)):
        short = iter(_encode([text for text in batch if len(text) <= LONG_TEXT], tokenizer))
        for text in batch:
            yield next(short) if len(text) <= LONG_TEXT else _tokens_on_demand(text, tokenizer)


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
