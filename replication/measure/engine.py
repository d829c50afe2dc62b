"""Run a context once, then replay only its final token through only the blocks that matter.

A push at the final token cannot reach earlier tokens, so their keys and values are recorded once.
Many pushed copies of the final token then go through the model's own blocks side by side, as query
positions that each see the recorded prefix and themselves alone.
"""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from replication.errors import ReplicationError
from replication.measure.inputs.model import Hook, Model, StopForward, centre
from replication.measure.inputs.sites import Site

Prefix = dict[str, Tensor]
"""By context: the final token's `entry` to the first block, and `keys.N` and `values.N`."""

CACHE_ARGUMENTS = ("past_key_values", "layer_past", "cache")
# Block arguments with an entry for each position, and the dimension that holds those.
POSITION_DIMENSIONS = {"position_embeddings": -2, "position_ids": -1, "cache_position": -1}


class _Recorder:
    """Stands in for one block's cache, and keeps the keys and values before the final token."""

    def __init__(self, prefix: Prefix, layer: int, is_last: bool) -> None:
        self.prefix, self.layer, self.is_last = prefix, layer, is_last

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.prefix[f"keys.{self.layer}"] = keys[:, :, :-1]
        self.prefix[f"values.{self.layer}"] = values[:, :, :-1]
        if self.is_last:
            raise StopForward
        return keys, values


class _Replayer:
    """Stands in for one block's cache, and puts the recorded prefix before the queries."""

    def __init__(self, prefix: Prefix, layer: int, contexts: Tensor) -> None:
        self.recorded = prefix[f"keys.{layer}"], prefix[f"values.{layer}"]
        self.contexts = contexts

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        return tuple(
            torch.cat([old.index_select(0, self.contexts), new], dim=2)
            for old, new in zip(self.recorded, (keys, values), strict=True)
        )


class Engine:
    def __init__(
        self, model: Model, steered: Site, furthest: Site, centred: bool, context: Tensor
    ) -> None:
        """`context` is any one context: masks and positions are the same for all of them."""
        self.model, self.steered, self.furthest, self.centred = model, steered, furthest, centred
        self._layers = range(steered.block, furthest.blocks_run)
        self._blocks = {layer: model.bridge.blocks[layer] for layer in self._layers}
        self._arguments: dict[int, dict[str, Any]] = {}
        self.bytes_per_context = sum(
            tensor.nbytes for tensor in self._record(context[None], self._arguments).values()
        )

    def record(self, tokens: Tensor) -> Prefix:
        return self._record(tokens, {})

    @torch.no_grad()
    def _record(self, tokens: Tensor, arguments: dict[int, dict[str, Any]]) -> Prefix:
        prefix: Prefix = {}

        def enter(layer: int, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            named = dict(zip(self._parameters(layer), args, strict=False)) | kwargs
            stream = named.pop(self._parameters(layer)[0])
            prefix.setdefault("entry", stream[:, -1])
            arguments[layer] = named
            recorder = _Recorder(prefix, layer, is_last=layer == self._layers[-1])
            return (stream,), named | {self._cache_argument(layer): recorder}

        with ExitStack() as hooks:
            for layer, block in self._blocks.items():
                handle = block.register_forward_pre_hook(partial(enter, layer), with_kwargs=True)
                hooks.callback(handle.remove)
            self.model.forward_until_stopped(tokens)
        if len(prefix) != 1 + 2 * len(self._layers):
            raise self._unsupported("a block between the sites holds no attention")
        return prefix

    @torch.no_grad()
    def replay(
        self, prefix: Prefix, contexts: Tensor, pushes: Tensor, sites: Sequence[Site]
    ) -> list[Tensor]:
        """The final token's stream at each site, after each push.

        `pushes` and each result are rows by queries by width; row `i` belongs to `contexts[i]`.
        """
        queries = pushes.shape[1]
        stream = prefix["entry"][contexts, None].expand(-1, queries, -1).contiguous()
        found = {Site(self.steered.block): stream + pushes}
        hooks: list[tuple[str, Hook]] = [(self.steered.writing_hook, pushes.add)]
        hooks += [(site.reading_hook, partial(found.__setitem__, site)) for site in sites]
        with self.model.hooked(hooks):
            for layer in range(self.steered.block, max(sites).blocks_run):
                arguments = {
                    name: self._for_final_token(name, value, queries)
                    for name, value in self._arguments[layer].items()
                }
                arguments[self._cache_argument(layer)] = _Replayer(prefix, layer, contexts)
                output = self._blocks[layer](stream, **arguments)
                stream = output if isinstance(output, Tensor) else output[0]
        if not self.centred:
            return [found[site] for site in sites]
        # Centred weights write no mean, but nothing removes the mean that a push brings.
        return [centre(found[site]) + pushes.mean(-1, keepdim=True) for site in sites]

    def _for_final_token(self, name: str, value: Any, queries: int) -> Any:
        if isinstance(value, tuple):
            return tuple(self._for_final_token(name, part, queries) for part in value)
        if not isinstance(value, Tensor):
            return value
        if name == "attention_mask":
            # The model's own last row, so that a sliding window still slides.
            sees_prefix = value[..., -1:, :-1].expand(1, -1, queries, -1)
            sees_itself = value.new_full((queries, queries), torch.finfo(value.dtype).min)
            sees_itself = sees_itself.fill_diagonal_(0).expand(*sees_prefix.shape[:-1], -1)
            return torch.cat([sees_prefix, sees_itself], dim=-1)
        if name not in POSITION_DIMENSIONS:
            raise self._unsupported(f"its blocks take a tensor '{name}'")
        dimension = POSITION_DIMENSIONS[name]
        return value.narrow(dimension, -1, 1).repeat_interleave(queries, dimension)

    def _parameters(self, layer: int) -> list[str]:
        return list(inspect.signature(self._blocks[layer].original_component.forward).parameters)

    def _cache_argument(self, layer: int) -> str:
        parameters = self._parameters(layer)
        return next((name for name in CACHE_ARGUMENTS if name in parameters), CACHE_ARGUMENTS[0])

    def _unsupported(self, reason: str) -> ReplicationError:
        architecture = self.model.bridge.cfg.architecture
        return ReplicationError(f"architecture {architecture} is not supported: {reason}")
