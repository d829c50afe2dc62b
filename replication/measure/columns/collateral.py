"""How many of the panel's features move when a feature is steered."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.measure.group import Columns, FeatureGroup, on_host

CONTEXT_GROUPS = ("most_active", "least_active", "random")
SIDE_EFFECTS = 5
TWIN_COSINE = 0.5


def measure(group: FeatureGroup) -> Columns:
    """Collateral is the mean, over a feature's contexts, of how many changes pass the threshold.

    `direct_path` is the same count with the blocks skipped: the steering vector is added to the
    clean downstream stream.
    """
    study, panel, vectors = group.study, group.watched.panel, group.vectors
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
    columns = describe(own)
    for threshold, other in zip(study.other_thresholds, others, strict=True):
        columns[f"collateral_at_{threshold:g}"] = other.mean(1)
    columns["direct_path"] = direct_counts.double().view_as(own).mean(1)
    return on_host(columns) | side_effects(group, total_changes.div_(group.contexts.shape[1]))


def side_effects(group: FeatureGroup, mean_changes: Tensor) -> Columns:
    """The panel features whose mean change is largest, but for the feature's *twin*.

    That is the downstream feature whose decoder row is nearest to the direction, if their cosine
    passes TWIN_COSINE. Moving it is the point of steering. Where there is none, it is -1.
    """
    panel = group.watched.panel
    decoder = panel.dictionary.W_dec
    norms = decoder.square().sum(1).sqrt().clamp(min=1e-12)

    def work(rows: slice) -> dict[str, Tensor]:
        cosines = (normalize(group.directions[rows], dim=1) @ decoder.T).div_(norms)
        cosine, nearest = cosines.max(1, keepdim=True)
        twin = torch.where(cosine > TWIN_COSINE, nearest, -1)
        changes = mean_changes[rows] * (panel.ids != twin)
        places = changes.abs().topk(min(SIDE_EFFECTS, len(panel.ids))).indices
        found = {
            "side_effects": panel.ids[places],
            "side_effect_changes": changes.gather(1, places),
        }
        return found | {"twin": twin}

    return group.in_slices(len(decoder), work)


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


def _count_(changes: Tensor, threshold: float) -> Tensor:
    """How many in each row pass the threshold. It overwrites them: floats add up the fastest."""
    return changes.abs_().gt_(threshold).sum(1)
