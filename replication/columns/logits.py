"""A feature's effect on the logits: directly, and through the model."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.columns.chunk import Chunk, Columns, joined, on_host, per_effect
from replication.device.budget import slices
from replication.load.unembedding import Unembedding, centres_logits

TOP_TOKENS = (10, 50, 100, 500)
# End states wait for their feature's other contexts in this many batches' worth of memory.
WAITING_BATCHES = 8
# Divergences are taken in float64, for this many of a feature's contexts at a time.
DIVERGENCE_CONTEXTS = 16


def measure_logit(chunk: Chunk) -> Columns:
    """A feature's direct logit effect: its direction times the unembedding."""
    model = chunk.clean.inputs.model
    unembed = Unembedding(model, chunk.study.process_unembedding)
    return chunk.in_slices(
        model.d_vocab, lambda rows: _sizes(unembed(chunk.added.directions[rows]))
    )


def _sizes(logits: Tensor) -> dict[str, Tensor]:
    """The L2 norm and largest size; of each token's share of the sizes, the entropy and top k."""
    sizes = logits.abs_()
    shares = normalize(sizes, p=1, dim=1)
    entropy = torch.special.entr(shares).sum(1)
    largest = shares.topk(min(max(TOP_TOKENS), shares.shape[1])).values
    return {
        "logit_l2": sizes.norm(dim=1),
        "logit_max": sizes.amax(1),
        "logit_entropy": entropy,
        "logit_effective_vocab": entropy.exp(),
        **{f"logit_top{count}_mass": largest[:, :count].sum(1) for count in TOP_TOKENS},
    }


def measure_labels(chunk: Chunk) -> Columns:
    """What steering does to the final token's logits. The paper calls these its labels."""
    parts = changes_in_logits(chunk)
    columns = joined(
        [on_host(effect_and_stability(change, kl) | pairwise(change)) for change, kl in parts]
    )
    if "collateral" in chunk.columns:
        columns |= per_effect(chunk.columns | columns, "collateral")
    return columns


def changes_in_logits(chunk: Chunk) -> Iterator[tuple[Tensor, Tensor]]:
    """For a few features at a time, by their contexts: the change in logits, and its divergence."""
    backend, budget = chunk.clean.backend, chunk.clean.budget
    centred = centres_logits(backend.model, chunk.study.process_unembedding)
    states_per_feature = 2 * chunk.added.contexts.shape[1]
    at_a_time = budget.rows(max(1, states_per_feature * backend.end_width // WAITING_BATCHES))

    def logits(states: Tensor) -> Tensor:
        return backend.logits(states.flatten(0, 1)).reshape(*states.shape[:2], -1)

    # Under screening every feature has the same contexts, whose clean logits are made once.
    is_shared, shared = (chunk.added.contexts == chunk.added.contexts[0]).all(), None
    for features in slices(len(chunk.features), at_a_time):
        clean_states, steered_states = chunk.clean.end_states(chunk.added.of(features), chunk.stage)
        if is_shared and shared is None:
            shared = logits(clean_states[:1])
        for rows in budget.slices(len(clean_states), states_per_feature * backend.model.d_vocab):
            clean = logits(clean_states[rows]) if shared is None else shared
            steered = logits(steered_states[rows])
            kl = divergence(clean, steered)
            change = steered.sub_(clean)
            if centred:
                change -= change.mean(-1, keepdim=True)
            yield change, kl


def divergence(clean: Tensor, steered: Tensor) -> Tensor:
    """KL: sum p ln(p / q), from the clean distribution p to the steered q."""
    parts = []
    for contexts in slices(clean.shape[1], DIVERGENCE_CONTEXTS):
        # float32 would round away a divergence as small as one steering vector gives.
        log_p = clean[:, contexts].log_softmax(-1, dtype=torch.float64)
        log_q = steered[:, contexts].log_softmax(-1, dtype=torch.float64)
        parts.append(-log_q.sub_(log_p).mul_(log_p.exp_()).sum(-1))
    return torch.cat(parts, dim=1)


def effect_and_stability(change: Tensor, kl: Tensor) -> dict[str, Tensor]:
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
