"""What steering a feature does to the final token's logits. The paper calls these its labels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.measure.device import slices
from replication.measure.group import Columns, FeatureGroup, on_host
from replication.measure.unembedding import centres_logits

# End states wait for their feature's other contexts in this many batches' worth of memory.
WAITING_BATCHES = 8


def measure(group: FeatureGroup) -> Columns:
    backend, budget = group.unsteered.clean.backend, group.budget
    centred = centres_logits(backend.model, group.study.process_unembedding)
    states_per_feature = 2 * group.contexts.shape[1]
    at_a_time = WAITING_BATCHES * budget.rows(states_per_feature * backend.end_width)
    parts = []
    for features in slices(len(group.features), at_a_time):
        states = _end_states(group, features)
        for rows in budget.slices(len(states), states_per_feature * backend.model.d_vocab):
            logits = backend.logits(states[rows].flatten(0, 2))
            clean, steered = logits.unflatten(0, states[rows].shape[:3]).unbind(1)
            parts.append(on_host(describe(clean, steered, centred)))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    with np.errstate(invalid="ignore"):  # A row of zeros has no effect to divide by.
        columns["collateral_per_effect"] = group.columns["collateral"] / columns["effect"]
    return columns


def _end_states(group: FeatureGroup, features: slice) -> Tensor:
    """Features, by clean and steered, by their contexts, by width."""
    clean = group.unsteered.clean
    vectors, contexts = group.vectors[features], group.contexts[features]
    states = vectors.new_empty(2, contexts.size, clean.backend.end_width)
    for window in clean.windows(group.stage):
        unsteered = clean.backend.clean_end_states(window.records)
        for batch in window.steered_end_states(vectors, contexts):
            states[0, batch.pairs] = unsteered[batch.contexts]
            states[1, batch.pairs] = batch.values
    return states.view(2, *contexts.shape, -1).transpose(0, 1)


def describe(clean: Tensor, steered: Tensor, centred: bool) -> dict[str, Tensor]:
    """From logits, as features by their contexts by tokens. Each is a mean over the contexts.

    `effect` is the L2 norm of the change, `stability` its cosine with the feature's mean change,
    and `kl` is sum p ln(p / q) from the clean distribution p to the steered q.
    """
    # float32 would round away a divergence as small as one steering vector gives.
    log_p, log_q = (logits.log_softmax(-1, dtype=torch.float64) for logits in (clean, steered))
    kl = -log_q.sub_(log_p).mul_(log_p.exp_()).sum(-1)
    change = steered.sub_(clean)
    if centred:
        change -= change.mean(-1, keepdim=True)
    sizes = change.norm(dim=-1)
    along = (change @ normalize(change.mean(1), dim=-1)[..., None])[..., 0]
    cosines = along / sizes.clamp(min=torch.finfo(sizes.dtype).tiny)
    return {
        "effect": sizes.mean(1),
        "stability": cosines.mean(1),
        "stability_abs": cosines.abs().mean(1),
        "kl": kl.mean(1),
    }
