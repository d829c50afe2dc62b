"""How many of the panel's features move when a feature is steered."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.columns.chunk import Columns, FeatureGroup, on_host

CONTEXT_GROUPS = ("most_active", "least_active", "random")
SIDE_EFFECTS = 5
TWIN_COSINE = 0.5


def measure(group: FeatureGroup) -> Columns:
    """Collateral is the mean, over a feature's contexts, of how many changes pass the threshold.

    `collateral_visible` is the same count with the steering vector's mean taken off, on a model
    that cannot see that mean. `direct_path` is the same count with the blocks skipped: the vector
    is added to the clean downstream stream.
    """
    study, panel, vectors = group.study, group.watched.panel, group.vectors
    means = vectors.mean(1, keepdim=True) if group.inputs.model.can_centre else None
    counts: dict[str, Tensor] = defaultdict(lambda: vectors.new_empty(group.contexts.size))
    total_changes = vectors.new_zeros(len(vectors), len(panel.ids))
    for window in group.unsteered.clean.windows(group.stage):
        panel.watch(window.clean_streams()[1], vectors)
        for batch in window.steered_streams(vectors, group.contexts):
            own_means = None if means is None else means[batch.vectors]
            steered, direct, visible = panel.changes(
                batch.contexts, batch.vectors, batch.values, own_means
            )
            total_changes.index_add_(0, batch.vectors, steered if visible is None else visible)
            for other in study.other_thresholds:
                counts[f"collateral_at_{other:g}"][batch.pairs] = _count_(steered.clone(), other)
            counts["collateral"][batch.pairs] = _count_(steered, study.threshold)
            counts["direct_path"][batch.pairs] = _count_(direct, study.threshold)
            if visible is not None:
                counts["collateral_visible"][batch.pairs] = _count_(visible, study.threshold)

    by_context = {name: one.double().view(group.contexts.shape) for name, one in counts.items()}
    columns = describe(by_context["collateral"])
    columns |= {name: one.mean(1) for name, one in by_context.items()}
    if "collateral_visible" in by_context:
        columns["collateral_visible_se"] = standard_error(by_context["collateral_visible"])
    return on_host(columns) | side_effects(group, total_changes.div_(group.contexts.shape[1]))


def side_effects(group: FeatureGroup, mean_changes: Tensor) -> Columns:
    """The panel features whose mean visible change is largest, but for the feature's *twin*.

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


def standard_error(counts: Tensor) -> Tensor:
    """From features by their contexts: sqrt(mean variance within a group / all contexts).

    The three groups of contexts are fixed by design, so only the spread within them is sampling
    error.
    """
    groups = counts.unflatten(1, (len(CONTEXT_GROUPS), -1))
    return torch.sqrt(groups.var(2).mean(1) / counts.shape[1])


def describe(counts: Tensor) -> dict[str, Tensor]:
    """From features by their contexts: the standard error, and the means of parts."""
    groups = counts.unflatten(1, (len(CONTEXT_GROUPS), -1))
    columns = {"collateral_se": standard_error(counts)}
    for number, name in enumerate(CONTEXT_GROUPS):
        columns[f"collateral_{name}"] = groups[:, number].mean(1)
    columns["collateral_even"] = counts[:, 0::2].mean(1)
    columns["collateral_odd"] = counts[:, 1::2].mean(1)
    return columns


def _count_(changes: Tensor, threshold: float) -> Tensor:
    """How many in each row pass the threshold. It overwrites them: floats add up the fastest."""
    return changes.abs_().gt_(threshold).sum(1)
