"""What steering at every position needs: its contexts, and the vector that a dose stands for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.device.budget import Budget
from replication.errors import ReplicationError
from replication.load.model import Model, centre
from replication.load.sites import Site
from replication.load.unembedding import Unembedding
from replication.load.vectors import visible_units
from replication.steer.all_positions import PlainPasses, choose_passes
from replication.steer.selection import DAMAGE_DRAWS
from replication.study.schema import Study

PROMOTED_TOKENS = 20
# A few tokens have ten times the usual norm, so on Pythia 12 contexts miss its mean by 7%.
NORM_CONTEXTS = 64
COMPARED_TOKENS = 8


@dataclass(frozen=True)
class DamageEvaluator:
    """A model, the site at which it is steered, and the text that it may read."""

    model: Model
    tokenizer: Any
    site: Site
    tokens: Tensor
    study: Study
    skipped: int = 0
    """How many of the shuffled contexts are passed over."""

    @cached_property
    def budget(self) -> Budget:
        return Budget.of(self.model.device, self.model.d_model)

    @cached_property
    def shuffled(self) -> Tensor:
        """The distinct openings of the contexts that hold no padding, in a seeded order."""
        generator = np.random.default_rng([self.study.seed, 0, DAMAGE_DRAWS])
        openings = self._openings[generator.permutation(len(self._openings))]
        return openings[np.sort(np.unique(openings.numpy(), axis=0, return_index=True)[1])]

    @cached_property
    def _openings(self) -> Tensor:
        openings = self.tokens[:, : self.study.damage_tokens]
        if self.study.cut == "padded":
            return openings[openings[:, -1] != self.tokenizer.eos_token_id]
        return openings

    @cached_property
    def contexts(self) -> Tensor:
        return self.shuffled[self.skipped :][: self.study.damage_contexts].to(self.model.device)

    def check(self, spare_contexts: int = 0) -> None:
        """Refuse, before any long work, a text or a model on which damage is not defined."""
        if len(self.shuffled) < (needed := self.study.damage_contexts + spare_contexts):
            raise ReplicationError(
                f"corpus {self.study.corpus.name}: damage needs {needed} contexts whose first "
                f"{self._openings.shape[1]} tokens differ and hold no padding, and it has "
                f"{len(self.shuffled)}; use --cut packed, or change damage_tokens in a study file"
            )
        _ = self.unembed

    @cached_property
    def stream_norm(self) -> float:
        """The mean at the steered positions, of what the model can see. No seed changes it."""
        step, norms = max(1, len(self._openings) // NORM_CONTEXTS), []
        spaced = self._openings[::step][:NORM_CONTEXTS]
        for part in spaced.split(max(1, self.budget.tokens // spaced.shape[1])):
            stream = self.model.streams(part, [self.site])[0][:, 1:]
            norms.append((centre(stream) if self.model.can_centre else stream).norm(dim=-1))
        return torch.cat(norms).mean().item()

    @cached_property
    def backend(self) -> type[PlainPasses]:
        return choose_passes(self.model, self.site, self.contexts[:2, :COMPARED_TOKENS])

    @cached_property
    def unembed(self) -> Unembedding:
        return Unembedding(self.model, processed=True)

    def vectors(self, directions: Tensor, dose: float) -> Tensor:
        return dose * self.stream_norm * visible_units(directions, self.model)

    def promoted(self, directions: Tensor, count: int = PROMOTED_TOKENS) -> Tensor:
        """The tokens whose logits each direction raises most directly, the most raised first."""
        count = min(count, self.model.d_vocab)
        units = visible_units(directions, self.model)
        parts = self.budget.slices(len(units), self.model.d_vocab)
        return torch.cat([self.unembed(units[rows]).topk(count).indices for rows in parts])

    def texts(self, tokens: Tensor) -> NDArray[np.str_]:
        texts = self.tokenizer.batch_decode(tokens.reshape(-1, 1).tolist())
        return np.array(texts).reshape(tokens.shape)
