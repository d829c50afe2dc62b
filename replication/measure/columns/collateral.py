"""How many of the panel's features move when a feature is steered."""

import torch
from torch import Tensor

from replication.measure.group import Columns, FeatureGroup, on_host

CONTEXT_GROUPS = ("most_active", "least_active", "random")
MOST_MOVED = 5


def measure(group: FeatureGroup) -> Columns:
    """Collateral is the mean, over a feature's contexts, of how many changes pass the threshold.

    `direct_path` is the same count with the blocks skipped: the steering vector is added to the
    clean downstream stream.
    """
    study, panel, vectors = group.study, group.unsteered.panel, group.vectors
    thresholds = [study.threshold, *study.other_thresholds]
    counts = vectors.new_empty(len(thresholds), group.contexts.size)
    direct_counts = vectors.new_empty(group.contexts.size)
    total_changes = vectors.new_zeros(len(vectors), len(panel.ids))
    for window in group.unsteered.clean.windows(group.stage):
        panel.watch(window.clean_streams()[1], vectors)
        for batch in window.steered_streams(vectors, group.contexts):
            changes, direct_changes = panel.changes(batch.contexts, batch.vectors, batch.values)
            total_changes.index_add_(0, batch.vectors, changes)
            for row, threshold in zip(counts[1:], study.other_thresholds, strict=True):
                row[batch.pairs] = _count_(changes.clone(), threshold)
            counts[0, batch.pairs] = _count_(changes, study.threshold)
            direct_counts[batch.pairs] = _count_(direct_changes, study.threshold)

    own, *others = counts.double().unflatten(1, group.contexts.shape)
    moved = total_changes.topk(min(MOST_MOVED, len(panel.ids)))
    columns = describe(own)
    for threshold, other in zip(study.other_thresholds, others, strict=True):
        columns[f"collateral_at_{threshold:g}"] = other.mean(1)
    columns["direct_path"] = direct_counts.double().view_as(own).mean(1)
    columns["moved"] = panel.ids[moved.indices]
    columns["moved_by"] = moved.values / group.contexts.shape[1]
    return on_host(columns)


def describe(counts: Tensor) -> dict[str, Tensor]:
    """From features by their contexts: the mean, its standard error, and the means of parts.

    The three groups of contexts are fixed by design, so only the spread within them is sampling
    error: the standard error is sqrt(mean variance within a group / all contexts).
    """
    groups = counts.unflatten(1, (len(CONTEXT_GROUPS), -1))
    columns = {
        "collateral": counts.mean(1),
        "collateral_se": torch.sqrt(groups.var(2).mean(1) / counts.shape[1]),
    }
    for number, name in enumerate(CONTEXT_GROUPS):
        columns[f"collateral_{name}"] = groups[:, number].mean(1)
    columns["collateral_even"] = counts[:, 0::2].mean(1)
    columns["collateral_odd"] = counts[:, 1::2].mean(1)
    return columns


def _count_(sizes: Tensor, threshold: float) -> Tensor:
    """How many in each row pass the threshold. It overwrites them: floats add up the fastest."""
    return sizes.gt_(threshold).sum(1)
