"""The direct path from the residual stream to the logits, as TransformerLens defines it."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from replication.errors import ReplicationError
from replication.load.model import Model, centre

SOFTCAP_KEYS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
# So large that a norm's epsilon does not show.
TRIAL_SIZE = 1e3


def centres_logits(model: Model, processed: bool) -> bool:
    """A softmax ignores a shift of all logits, but a softcap before it does not."""
    config = model.module.config.get_text_config(decoder=True)
    return processed and not any(getattr(config, key, None) for key in SOFTCAP_KEYS)


class Unembedding:
    """A direction times the unembedding matrix.

    `processed` folds in the last norm's gain, centres the direction if that norm does, and centres
    the logits unless they have a softcap.
    """

    def __init__(self, model: Model, processed: bool) -> None:
        head = model.module.get_output_embeddings()
        norm = _last_norm(model, head)
        self._weight: Tensor = head.weight
        self._centres_logits = centres_logits(model, processed)
        self._gain, self._centres_stream = None, False
        if processed and norm is not None:
            # Read off the norm itself, since some store their gain as 1 + weight.
            signs = centre(torch.arange(model.d_model, device=model.device) % 2 - 0.5)
            signs /= signs.square().mean().sqrt()
            trials = TRIAL_SIZE * torch.stack([signs, -signs, signs + 1])
            up, down, shifted = norm(trials[None])[0]
            self._gain = (up - down) / 2 / signs
            self._centres_stream = torch.allclose(shifted, up, rtol=1e-3, atol=1e-3)

    def __call__(self, directions: Tensor) -> Tensor:
        if self._centres_stream:
            directions = centre(directions)
        if self._gain is not None:
            directions = directions * self._gain
        logits = directions @ self._weight.T
        return centre(logits) if self._centres_logits else logits


def _last_norm(model: Model, head: nn.Module | None) -> nn.Module | None:
    """The norm between the last block and the unembedding, if any. No more may be there."""
    ran: list[nn.Module] = []

    def watch(module: nn.Module, *_: Any) -> None:
        ran.append(module)

    with ExitStack() as hooks:
        for module in model.module.modules():
            has_weights = next(module.parameters(recurse=False), None) is not None
            if has_weights or _is_norm(module) or module in model.blocks:
                hooks.enter_context(module.register_forward_hook(watch))
        model.logits(model.sample)
    last_block = [one for one in ran if one in model.blocks][-1]  # Some run on images alone.
    after = ran[ran.index(last_block) + 1 :]
    between = [one for one in after if one is not head and last_block not in one.modules()]
    # A norm that wraps another, as a bridge's does, ends last.
    between = [one for one in between if one is between[-1] or one not in between[-1].modules()]
    if not isinstance(head, nn.Linear) or len(between) > 1 or not all(map(_is_norm, between)):
        raise ReplicationError(
            f"{model.label} has more than a norm and one matrix between its last block and its "
            "logits, so its direct logit effect is not defined; "
            "leave `logit` and `damage` out of --measure"
        )
    return between[0] if between else None


def _is_norm(module: nn.Module) -> bool:
    return "Norm" in type(module).__name__
