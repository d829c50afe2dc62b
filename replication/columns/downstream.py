"""How large the panel's change is, and how widely it is spread, with no threshold."""

import numpy as np
import torch
from torch.nn.functional import normalize

from replication.columns.chunk import Columns, FeatureGroup, on_host


def measure(group: FeatureGroup) -> Columns:
    columns = describe(group)
    del columns["collateral"]  # The table has it already.
    with np.errstate(invalid="ignore"):  # A row of zeros has no effect to divide by.
        columns["downstream_l2_per_effect"] = columns["downstream_l2"] / group.columns["effect"]
    return columns


def describe(group: FeatureGroup) -> Columns:
    """Means over a feature's contexts, of which there may be any number.

    The effective count is exp of the entropy of each panel feature's share of the change.
    """
    panel, vectors = group.watched.panel, group.vectors
    found = vectors.new_empty(3, group.contexts.size)
    for window in group.unsteered.clean.windows(group.stage):
        panel.watch(window.clean_streams()[1], vectors)
        for batch in window.steered_streams(vectors, group.contexts):
            sizes = panel.changes(batch.contexts, batch.vectors, batch.values).steered.abs_()
            found[0, batch.pairs] = sizes.norm(dim=1)
            found[1, batch.pairs] = torch.special.entr(normalize(sizes, p=1)).sum(1).exp()
            found[2, batch.pairs] = sizes.gt_(group.study.threshold).sum(1)
    norm, effective_count, count = found.double().unflatten(1, group.contexts.shape).mean(2)
    return on_host(
        {"downstream_l2": norm, "downstream_effective_count": effective_count, "collateral": count}
    )
