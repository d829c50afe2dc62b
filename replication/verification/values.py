"""The columns' definitions, written out again, each with the range that rounding allows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.load.model import AFTER_FIRST_TOKEN
from replication.verification.passes import ReferenceModel

FIRES_ABOVE = 1e-6
TOKENS_AT_A_TIME, ROWS_AT_A_TIME = 384, 256
JITTERS = 4
COSINE_ROUNDING = 1e-5
DAMAGE_ROUNDING, LEAST_DAMAGE_ROUNDING = 2e-3, 2e-5
NORM_CONTEXTS = 64


class Bounded(NamedTuple):
    """Values, with the least and the most that they can be. A value that is unknown is NaN."""

    low: Tensor
    value: Tensor
    high: Tensor

    @classmethod
    def around(cls, value: Tensor, margin: Tensor | float) -> "Bounded":
        return cls(value - margin, value, value + margin)

    def at(self, *index: Any) -> "Bounded":
        return Bounded(*(part[index] for part in self))

    def mean(self) -> "Bounded":
        """Over the first dimension."""
        return Bounded(*(part.double().mean(0) for part in self))


def batches(tokens: Tensor) -> Iterator[Tensor]:
    yield from tokens.split(max(1, TOKENS_AT_A_TIME // tokens.shape[1]))


def steered_streams(passes: ReferenceModel, tokens: Tensor, vectors: Tensor) -> Tensor:
    """The downstream stream at the final token, with a vector for each context."""
    size = max(1, TOKENS_AT_A_TIME // tokens.shape[1])
    parts = zip(tokens.split(size), vectors.split(size), strict=True)
    return torch.cat([passes.streams(part, added[:, None])[1][:, 0] for part, added in parts])


def activations(sae: Any, streams: Tensor, features: Tensor, rounding: float) -> Bounded:
    """By sae_lens's own `encode`: contexts by features, on the CPU.

    The bounds come from encoding again with noise of the size of rounding, in both signs. Under
    TopK or JumpReLU they lie far apart for a feature that rounding can turn on or off.
    """
    generator, parts = torch.Generator().manual_seed(0), []
    for part in streams.split(ROWS_AT_A_TIME):
        size = rounding * part.square().mean(1, keepdim=True).sqrt()
        noises = size * torch.randn(JITTERS, *part.shape, generator=generator).to(part.device)
        shifts = [torch.zeros_like(part), *noises, *-noises]
        found = torch.stack(
            [sae.encode(part + one).to_dense().cpu()[:, features] for one in shifts]
        )
        parts.append(torch.stack([found.amin(0), found[0], found.amax(0)]))
    return Bounded(*torch.cat(parts, dim=1))


def passing(values: Bounded, threshold: float) -> Bounded:
    """1 where a value's size passes the threshold: surely, as found, and possibly."""
    surely = (values.low > threshold) | (values.high < -threshold)
    possibly = (values.high > threshold) | (values.low < -threshold)
    found = (values.value.abs() > threshold).double().where(~values.value.isnan(), torch.nan)
    return Bounded(surely.double(), found, possibly.double())


def frequency(own: Bounded) -> Bounded:
    """The share of contexts in which a feature fires."""
    return passing(own, FIRES_ABOVE).mean()


def collateral(clean: Bounded, steered: Bounded, threshold: float) -> Bounded:
    """The mean, over contexts, of how many features change by more than the threshold."""
    changes = Bounded(
        steered.low - clean.high, steered.value - clean.value, steered.high - clean.low
    )
    return Bounded(*(part.sum(1) for part in passing(changes, threshold))).mean()


def crowding(directions: Tensor, decoder: Tensor, own: Tensor | None, neighbours: int) -> Bounded:
    """The mean of the largest absolute cosines with decoder rows, but for each one's `own` row."""
    units, means = normalize(decoder, dim=1), []
    for rows in torch.arange(len(directions)).split(ROWS_AT_A_TIME):
        cosines = (normalize(directions[rows], dim=1) @ units.T).abs().cpu()
        if own is not None:
            cosines[torch.arange(len(rows)), own[rows]] = 0
        means.append(cosines.topk(min(neighbours, len(decoder) - 1)).values.mean(1))
    return Bounded.around(torch.cat(means).double(), COSINE_ROUNDING)


def null_share(directions: Tensor) -> Bounded:
    """|sum of entries| / (norm x sqrt(width))."""
    sums = normalize(directions.cpu().double(), dim=1).sum(1)
    return Bounded.around(sums.abs() / directions.shape[1] ** 0.5, COSINE_ROUNDING)


def stream_norm(passes: ReferenceModel, openings: Tensor, ignores_mean: bool) -> float:
    """The mean norm of what the model sees, past the first token of evenly spaced contexts."""
    spaced = openings[:: max(1, len(openings) // NORM_CONTEXTS)][:NORM_CONTEXTS]
    streams = torch.cat(
        [passes.streams(part, at=AFTER_FIRST_TOKEN, sites=1)[0] for part in batches(spaced)]
    )
    return float((streams - ignores_mean * streams.mean(-1, keepdim=True)).norm(dim=-1).mean())


def damage(passes: ReferenceModel, tokens: Tensor, vectors: Tensor) -> Bounded:
    """KL(clean, steered), with each vector added at every position but the first."""
    totals = torch.zeros(len(vectors), dtype=torch.float64)
    for part in batches(tokens):
        clean = passes.log_probabilities(part, 0 * vectors[0], AFTER_FIRST_TOKEN)
        for row, vector in enumerate(vectors):
            steered = passes.log_probabilities(part, vector, AFTER_FIRST_TOKEN)
            totals[row] += (clean.exp() * (clean - steered)).sum(-1).mean(1).sum().item()
    means = totals / len(tokens)
    return Bounded.around(means, DAMAGE_ROUNDING * means.abs() + LEAST_DAMAGE_ROUNDING)
