"""Which other features of its SAE fire where a feature does."""

import numpy as np

from replication.columns.activation import entropy
from replication.columns.chunk import Columns, FeatureGroup, Ids
from replication.steer.activations import FeatureActivations

TOP_PARTNERS = 20


def measure(group: FeatureGroup) -> Columns:
    activations = group.unsteered.activations
    width = 2 * activations.values.shape[1]  # In float64.
    return group.in_slices(width, lambda rows: describe(activations, group.features[rows]))


def describe(activations: FeatureActivations, features: Ids) -> Columns:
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
