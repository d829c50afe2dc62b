"""What steering a feature does to the final token's logits. The paper calls these its labels."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.columns.chunk import Columns, FeatureGroup, joined, on_host
from replication.device.budget import slices
from replication.load.unembedding import centres_logits

# End states wait for their feature's other contexts in this many batches' worth of memory.
WAITING_BATCHES = 8
# Divergences are taken in float64, for this many of a feature's contexts at a time.
DIVERGENCE_CONTEXTS = 16


def measure(group: FeatureGroup) -> Columns:
    parts = changes_in_logits(group)
    columns = joined([on_host(describe(change, kl) | pairwise(change)) for change, kl in parts])
    if "collateral" in group.columns:
        with np.errstate(invalid="ignore"):  # A row of zeros has no effect to divide by.
            columns["collateral_per_effect"] = group.columns["collateral"] / columns["effect"]
    return columns


def changes_in_logits(group: FeatureGroup) -> Iterator[tuple[Tensor, Tensor]]:
    """For a few features at a time, by their contexts: the change in logits, and its divergence."""
    backend, budget = group.unsteered.clean.backend, group.budget
    centred = centres_logits(backend.model, group.study.process_unembedding)
    states_per_feature = 2 * group.contexts.shape[1]
    at_a_time = budget.rows(max(1, states_per_feature * backend.end_width // WAITING_BATCHES))

    def logits(states: Tensor) -> Tensor:
        return backend.logits(states.flatten(0, 1)).reshape(*states.shape[:2], -1)

    shared = None
    for features in slices(len(group.features), at_a_time):
        clean_states, steered_states = _end_states(group, features)
        if group.unsteered.is_fresh and shared is None:
            shared = logits(clean_states[:1])  # Every feature has the same contexts.
        for rows in budget.slices(len(clean_states), states_per_feature * backend.model.d_vocab):
            clean = logits(clean_states[rows]) if shared is None else shared
            steered = logits(steered_states[rows])
            kl = divergence(clean, steered)
            change = steered.sub_(clean)
            if centred:
                change -= change.mean(-1, keepdim=True)
            yield change, kl


def _end_states(group: FeatureGroup, features: slice) -> Tensor:
    """Clean and steered, by features, by their contexts, by width."""
    clean = group.unsteered.clean
    vectors, contexts = group.vectors[features], group.contexts[features]
    states = vectors.new_empty(2, contexts.size, clean.backend.end_width)
    for window in clean.windows(group.stage):
        unsteered = clean.backend.clean_end_states(window.records)
        for batch in window.steered_end_states(vectors, contexts):
            states[0, batch.pairs] = unsteered[batch.contexts]
            states[1, batch.pairs] = batch.values
    return states.view(2, *contexts.shape, -1)


def divergence(clean: Tensor, steered: Tensor) -> Tensor:
    """KL: sum p ln(p / q), from the clean distribution p to the steered q."""
    parts = []
    for contexts in slices(clean.shape[1], DIVERGENCE_CONTEXTS):
        # float32 would round away a divergence as small as one steering vector gives.
        log_p = clean[:, contexts].log_softmax(-1, dtype=torch.float64)
        log_q = steered[:, contexts].log_softmax(-1, dtype=torch.float64)
        parts.append(-log_q.sub_(log_p).mul_(log_p.exp_()).sum(-1))
    return torch.cat(parts, dim=1)


def describe(change: Tensor, kl: Tensor) -> dict[str, Tensor]:
    """Means over a feature's contexts, and the effect's coefficient of variation over them.

    `effect` is the L2 norm of the change, and `stability` its cosine with the mean change.
    """
    sizes = change.norm(dim=-1)
    tiny = torch.finfo(sizes.dtype).tiny
    along = (change @ normalize(change.mean(1), dim=-1)[..., None])[..., 0]
    cosines = along / sizes.clamp(min=tiny)
    return {
        "effect": sizes.mean(1),
        "effect_cv": sizes.std(1) / sizes.mean(1).clamp(min=tiny),
        "stability": cosines.mean(1),
        "stability_abs": cosines.abs().mean(1),
        "kl": kl.mean(1),
    }


def pairwise(change: Tensor) -> dict[str, Tensor]:
    """The mean cosine between the changes in two different contexts: signed, and absolute."""
    units = normalize(change, dim=-1)
    cosines = (units @ units.mT).triu(1)
    pairs = change.shape[1] * (change.shape[1] - 1) / 2
    return {
        "pairwise_cosine": cosines.sum((1, 2)) / pairs,
        "pairwise_cosine_abs": cosines.abs().sum((1, 2)) / pairs,
    }
