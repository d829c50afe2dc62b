"""Whole hooked forward passes, as the notebook makes them. They use nothing of the backends."""

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from replication.errors import ReplicationError, cause
from replication.load.hooks import StopForward
from replication.load.model import FINAL_TOKEN, Model
from replication.load.sites import Site
from replication.load.user_model import copy_module

Visit = Callable[[Tensor], Tensor]
# The norm that reads the stream after attention is the first of these that a block has.
MIDDLE_NORMS = ("pre_feedforward_layernorm", "post_attention_layernorm", "ln_2", "final_layer_norm")
# As a share of the norm: how far two float32 passes of one function lie apart, at least and most.
LEAST_ROUNDING, MOST_ROUNDING = 1e-5, 5e-4


class ReferenceModel(ABC):
    """A model that is steered at the first of some sites, and read at all of them."""

    note: str
    """How the passes are made."""
    rounding = LEAST_ROUNDING
    """How far, as a share of its norm, a stream may lie from the one that the run saw."""

    def __init__(self, sites: Sequence[Site], device: torch.device) -> None:
        self.sites, self.device = sites, device

    def streams(
        self, tokens: Tensor, vector: Tensor | None = None, at: slice = FINAL_TOKEN, sites: int = 2
    ) -> list[Tensor]:
        """The stream at the first `sites` sites, at the positions to which the vector is added."""
        found: list[Tensor] = []
        read = self.sites[:sites]

        def keep(stream: Tensor) -> Tensor:
            found.append(stream.reshape(*tokens.shape, -1)[:, at].clone())
            if len(found) == len(read):
                raise StopForward
            return stream

        with ExitStack() as hooks, suppress(StopForward):
            if vector is not None:
                hooks.enter_context(self._adding(partial(_add, vector, tokens.shape, at)))
            for site in read:
                hooks.enter_context(self._reading(site, keep))
            self._forward(tokens.to(self.device))
        return found

    def log_probabilities(self, tokens: Tensor, vector: Tensor, at: slice) -> Tensor:
        """Of the next token, at the positions to which the vector is added."""
        with self._adding(partial(_add, vector, tokens.shape, at)):
            return self._forward(tokens.to(self.device))[:, at].double().log_softmax(-1)

    @abstractmethod
    def _forward(self, tokens: Tensor) -> Tensor: ...

    @abstractmethod
    def _adding(self, add: Visit) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _reading(self, site: Site, keep: Visit) -> AbstractContextManager[Any]: ...


def _add(vector: Tensor, shape: torch.Size, at: slice, stream: Tensor) -> Tensor:
    steered = stream.reshape(*shape, -1).clone()
    steered[:, at] += vector
    return steered.reshape(stream.shape)


class LensHooks(ReferenceModel):
    """TransformerLens. For SAEs of a centred stream, it centres the weights that write to it."""

    note = "Rows were recomputed by hooked TransformerLens passes."

    def __init__(self, model: Model, sites: Sequence[Site], centred: bool) -> None:
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        super().__init__(sites, model.device)
        # It changes the modules in place and, if it centres, the weights too.
        module = deepcopy(model.module) if centred else copy_module(model.module)
        self._bridge: Any = build_bridge_from_module(
            module, type(module).__name__, hf_config=module.config
        )
        self._bridge.enable_compatibility_mode(disable_warnings=True, no_processing=not centred)

    def _forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self._bridge(tokens)
        return logits

    def _adding(self, add: Visit) -> AbstractContextManager[Any]:
        # Its hook_resid_mid is the MLP's input alone, where attention's output joins the stream.
        site = self.sites[0]
        name = "attn_out" if site.place == "mid" else f"resid_{site.place}"
        return self._hook(f"blocks.{site.block}.hook_{name}", add)

    def _reading(self, site: Site, keep: Visit) -> AbstractContextManager[Any]:
        return self._hook(f"blocks.{site.block}.hook_resid_{site.place}", keep)

    def _hook(self, name: str, visit: Visit) -> AbstractContextManager[Any]:
        hooks = [(name, lambda stream, hook: visit(stream))]
        hooked: AbstractContextManager[Any] = self._bridge.hooks(fwd_hooks=hooks)
        return hooked


class TorchHooks(ReferenceModel):
    """Torch's own hooks on the Hugging Face model."""

    def __init__(self, model: Model, sites: Sequence[Site], centred: bool) -> None:
        super().__init__(sites, model.device)
        self._model, self._centred = model, centred

    def streams(
        self, tokens: Tensor, vector: Tensor | None = None, at: slice = FINAL_TOKEN, sites: int = 2
    ) -> list[Tensor]:
        """Centred weights would write no mean, and would leave that of the vector in the stream."""
        found = super().streams(tokens, vector, at, sites)
        if not self._centred:
            return found
        kept = 0 if vector is None else vector.mean(-1, keepdim=True)
        return [stream - stream.mean(-1, keepdim=True) + kept for stream in found]

    def _forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self._model.module(input_ids=tokens, use_cache=False).logits
        return logits

    def _adding(self, add: Visit) -> AbstractContextManager[Any]:
        return self._reading(self.sites[0], add)

    def _reading(self, site: Site, keep: Visit) -> AbstractContextManager[Any]:
        # In place, since a skip connection may already hold this very tensor.
        def before(_: nn.Module, args: Any, kwargs: Any) -> None:
            stream = args[0] if args else kwargs["hidden_states"]
            stream.copy_(keep(stream))

        def after(_: nn.Module, __: Any, output: Any) -> None:
            stream = output if isinstance(output, Tensor) else output[0]
            stream.copy_(keep(stream))

        block = self._model.blocks[site.block]
        if site.place == "post":
            return block.register_forward_hook(after)
        reader = block if site.place == "pre" else self._middle_norm(block)
        return reader.register_forward_pre_hook(before, with_kwargs=True)

    def _middle_norm(self, block: nn.Module) -> nn.Module:
        for name in MIDDLE_NORMS:
            if hasattr(block, name):
                return block.get_submodule(name)
        raise ReplicationError(f"verify cannot find hook_resid_mid in {self._model.label}")


def choose_reference(
    model: Model, sites: Sequence[Site], centred: bool, tokens: Tensor
) -> ReferenceModel:
    """TransformerLens if, on these contexts, it gives the model's own logits and streams."""
    plain = TorchHooks(model, sites, centred)
    vector = plain.streams(tokens)[0][0, 0].flip(0) / 2 + 0.1  # Large, and with a mean.

    def outputs(passes: ReferenceModel) -> list[Tensor]:
        return [
            passes.log_probabilities(tokens, 0 * vector, FINAL_TOKEN),
            *passes.streams(tokens, vector),
        ]

    expected = outputs(plain)
    try:
        with _quietly():
            lens = LensHooks(model, sites, centred)
            pairs = zip(outputs(lens), expected, strict=True)
            gaps = [((ours - own).norm() / own.norm()).item() for ours, own in pairs]
    except torch.OutOfMemoryError:
        reason = "has no room for its copy of the weights"
    except Exception as error:  # It may raise anything on an architecture that it does not know.
        reason = f"cannot run this model ({cause(error)[:100]})"
    else:
        if all(gap <= MOST_ROUNDING for gap in gaps):
            lens.rounding = max(LEAST_ROUNDING, *(4 * gap for gap in gaps[1:]))
            return lens
        what = "steered streams" if gaps[0] <= MOST_ROUNDING else "logits"
        reason = f"does not give this model's {what}"
    plain.note = f"Rows were recomputed by plain hooks, since TransformerLens {reason}."
    return plain


@contextmanager
def _quietly() -> Iterator[None]:
    """Its advice on loading is for those who chose how to load."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
