"""What a feature does to the logits: directly, and when it is steered."""

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from replication.errors import ReplicationError
from replication.measure.inputs.model import Model, centre

TOP_TOKENS = 10
LOGIT_TOLERANCE = 1e-3


class Unembedding:
    def __init__(self, model: Model, processed: bool) -> None:
        """`processed` follows TransformerLens, which folds in the last norm and centres."""
        self._model, self._bridge, self._processed = model, model.bridge, processed
        self._softcap = max(0.0, self._bridge.cfg.output_logits_soft_cap or 0.0)
        # A softcap is not indifferent to a shift, so such logits are never centred.
        self._centred = processed and not self._softcap

    def logits(self, stream: Tensor) -> Tensor:
        logits: Tensor = self._bridge.unembed(self._bridge.ln_final(stream))
        return logits.div_(self._softcap).tanh_().mul_(self._softcap) if self._softcap else logits

    def check(self, context: Tensor, stream: Tensor) -> None:
        """Refuse a model that does more between its last block and its logits than is done here."""
        expected = self._bridge(context[None].to(self._model.device))[0, -1]
        found = self.logits(stream[None, None].to(self._model.device))[0, 0]
        if not (found - expected).norm() <= LOGIT_TOLERANCE * expected.norm():
            raise ReplicationError(
                "health check failed: the logits of this architecture cannot be rebuilt from its "
                "last block; run without the labels"
            )

    def direct(self, directions: Tensor) -> dict[str, Tensor]:
        """The direct-logit predictors."""
        if self._processed:
            norm = self._bridge.ln_final
            directions = centre(directions) if self._model.can_centre else directions
            if (gain := getattr(norm.original_component, "weight", None)) is not None:
                directions = directions * (gain + norm.uses_weight_offset)
        logits = linear(directions, self._bridge.unembed.original_component.weight)
        sizes = (centre(logits) if self._centred else logits).abs_()
        shares = normalize(sizes, p=1, dim=1)
        return {
            "logit_l2": sizes.norm(dim=1),
            "logit_max": sizes.amax(1),
            "logit_entropy": torch.special.entr(shares).sum(1),
            "logit_top10_mass": shares.topk(min(TOP_TOKENS, shares.shape[1])).values.sum(1),
        }

    def labels(self, clean: Tensor, steered: Tensor) -> dict[str, Tensor]:
        """From the last block's output: features by their contexts by width."""
        before, after = self.logits(torch.cat([clean, steered])).chunk(2)
        # float32 would round away a divergence as small as one push gives.
        log_p, log_q = (logits.log_softmax(-1, dtype=torch.float64) for logits in (before, after))
        kl = -log_q.sub_(log_p).mul_(log_p.exp_()).sum(-1)
        change = after.sub_(before)
        if self._centred:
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
