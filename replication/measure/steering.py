"""Every push on each of its contexts, packed into full batches for the engine."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.measure.clean import SHARD_CONTEXTS, CleanPass
from replication.measure.engine import Prefix
from replication.measure.inputs.sites import Site
from replication.progress import track

Numbers = NDArray[np.int64]

# Attention among the queries of a row is masked out, but it is still paid for.
MOST_QUERIES = 48
# What one more call of the blocks costs, in tokens: less padding than this is the cheaper waste.
TOKENS_PER_CALL = 48


def steer(
    clean: CleanPass,
    pushes: Tensor,
    contexts: Numbers,
    sites: Sequence[Site],
    stage: str = "Steering",
) -> list[Tensor]:
    """The final token's stream at each site: pushes by their contexts by width, on the CPU.

    A pair is one push on one context, numbered by its place in `contexts`, which has a row a push.
    """
    device, width = pushes.device, pushes.shape[1]
    context_of_pair = contexts.ravel()
    results = [torch.empty(contexts.size, width) for _ in sites]

    def steer_pairs(prefix: Prefix, pairs: Numbers) -> None:
        for rows in _batches(pairs, context_of_pair, clean.batch.tokens):
            in_shard = torch.from_numpy(context_of_pair[rows[:, 0]] % SHARD_CONTEXTS).to(device)
            batch = pushes[torch.from_numpy(rows.clip(0) // contexts.shape[1]).to(device)]
            streams = clean.engine.replay(prefix, in_shard, batch, sites)
            grid = torch.from_numpy(rows)
            for result, stream in zip(results, streams, strict=True):
                result[grid[grid >= 0]] = stream.cpu()[grid >= 0]

    for shard in track(clean.shards, stage):
        pairs = np.flatnonzero(context_of_pair // SHARD_CONTEXTS == shard)
        if len(pairs):
            clean.batch.fit(partial(steer_pairs, clean.prefix(shard), pairs))
    return [result.view(*contexts.shape, width) for result in results]


def _batches(pairs: Numbers, context_of_pair: Numbers, tokens: int) -> Iterator[Numbers]:
    """Grids of pair numbers, padded with -1, in which each row is of one context."""
    pairs = pairs[np.argsort(context_of_pair[pairs], kind="stable")]
    by_context = np.split(pairs, np.flatnonzero(np.diff(context_of_pair[pairs])) + 1)
    longest = min(MOST_QUERIES, tokens)
    rows = [row for same in by_context for row in np.array_split(same, -(-len(same) // longest))]
    rows.sort(key=len, reverse=True)
    lengths = np.array([len(row) for row in rows])
    start = 0
    while start < len(rows):
        queries = lengths[start]
        padding = np.cumsum(queries - lengths[start : start + tokens // queries])
        count = int(np.sum(padding <= TOKENS_PER_CALL))
        grid = np.full((count, queries), -1)
        grid[np.arange(queries) < lengths[start : start + count, None]] = np.concatenate(
            rows[start : start + count]
        )
        yield grid
        start += count
