"""Every feature on each of its contexts, packed into full batches for a backend.

A *pair* is one feature on one context. Pairs are numbered by their place in an array of contexts
that has a row for each feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from replication.device.budget import Budget
from replication.steer.backend import Backend
from replication.steer.selection import Ids

# Attention among the vectors of a row is masked out, but it is still paid for.
MOST_VECTORS_IN_A_ROW = 48


@dataclass(frozen=True)
class Interventions:
    """What is added where: a direction for each feature, times a coefficient in each context."""

    directions: Tensor
    contexts: Ids
    """Features by their contexts."""
    coefficients: Tensor
    """In the shape of `contexts`."""

    def of(self, features: slice) -> "Interventions":
        return Interventions(*(part[features] for part in vars(self).values()))


@dataclass(frozen=True)
class SteeredPairs:
    """One batch, with a row for each pair. Pairs of one context stand together."""

    pairs: Tensor
    features: Tensor
    """The row of each pair's feature, among the interventions."""
    contexts: Tensor
    """The row of each pair's context, among the records."""
    coefficients: Tensor
    vectors: Tensor
    values: Tensor
    """The downstream stream, or the end state."""

    @property
    def means(self) -> Tensor:
        """Of each pair's vector, as a column."""
        return self.vectors.mean(1, keepdim=True)

    def of(self, rows: slice | list[int]) -> "SteeredPairs":
        return SteeredPairs(*(part[rows] for part in vars(self).values()))


def steer_pairs(
    backend: Backend, budget: Budget, records: Tensor, added: Interventions, to_end: bool
) -> Iterator[SteeredPairs]:
    """Steer the pairs whose contexts are among the records. Nothing is copied to the host."""
    context_of_pair = added.contexts.ravel()
    pairs = np.flatnonzero((context_of_pair >= 0) & (context_of_pair < len(records)))
    if not len(pairs):
        return
    grids = list(pack(pairs, context_of_pair, backend, budget))
    parts = []
    for grid in grids:
        parts += [context_of_pair[grid[:, 0]], grid.clip(0).ravel(), np.flatnonzero(grid >= 0)]
    # One upload for all batches, since each upload waits for the device.
    uploaded = torch.from_numpy(np.concatenate(parts)).to(records.device)
    on_device = uploaded.split([len(part) for part in parts])

    for number, grid in enumerate(grids):
        row_contexts, grid_pairs, places = on_device[3 * number : 3 * number + 3]
        features = grid_pairs // added.contexts.shape[1]
        coefficients = added.coefficients.take(grid_pairs)[:, None]
        vectors = added.directions.index_select(0, features).mul_(coefficients)
        values = backend.steer(records, row_contexts, vectors.unflatten(0, grid.shape), to_end)
        yield SteeredPairs(
            pairs=grid_pairs[places],
            features=features[places],
            contexts=row_contexts[places // grid.shape[1]],
            coefficients=coefficients[places],
            vectors=vectors.index_select(0, places),
            values=values.flatten(0, 1).index_select(0, places),
        )


def pack(pairs: Ids, context_of_pair: Ids, backend: Backend, budget: Budget) -> Iterator[Ids]:
    """Grids of pair numbers, padded with -1, in which each row is of one context."""
    pairs = pairs[np.argsort(context_of_pair[pairs], kind="stable")]
    widest = max(1, min(MOST_VECTORS_IN_A_ROW, budget.tokens // backend.tokens_per_vector))
    lengths = _row_lengths(np.unique(context_of_pair[pairs], return_counts=True)[1], widest)
    starts = np.cumsum(lengths) - lengths
    longest_first = np.argsort(-lengths, kind="stable")
    starts, lengths = starts[longest_first], lengths[longest_first]

    while len(lengths):
        width = lengths[0]
        tokens_per_row = width * backend.tokens_per_vector + backend.tokens_per_context
        fitting = lengths[: max(1, budget.tokens // tokens_per_row)]
        padding = np.cumsum(width - fitting) * backend.tokens_per_vector
        count = int(np.sum(padding <= budget.padding))
        places = np.arange(width)
        taken = pairs.take(starts[:count, None] + places, mode="clip")
        yield np.where(places < lengths[:count, None], taken, -1)
        starts, lengths = starts[count:], lengths[count:]


def _row_lengths(pairs_per_context: Ids, widest: int) -> Ids:
    """Each context's pairs, in the fewest rows that can hold them and as evenly as can be."""
    rows = -(-pairs_per_context // widest)
    shortest, longer_rows = np.divmod(pairs_per_context, rows)
    place_in_context = np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)
    lengths: Ids = np.repeat(shortest, rows) + (place_in_context < np.repeat(longer_rows, rows))
    return lengths
