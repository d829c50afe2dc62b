"""A feature's activation and co-activation over every position of the contexts, BOS included."""

import numpy as np

from replication.columns.chunk import Chunk, Columns
from replication.columns.firing import binary_entropy, entropy
from replication.steer.activations import TokenActivations, Totals
from replication.steer.selection import Ids, most_frequent

# Co-activation is counted against this many of the SAE's most frequent features.
PARTNERS = 2048


def measure_tokens(chunk: Chunk) -> Columns:
    activations = chunk.clean.token_activations
    columns = describe(activations.totals, chunk.features)
    return columns | coactivation(activations, chunk.features)


def describe(totals: Totals, features: Ids) -> Columns:
    """The statistics of `frequency` and `activation`, from sums.

    The entropy of each position's share of the total S = sum |a| is ln S - sum |a| ln |a| / S.
    """
    mean, second, third, fourth = totals.powers[:, features] / totals.positions
    variance = (second - mean**2).clip(0)
    central_fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    frequency = totals.firings[features] / totals.positions
    total = np.where(totals.sizes[features], totals.sizes[features], 1)
    return {
        "token_frequency": frequency,
        "token_mean": mean,
        "token_std": np.sqrt(variance),
        "token_max": totals.largest[features],
        "token_kurtosis": central_fourth / np.where(variance, variance, 1) ** 2 - 3,
        "token_entropy": np.log(total) + totals.size_entropies[features] / total,
        "token_binary_entropy": binary_entropy(frequency),
    }


def coactivation(activations: TokenActivations, features: Ids) -> Columns:
    """How many partners fire at a mean position of the feature's, and the entropy of which.

    A feature that is among the partners counts itself.
    """
    firings = activations.totals.firings
    partners = most_frequent(firings, PARTNERS)
    together = np.zeros((len(features), len(partners)))
    for fires in activations.firings():
        together += (fires[:, features].T @ fires[:, partners]).toarray()
    return {
        "token_coactive_mean": together.sum(1) / firings[features].clip(1),
        "token_coactive_entropy": entropy(together),
    }
