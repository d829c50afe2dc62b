"""What a push does to the panel of downstream features."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from replication.measure.device import Batch
from replication.measure.inputs.sae import Dictionary
from replication.study.schema import Study

GROUPS = ("most_active", "least_active", "random")
MOST_MOVED = 5


class Panel:
    def __init__(self, dictionary: Dictionary, ids: Tensor, stream: Tensor, batch: Batch) -> None:
        """`stream` is the clean downstream stream of every context."""
        self.ids = ids.to(dictionary.W_dec.device)
        self.encode, self.width = dictionary.encoder_of(self.ids)
        self.stream = stream
        self.activations = torch.empty(len(stream), len(ids))

        def encode_clean() -> None:
            rows = batch.rows(self.width)
            for kept, part in zip(self.activations.split(rows), stream.split(rows), strict=True):
                kept.copy_(self.encode(part.to(self.ids.device)))

        batch.fit(encode_clean)

    def columns(
        self, contexts: Tensor, pushes: Tensor, steered: Tensor, study: Study
    ) -> dict[str, Tensor]:
        """`steered` is the downstream stream: features by their contexts by width."""
        clean = embedding(contexts, self.activations).to(pushes.device)

        def changes(stream: Tensor) -> Tensor:
            return self.encode(stream).sub_(clean).abs_()

        def count(sizes: Tensor, threshold: float) -> Tensor:
            return (sizes > threshold).sum(-1, dtype=torch.int32).double()

        measured = changes(steered)
        counts = count(measured, study.threshold)
        groups = counts.unflatten(1, (len(GROUPS), -1))
        direct = changes(embedding(contexts, self.stream).to(pushes.device) + pushes[:, None])
        moved = measured.mean(1).topk(min(MOST_MOVED, len(self.ids)))
        return {
            "collateral": counts.mean(1),
            # The groups are fixed by design, so only the spread within them is sampling error.
            "collateral_se": (groups.var(2).mean(1) / counts.shape[1]).sqrt(),
            **{f"collateral_{name}": groups[:, i].mean(1) for i, name in enumerate(GROUPS)},
            "collateral_even": counts[:, 0::2].mean(1),
            "collateral_odd": counts[:, 1::2].mean(1),
            **{
                f"collateral_at_{threshold:g}": count(measured, threshold).mean(1)
                for threshold in study.other_thresholds
            },
            "direct_path": count(direct, study.threshold).mean(1),
            "moved": self.ids[moved.indices],
            "moved_by": moved.values,
        }
