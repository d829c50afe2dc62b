"""The distribution of a feature's activation over the contexts."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from replication.columns.chunk import Columns, FeatureGroup


def measure(group: FeatureGroup) -> Columns:
    activations = group.unsteered.activations
    width = 2 * activations.values.shape[0]  # In float64.

    def work(rows: slice) -> Columns:
        values = activations.of(group.features[rows])
        own = np.take_along_axis(values, group.contexts[rows], axis=1)
        return describe(values) | {"act_context_mean": own.mean(1, dtype=np.float64)}

    frequency = activations.frequency[group.features]
    return group.in_slices(width, work) | {"act_binary_entropy": binary_entropy(frequency)}


def describe(activations: NDArray[np.float32]) -> Columns:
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
