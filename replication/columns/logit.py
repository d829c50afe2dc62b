"""A feature's direct logit effect: its direction times the unembedding."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.columns.chunk import Columns, FeatureGroup
from replication.load.unembedding import Unembedding

TOP_TOKENS = (10, 50, 100, 500)


def measure(group: FeatureGroup) -> Columns:
    model = group.inputs.model
    unembed = Unembedding(model, group.study.process_unembedding)
    return group.in_slices(model.d_vocab, lambda rows: describe(unembed(group.directions[rows])))


def describe(logits: Tensor) -> dict[str, Tensor]:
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
