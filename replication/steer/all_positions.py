"""Steering at every position but the first, which is BOS or else the model's attention sink."""

from contextlib import suppress
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from replication.load.hooks import StopForward, hook_input
from replication.load.model import AFTER_FIRST_TOKEN, Model
from replication.load.sites import Site
from replication.progress import say
from replication.steer.choice import LARGE_VECTOR, first_that_agrees


class PlainPasses:
    """Hooked forward passes over some contexts. Slow, and right on any model.

    A *state* is what `logits` needs of one position. Here it is the logits themselves.
    """

    def __init__(self, model: Model, site: Site, contexts: Tensor) -> None:
        self.model, self.site, self.contexts = model, site, contexts
        self.state_width = model.d_vocab

    def states(self, vectors: Tensor) -> Tensor:
        """The steered positions of each context in turn, by vectors, by width."""
        count, length = self.contexts.shape
        each = vectors.repeat_interleave(count, dim=0)
        with self.model.steering(self.site, each, AFTER_FIRST_TOKEN):
            states = self._forward(self.contexts.repeat(len(vectors), 1))
        steered = states.reshape(len(vectors), count, length, -1)[:, :, AFTER_FIRST_TOKEN]
        return steered.permute(1, 2, 0, 3).flatten(0, 1).contiguous()

    def logits(self, states: Tensor, tokens: Tensor | slice) -> Tensor:
        """Of these tokens alone. The result is the caller's to change."""
        return states[..., tokens].clone()

    def _forward(self, tokens: Tensor) -> Tensor:
        return self.model.all_logits(tokens)


class SkippingPasses(PlainPasses):
    """The blocks below the site run once, and logits are made a part of the vocabulary at a time.

    Its state is the input of the unembedding.
    """

    def __init__(self, model: Model, site: Site, contexts: Tensor) -> None:
        super().__init__(model, site, contexts)
        self._skipped = int(site.depth)
        [self._entry] = model.streams(contexts, [Site(max(0, self._skipped - 1), "post")])
        self._head: nn.Linear = model.module.get_output_embeddings()
        self.state_width = self._head.in_features
        trial = torch.linspace(-100, 100, 8, device=model.device).view(1, 1, -1)
        self._is_raw = self._after_head(trial.clone()).equal(trial)

    def states(self, vectors: Tensor) -> Tensor:
        with self.model.skipping(self._skipped, self._entry.repeat(len(vectors), 1, 1)):
            return super().states(vectors)

    def logits(self, states: Tensor, tokens: Tensor | slice) -> Tensor:
        bias = None if self._head.bias is None else self._head.bias[tokens]
        raw = linear(states, self._head.weight[tokens], bias)
        return raw if self._is_raw else self._after_head(raw)

    def _after_head(self, raw: Tensor) -> Tensor:
        """A model may scale or cap what its unembedding gives."""
        with (
            self.model.skipping(len(self.model.blocks), self._entry[:1, :1].clone()),
            patch.object(self._head, "forward", lambda _: raw),
        ):
            return self.model.all_logits(self.contexts[:1, :1])

    def _forward(self, tokens: Tensor) -> Tensor:
        states: list[Tensor] = []

        def keep(stream: Tensor) -> None:
            states.append(stream)
            raise StopForward

        with hook_input(self._head, keep), suppress(StopForward):
            self.model.all_logits(tokens)
        return states[0]


def choose_passes(model: Model, site: Site, contexts: Tensor) -> type[PlainPasses]:
    """The fast way, if it gives the plain way's logits under large vectors on these contexts."""
    size = LARGE_VECTOR * model.streams(contexts, [site])[0][:, 1:].norm(dim=-1).mean()
    waves = torch.arange(2.0 * model.d_model, device=model.device).square().sin().view(2, -1)

    def results(passes: PlainPasses) -> list[Tensor]:
        states = passes.states(size * normalize(waves, dim=1))
        odd_tokens = torch.arange(1, model.d_vocab, 2, device=model.device)
        return [passes.logits(states, slice(None)), passes.logits(states, odd_tokens)]

    fast_ways = {"the faster way": partial(SkippingPasses, model, site, contexts)}
    choice = first_that_agrees(fast_ways, PlainPasses(model, site, contexts), results)
    if choice.reason:
        say(f"Measuring damage by plain forward passes, since {choice.reason}.")
    return type(choice.way)
