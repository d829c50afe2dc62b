"""How often and how strongly a feature fires at the final token, and with which others."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from replication.columns.chunk import Chunk, Columns
from replication.steer.activations import FeatureActivations
from replication.steer.selection import Ids

TOP_PARTNERS = 20


def measure_frequency(chunk: Chunk) -> Columns:
    """The share of contexts in which it fires, and its mean activation, zeros included."""
    activations = chunk.clean.activations["steered"]
    own = activations.values[:, chunk.features].astype(np.float64)
    return {
        "frequency": activations.frequency[chunk.features],
        "act_mag": own.sum(axis=0) / own.shape[0],
    }


def measure_activation(chunk: Chunk) -> Columns:
    """The distribution of a feature's activation over the contexts."""
    activations = chunk.clean.activations["steered"]
    width = 2 * activations.values.shape[0]  # In float64.

    def work(rows: slice) -> Columns:
        values = activations.of(chunk.features[rows])
        own = np.take_along_axis(values, chunk.added.contexts[rows], axis=1)
        return distribution(values) | {"act_context_mean": own.mean(1, dtype=np.float64)}

    frequency = activations.frequency[chunk.features]
    return chunk.in_slices(width, work) | {"act_binary_entropy": binary_entropy(frequency)}


def distribution(activations: NDArray[np.float32]) -> Columns:
    """Each row's spread, maximum, 95th percentile, excess kurtosis mean(z^4) - 3, and entropy."""
    values = activations.astype(np.float64)
    spread = values.std(1)
    scores = (values - values.mean(1, keepdims=True)) / np.where(spread, spread, 1)[:, None]
    return {
        "act_std": spread,
        "act_max": values.max(1),
        "act_p95": np.quantile(values, 0.95, axis=1),
        "act_kurtosis": np.square(scores**2).mean(1) - 3,
        "act_entropy": entropy(abs(values)),
    }


def binary_entropy(frequency: NDArray[np.float64]) -> NDArray[np.float64]:
    """-p ln p - (1 - p) ln (1 - p): the entropy of whether a feature fires."""
    return np.asarray(entr(frequency) + entr(1 - frequency))


def entropy(masses: NDArray[np.float64]) -> NDArray[np.float64]:
    """-sum p ln p, where p is each entry's share of its row. A row of zeros has 0."""
    total = masses.sum(1, keepdims=True)
    return np.asarray(entr(masses / np.where(total, total, 1)).sum(1))


def measure_coactivation(chunk: Chunk) -> Columns:
    """Which other features of its SAE fire where a feature does."""
    activations = chunk.clean.activations["steered"]
    width = 2 * activations.values.shape[1]  # In float64.
    return chunk.in_slices(width, lambda rows: partners(activations, chunk.features[rows]))


def partners(activations: FeatureActivations, features: Ids) -> Columns:
    """How many others fire in a mean context of its own; of which, the entropy and top 20."""
    fires = activations.fires
    together = (fires[:, features].T @ fires).toarray().astype(np.float64)
    own = (np.arange(len(features)), features)
    firings = together[own].clip(1)
    together[own] = 0
    total, top = together.sum(1), min(TOP_PARTNERS, together.shape[1])
    return {
        "coactive_mean": total / firings,
        "coactive_entropy": entropy(together),
        "coactive_top20_mass": np.partition(together, -top)[:, -top:].sum(1) / total.clip(1),
    }
