"""How many of the panel's features move when a feature is steered."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.columns.chunk import Chunk, Columns, on_host, per_effect
from replication.steer.batches import SteeredPairs
from replication.steer.panel import Changes

CONTEXT_GROUPS = ("most_active", "least_active", "random")
SIDE_EFFECTS = 5
TWIN_COSINE = 0.5


def measure_collateral(chunk: Chunk) -> Columns:
    """Collateral is the mean, over a feature's contexts, of how many changes pass the threshold.

    `collateral_visible` is the same count with the steering vector's mean taken off, on a model
    that cannot see that mean. `direct_path` is the same count with the blocks skipped: the vector
    is added to the clean downstream stream.
    """
    study, panel = chunk.study, chunk.clean.panel
    total_changes = chunk.added.directions.new_zeros(len(chunk.features), len(panel.ids))

    def count(batch: SteeredPairs, changes: Changes) -> Iterator[tuple[str, Tensor]]:
        steered, direct, visible = changes
        total_changes.index_add_(0, batch.features, steered if visible is None else visible)
        for other in study.other_thresholds:
            yield f"collateral_at_{other:g}", _count_(steered.clone(), other)
        yield "collateral", _count_(steered, study.threshold)
        yield "direct_path", _count_(direct, study.threshold)
        if visible is not None:
            yield "collateral_visible", _count_(visible, study.threshold)

    counts = _by_context(chunk, count, with_visible=chunk.clean.inputs.model.can_centre)
    columns = _parts(counts["collateral"]) | {name: one.mean(1) for name, one in counts.items()}
    if "collateral_visible" in counts:
        columns["collateral_visible_se"] = standard_error(counts["collateral_visible"])
    mean_changes = total_changes.div_(chunk.added.contexts.shape[1])
    return on_host(columns) | side_effects(chunk, mean_changes)


def measure_downstream(chunk: Chunk) -> Columns:
    sizes = change_sizes(chunk)
    del sizes["collateral"]  # The table has it already.
    return sizes | per_effect(chunk.columns | sizes, "downstream_l2")


def change_sizes(chunk: Chunk) -> Columns:
    """How large the panel's change is, how widely it is spread, and its count: means by feature.

    The effective count is exp of the entropy of each panel feature's share of the change.
    """

    def describe(_: SteeredPairs, changes: Changes) -> Iterator[tuple[str, Tensor]]:
        sizes = changes.steered.abs_()
        yield "downstream_l2", sizes.norm(dim=1)
        yield "downstream_effective_count", torch.special.entr(normalize(sizes, p=1)).sum(1).exp()
        yield "collateral", _count_(sizes, chunk.study.threshold)

    return on_host({name: one.mean(1) for name, one in _by_context(chunk, describe).items()})


def _by_context(
    chunk: Chunk,
    statistics: Callable[[SteeredPairs, Changes], Iterator[tuple[str, Tensor]]],
    with_visible: bool = False,
) -> dict[str, Tensor]:
    """Steer the chunk. Each statistic of the panel's changes comes as features by contexts."""
    added = chunk.added
    by_pair: dict[str, Tensor] = defaultdict(lambda: torch.empty_like(added.coefficients.flatten()))
    for batch, changes in chunk.clean.panel_changes(added, chunk.stage, with_visible):
        for name, values in statistics(batch, changes):
            by_pair[name][batch.pairs] = values
    return {name: values.double().view(added.contexts.shape) for name, values in by_pair.items()}


def side_effects(chunk: Chunk, mean_changes: Tensor) -> Columns:
    """The panel features whose mean visible change is largest, but for the feature's *twin*.

    That is the downstream feature whose decoder row is nearest to the direction, if their cosine
    passes TWIN_COSINE. Moving it is the point of steering. Where there is none, it is -1.
    """
    panel = chunk.clean.panel
    decoder = panel.dictionary.W_dec
    norms = decoder.norm(dim=1).clamp(min=1e-12)

    def work(rows: slice) -> dict[str, Tensor]:
        cosines = (normalize(chunk.added.directions[rows], dim=1) @ decoder.T).div_(norms)
        cosine, nearest = cosines.max(1, keepdim=True)
        twin = torch.where(cosine > TWIN_COSINE, nearest, -1)
        changes = mean_changes[rows] * (panel.ids != twin)
        places = changes.abs().topk(min(SIDE_EFFECTS, len(panel.ids))).indices
        found = {
            "side_effects": panel.ids[places],
            "side_effect_changes": changes.gather(1, places),
        }
        return found | {"twin": twin}

    return chunk.in_slices(len(decoder), work)


def standard_error(counts: Tensor) -> Tensor:
    """From features by their contexts: sqrt(mean variance within a group / all contexts).

    The three groups of contexts are fixed by design, so only the spread within them is sampling
    error.
    """
    groups = counts.unflatten(1, (len(CONTEXT_GROUPS), -1))
    return torch.sqrt(groups.var(2).mean(1) / counts.shape[1])


def _parts(counts: Tensor) -> dict[str, Tensor]:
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
