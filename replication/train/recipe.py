"""The options of `replication train`."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from replication.documents import Count, Document, Flag, Index, Positive, Text, read_yaml, validate
from replication.errors import ReplicationError
from replication.study.corpus import CORPUS_HELP, Corpus
from replication.study.resolve import CORPUS_OPTIONS, anchored

# The other keys decide the pass over the corpus, which the pairs of a grid share.
GRID_KEYS = ("architecture", "width", "l0", "steps", "batch", "learning_rate", "seed")


class Recipe(Document):
    """All that decides the weights of a trained pair."""

    corpus: Annotated[Corpus, Flag("FILE", CORPUS_HELP)]
    model: Annotated[Text, Flag("NAME|DIR")] = "openai-community/gpt2"
    """A Hugging Face model."""
    steered_hook: Annotated[Text, Flag("HOOK")] = "blocks.8.hook_resid_pre"
    """The first site."""
    downstream_hook: Annotated[Text, Flag("HOOK")] = "blocks.10.hook_resid_pre"
    """The second site."""
    architecture: Annotated[Literal["relu", "topk"], Flag("relu|topk")] = "relu"
    """ReLU with an L1 penalty, or TopK."""
    width: Annotated[Count, Flag("N")] = 3072
    """Features in each SAE."""
    l0: Annotated[Count, Flag("N")] = 64
    """How many should fire on a token."""
    tokens: Annotated[Count, Flag("N")] = 650_000
    """The most tokens to read from the corpus."""
    context_tokens: Annotated[int, Field(ge=2)] = 48
    steps: Annotated[int, Field(ge=10), Flag("N")] = 4000
    """Training steps, of 1,024 tokens each."""
    batch: Count = 1024
    learning_rate: Annotated[Positive, Field(le=1e30), Flag("X")] = 2e-3
    """Adam's peak learning rate."""
    seed: Annotated[Index, Field(lt=2**63), Flag("N")] = 0
    """Seeds the weights and the batches."""

    @model_validator(mode="before")
    @classmethod
    def _with_whole_corpus(cls, data: object) -> object:
        """Make paths absolute, and put the corpus's own options into it."""
        if not isinstance(data, dict):
            return data
        keys = anchored(data, Path())
        for key in CORPUS_OPTIONS:
            if key in keys and isinstance(keys.get("corpus"), dict):
                keys["corpus"] = keys["corpus"] | {key: keys.pop(key)}
        return keys

    @model_validator(mode="after")
    def _is_sparse(self) -> Self:
        if self.l0 >= self.width:
            raise ValueError("l0 must be below width")
        return self


def load_grid(path: Path, base: Recipe) -> dict[str, Recipe]:
    """By name, the recipe of each pair in a grid file, which lists what it changes in `base`."""
    recipes = {}
    for key, changes in read_yaml(path).items():
        name, origin = str(key), f"{path}: {key}"
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ReplicationError(f"{origin}: a folder's name takes letters, digits, '.' and '-'")
        if not isinstance(changes, dict | None):
            raise ReplicationError(f"{origin}: expected a name, then keys such as {{seed: 1}}")
        if others := [one for one in changes or {} if one not in GRID_KEYS]:
            raise ReplicationError(
                f"{origin}: a grid cannot change '{others[0]}', only {', '.join(GRID_KEYS)}"
            )
        recipes[name] = validate(Recipe, dict(base) | (changes or {}), origin)
    if not recipes:
        raise ReplicationError(f"{path}: the grid names no pair")
    return recipes
