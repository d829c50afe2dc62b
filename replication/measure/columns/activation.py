"""The distribution of a feature's activation over the contexts."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from replication.measure.group import Columns, FeatureGroup


def measure(group: FeatureGroup) -> Columns:
    activations = group.unsteered.activations
    width = 2 * activations.values.shape[0]  # In float64.
    return group.in_slices(width, lambda rows: describe(activations.of(group.features[rows])))


def describe(activations: NDArray[np.float32]) -> Columns:
    """Each row's standard deviation, maximum, excess kurtosis mean(z^4) - 3, and entropy."""
    values = activations.astype(np.float64)
    spread = values.std(1)
    scores = (values - values.mean(1, keepdims=True)) / np.where(spread, spread, 1)[:, None]
    return {
        "act_std": spread,
        "act_max": values.max(1),
        "act_kurtosis": np.square(scores**2).mean(1) - 3,
        "act_entropy": entropy(abs(values)),
    }


def entropy(masses: NDArray[np.float64]) -> NDArray[np.float64]:
    """-sum p ln p, where p is each entry's share of its row. A row of zeros has 0."""
    total = masses.sum(1, keepdims=True)
    return np.asarray(entr(masses / np.where(total, total, 1)).sum(1))
