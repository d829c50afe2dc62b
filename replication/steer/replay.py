"""The replay backend: only the final token, through only the blocks that matter.

A steering vector at the final token cannot reach earlier tokens, so their keys and values are
recorded once. Many steered copies of the final token then go through the model's own blocks side by
side, as query positions that each see the recorded tokens and themselves alone.

This leans on how transformers calls a block and on its cache's `update`. A model that differs
fails here or gives other numbers, and `choice.py` then goes on with the plain backend.
"""

import inspect
import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from replication.load.hooks import BlockCall, StopForward, hook_call, stream_of
from replication.load.model import FINAL_TOKEN, Model
from replication.load.sites import Site
from replication.steer.backend import Backend

CACHE_ARGUMENTS = ("past_key_values", "layer_past", "past_key_value", "cache")
# Block arguments with an entry for each position, and the dimension that holds those.
POSITION_DIMENSIONS = {"position_embeddings": -2, "position_ids": -1, "cache_position": -1}
# A recorded token takes about an eighth of the memory that a token takes inside a block.
RECORDED_TOKENS_PER_TOKEN = 8


class Replay(Backend):
    """Its end state is the last block's output.

    The rest of its record is the final token's input to the first replayed block, and then the
    earlier tokens' keys and values in each such block.
    """

    name = "replay"
    tokens_per_vector = 1

    def __init__(
        self, model: Model, steered: Site, downstream: Site, context: Tensor, reads_logits: bool
    ) -> None:
        """`context` is any one of the contexts: masks and positions are the same for all."""
        super().__init__(model, steered, downstream)
        furthest = model.end if reads_logits else downstream
        self._layers = range(math.floor(steered.depth), math.ceil(furthest.depth))
        self._calls = self.model.block_calls(context[None])
        self._arguments: dict[tuple[int, int], dict[str, Any]] = {}
        self._shapes = [part.shape[1:] for part in self._record_prefix(context[None])]
        self._prefix_widths = [shape.numel() for shape in self._shapes]
        self.end_width = model.d_model if reads_logits else 0
        self.record_width = 2 * model.d_model + self.end_width + sum(self._prefix_widths)
        self.tokens_per_context = len(context) // RECORDED_TOKENS_PER_TOKEN

    def record(self, tokens: Tensor) -> Tensor:
        records = torch.empty(len(tokens), self.record_width, device=tokens.device)
        for kept, part in zip(self._prefix(records), self._record_prefix(tokens), strict=True):
            kept.copy_(part)
        contexts = torch.arange(len(tokens), device=tokens.device)
        nothing = records.new_zeros(len(tokens), 1, self.model.d_model)
        opening = torch.cat(self._replay(records, contexts, nothing, self.end_width > 0), dim=-1)
        records[:, : opening.shape[-1]] = opening[:, 0]
        return records

    def steer(self, records: Tensor, contexts: Tensor, vectors: Tensor, to_end: bool) -> Tensor:
        return self._replay(records, contexts, vectors, to_end)[-1]

    def logits(self, end_states: Tensor) -> Tensor:
        return self.model.logits_after_blocks(end_states)

    def _prefix(self, records: Tensor) -> list[Tensor]:
        """Views of the records' own part: the first block's input, then keys and values in turn."""
        parts = records[:, -sum(self._prefix_widths) :].split(self._prefix_widths, dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _record_prefix(self, tokens: Tensor) -> list[Tensor]:
        prefix: list[Tensor] = []

        def enter(layer: int, block: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
            call = BlockCall.of(block, args, kwargs)
            if layer == self._layers[0]:
                prefix.append(call.stream[:, -1].clone())
            recorder = _Recorder(prefix, is_last=layer == self._layers[-1])
            return (call.stream,), call.arguments | {_cache_argument(block): recorder}

        with ExitStack() as hooks, self.model.reading([Site(self._layers[-1], "post")]):
            for layer in self._layers:
                hooks.enter_context(hook_call(self.model.blocks[layer], partial(enter, layer)))
            self.model.logits(tokens)
        if len(prefix) != 1 + 2 * len(self._layers):
            raise NotImplementedError("its blocks do not each keep one set of keys and values")
        return prefix

    def _replay(
        self, records: Tensor, contexts: Tensor, vectors: Tensor, to_end: bool
    ) -> list[Tensor]:
        """The stream at the steered site before steering, downstream and, if asked, at the end."""
        entry, *recorded = self._prefix(records)
        # One block's output is the next one's input, and only the blocks between the sites run.
        first, second = self.steered, self.downstream
        if first.place == "post":
            first = Site(first.block + 1, "pre")
        if second.place == "pre":
            second = Site(second.block - 1, "post")
        sites = [first, second, self.model.end] if to_end else [first, second]
        stream = entry[contexts, None].expand_as(vectors).contiguous()
        with (
            self.model.reading(sites) as streams,
            self.model.steering(first, vectors.flatten(0, 1), FINAL_TOKEN),
        ):
            for layer, keys, values in zip(
                self._layers, recorded[::2], recorded[1::2], strict=True
            ):
                block = self.model.blocks[layer]
                cache = {_cache_argument(block): _Replayer(keys, values, contexts)}
                arguments = self._arguments_for(layer, vectors.shape[1]) | cache
                if (mask := arguments.get("attention_mask")) is not None:
                    arguments["attention_mask"] = mask.expand(len(stream), -1, -1, -1)
                stream = stream_of(block(stream, **arguments))
        return [streams[site].reshape(vectors.shape) for site in sites]

    def _arguments_for(self, layer: int, queries: int) -> dict[str, Any]:
        if (layer, queries) not in self._arguments:
            self._arguments[layer, queries] = {
                name: _for_final_token(name, value, queries)
                for name, value in self._calls[layer].arguments.items()
            }
        return self._arguments[layer, queries]


def _for_final_token(name: str, value: Any, queries: int) -> Any:
    """A block's argument for a whole context, made into one for copies of its final token."""
    if isinstance(value, tuple):
        return tuple(_for_final_token(name, part, queries) for part in value)
    if not isinstance(value, Tensor):
        return value
    if name == "attention_mask":
        # The model's own last row, so that a sliding window still slides.
        sees_prefix = value[..., -1:, :-1].expand(1, -1, queries, -1)
        sees_itself = value.new_full((queries, queries), torch.finfo(value.dtype).min)
        sees_itself = sees_itself.fill_diagonal_(0).expand(*sees_prefix.shape[:-1], -1)
        return torch.cat([sees_prefix, sees_itself], dim=-1)
    if name not in POSITION_DIMENSIONS:
        raise NotImplementedError(f"its blocks take a tensor '{name}'")
    dimension = POSITION_DIMENSIONS[name]
    return value.narrow(dimension, -1, 1).repeat_interleave(queries, dimension)


def _cache_argument(block: nn.Module) -> str:
    parameters = inspect.signature(block.forward).parameters
    return next((name for name in CACHE_ARGUMENTS if name in parameters), CACHE_ARGUMENTS[0])


class _StandInCache:
    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(
            f"its blocks need more of a cache than keys and values ('{name}')"
        )


class _Recorder(_StandInCache):
    """Stands in for one block's cache, and keeps the keys and values before the final token."""

    def __init__(self, prefix: list[Tensor], is_last: bool) -> None:
        self._prefix, self._is_last = prefix, is_last

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self._prefix += [keys[:, :, :-1], values[:, :, :-1]]
        if self._is_last:
            raise StopForward
        return keys, values


class _Replayer(_StandInCache):
    """Stands in for one block's cache, and puts the recorded tokens before the queries."""

    def __init__(self, keys: Tensor, values: Tensor, contexts: Tensor) -> None:
        self._keys, self._values, self._contexts = keys, values, contexts

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self._after(self._keys, keys), self._after(self._values, values)

    def _after(self, recorded: Tensor, new: Tensor) -> Tensor:
        """Gathered straight into place, since `cat` would copy the recorded tokens again."""
        rows, heads, queries, width = new.shape
        length = recorded.shape[2]
        both = new.new_empty(rows, heads, length + queries, width)
        torch.index_select(recorded, 0, self._contexts, out=both[:, :, :length])
        both[:, :, length:] = new
        return both
