"""Steering at every position but the first, which is BOS or else the model's attention sink."""

from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from replication.device.kernels import Kernels
from replication.errors import cause
from replication.load.hooks import Hook, StopForward, hook_input
from replication.load.model import Model, Slot
from replication.load.sites import Site
from replication.progress import say
from replication.steer.choice import LARGE_VECTOR, TOLERANCE, largest_error


def adding(vectors: Tensor) -> Hook:
    """A hook that adds to each context its own row of `vectors`, from its second position on.

    A stream of one position is a step of generation, and so a later one.
    """

    def add(stream: Tensor) -> Tensor:
        steered = stream.reshape(len(vectors), -1, vectors.shape[1]).clone()
        steered[:, int(steered.shape[1] > 1) :] += vectors[:, None]
        return steered.view_as(stream)

    return add


class PlainEverywhere:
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
        with self.model.hooked([(self.site, adding(each))]):
            found = self._forward(self.contexts.repeat(len(vectors), 1))
        steered = found.reshape(len(vectors), count, length, -1)[:, :, 1:]
        return steered.permute(1, 2, 0, 3).flatten(0, 1).contiguous()

    def logits(self, states: Tensor, tokens: Tensor | slice) -> Tensor:
        """Of these tokens alone. The result is the caller's to change."""
        return states[..., tokens].clone()

    def _forward(self, tokens: Tensor) -> Tensor:
        return self.model.all_logits(tokens)


class ResumedEverywhere(PlainEverywhere):
    """The blocks below the site run once, and logits are made a part of the vocabulary at a time.

    Its state is the input of the unembedding.
    """

    def __init__(self, model: Model, site: Site, contexts: Tensor) -> None:
        below = int(site.depth)
        last_skipped = Site(below - 1, "post") if below else site
        self._clean = model.streams(contexts, [last_skipped])[0]
        self._repeated = Slot(self._clean)
        super().__init__(model.skipping(below, self._repeated), site, contexts)
        Kernels.of(model.device).fuse_gelus(self.model.module)
        self._head: nn.Linear = self.model.module.get_output_embeddings()
        self.state_width = self._head.in_features

        # A model may scale or cap what its unembedding gives. This one does that alone.
        self._after_head = model.skipping(len(model.blocks), Slot(self._clean[:1, :1]))
        trial = torch.linspace(-100, 100, 8, device=model.device).view(1, 1, -1)
        self._is_raw = self._finished(trial.clone()).equal(trial)

    def logits(self, states: Tensor, tokens: Tensor | slice) -> Tensor:
        bias = None if self._head.bias is None else self._head.bias[tokens]
        raw = linear(states, self._head.weight[tokens], bias)
        return raw if self._is_raw else self._finished(raw)

    def _finished(self, raw: Tensor) -> Tensor:
        self._after_head.module.get_output_embeddings().forward = lambda _: raw
        return self._after_head.all_logits(self.contexts[:1, :1])

    def _forward(self, tokens: Tensor) -> Tensor:
        self._repeated.stream = self._clean.repeat(len(tokens) // len(self._clean), 1, 1)
        found: list[Tensor] = []

        def keep(states: Tensor) -> None:
            found.append(states)
            raise StopForward

        with hook_input(self._head, keep), suppress(StopForward):
            self.model.all_logits(tokens)
        return found[0]


def choose_everywhere(model: Model, site: Site, contexts: Tensor) -> type[PlainEverywhere]:
    """The fast way, if it gives the plain way's logits under large vectors on these contexts."""
    sizes = LARGE_VECTOR * model.streams(contexts, [site])[0][:, 1:].norm(dim=-1).mean()
    waves = torch.arange(2.0 * model.d_model, device=model.device).square().sin().view(2, -1)
    vectors = sizes * normalize(waves, dim=1)
    expected = PlainEverywhere(model, site, contexts).states(vectors)
    try:
        fast = ResumedEverywhere(model, site, contexts)
        states, odd = fast.states(vectors), torch.arange(1, expected.shape[-1], 2).to(model.device)
        found = [fast.logits(states, slice(None)), fast.logits(states, odd)]
        if (error := largest_error(found, [expected, expected[..., odd]])) <= TOLERANCE:
            return ResumedEverywhere
        reason = f"misses a plain forward pass by {error:.2g} of its norm"
    except torch.OutOfMemoryError:
        raise
    except Exception as problem:  # An architecture's own code may raise anything.
        reason = f"raises {type(problem).__name__}: {cause(problem)}"
    say(f"Measuring damage by plain forward passes, since on this model the faster way {reason}.")
    return PlainEverywhere
