"""How often and how strongly a feature fires."""

import numpy as np

from replication.columns.chunk import Columns, FeatureGroup


def measure(group: FeatureGroup) -> Columns:
    """The share of contexts in which it fires, and its mean activation, zeros included."""
    activations = group.unsteered.activations
    own = activations.values[:, group.features].astype(np.float64)
    return {
        "frequency": activations.frequency[group.features],
        "act_mag": own.sum(axis=0) / own.shape[0],
    }
