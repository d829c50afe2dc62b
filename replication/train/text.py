"""Sample the text of `gpt2-mini` from GPT-2: `python -m replication.train.text STUDY TRAINING`."""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from replication.device.settings import float32_on

MODEL = "openai-community/gpt2"
TOP_K = 200
SAMPLED_TOKENS = 56
CONTEXT_TOKENS = 47
BATCH = 128
FULL_TEXTS, SHORT_TEXTS, SCREENING_TEXTS, TRAINING_TEXTS = 2048, 48, 512, 14_000
STUDY_SEED, TRAINING_SEED, SCREENING_SEED = 0, 1, 2
OPENING_TOKENS = 16


@torch.no_grad()
def sample_texts(model: Any, tokenizer: Any, seed: int) -> Iterator[str]:
    """Endless one-line texts, each begun from the end-of-text token alone."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        tokens, cache = torch.full((BATCH, 1), tokenizer.eos_token_id), None
        for _ in range(SAMPLED_TOKENS):
            output = model(tokens[:, -1:], past_key_values=cache, use_cache=True)
            logits, cache = output.logits[:, -1], output.past_key_values
            logits[:, tokenizer.eos_token_id] = -torch.inf
            top = logits.topk(TOP_K)
            drawn = torch.multinomial(top.values.softmax(-1), 1, generator=generator)
            tokens = torch.cat([tokens, top.indices.gather(1, drawn)], dim=1)
        yield from (" ".join(text.split()) for text in tokenizer.batch_decode(tokens[:, 1:]))


def full_texts(model: Any, tokenizer: Any, seed: int, seen: set[tuple[int, ...]]) -> Iterator[str]:
    """Texts that fill a context, and whose opening is not in `seen`, to which it is added."""
    for text in sample_texts(model, tokenizer, seed):
        tokens = tokenizer.encode(text)
        opening = tuple(tokens[:OPENING_TOKENS])
        if len(text) > 200 and len(tokens) >= CONTEXT_TOKENS and opening not in seen:
            seen.add(opening)
            yield text


def screening_texts(model: Any, tokenizer: Any, study: list[str]) -> list[str]:
    """The texts that follow the study's own. Only screening reads so far."""
    seen = {tuple(tokenizer.encode(text)[:OPENING_TOKENS]) for text in study}
    return list(islice(full_texts(model, tokenizer, SCREENING_SEED, seen), SCREENING_TEXTS))


def main(study_file: Path, training_file: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    seen: set[tuple[int, ...]] = set()
    with float32_on("cpu"):
        source = full_texts(model, tokenizer, STUDY_SEED, seen)
        study = list(islice(source, FULL_TEXTS))
        cut = (tokenizer.decode(tokenizer.encode(text)[: CONTEXT_TOKENS - 4]) for text in source)
        short = islice((text.strip() for text in cut if len(text.strip()) > 200), SHORT_TEXTS)
        for number, text in enumerate(short, start=1):
            study.insert(number * (FULL_TEXTS // (SHORT_TEXTS + 1)), text)
        study += screening_texts(model, tokenizer, study)
        study_file.write_text("\n".join(study) + "\n", encoding="utf-8")
        training = islice(full_texts(model, tokenizer, TRAINING_SEED, seen), TRAINING_TEXTS)
        training_file.write_text("\n".join(training) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
