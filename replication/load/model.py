"""A causal language model, as a list of blocks along one residual stream."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers.pytorch_utils import Conv1D

from replication.device.digest import digest
from replication.errors import ReplicationError, cause
from replication.load import hooks
from replication.load.copies import copy_module
from replication.load.hooks import BlockCall, Hook, StopForward
from replication.load.sites import Site

# Any tokens show how a model calls its blocks. Two sizes that differ tell rows from positions.
SAMPLE_ROWS, SAMPLE_TOKENS = 3, 2
# Of the stream's deviation. Centred weights leave less than this mean, even in bfloat16.
ROUNDED_MEAN = 2e-3
# These say where a model came from, and nothing of what it computes.
PROVENANCE_KEYS = ("_name_or_path", "architectures", "dtype", "transformers_version")
# What architectures call the matrix through which an MLP reads the stream.
MLP_INPUTS = ("c_fc", "dense_h_to_4h", "fc1", "fc_in", "up_proj", "gate_up_proj")


def centre(stream: Tensor) -> Tensor:
    return stream - stream.mean(-1, keepdim=True)


@dataclass
class Slot:
    """The stream that skipped blocks give.

    A closure over the slot's owner would make a cycle, which keeps the weights after a run.
    """

    stream: Tensor


class Model:
    """A Hugging Face model in float32, with its weights as stored and its own forward pass."""

    def __init__(
        self,
        module: Any,
        blocks_path: str,
        loaded_blocks: int,
        label: str,
        device: torch.device,
    ) -> None:
        self.module = module.eval().requires_grad_(False)
        self.label, self.device = label, device
        self._blocks_path = blocks_path
        self.blocks: list[nn.Module] = list(module.get_submodule(blocks_path))[:loaded_blocks]
        self.is_whole = loaded_blocks == len(module.get_submodule(blocks_path))
        self.end = Site(loaded_blocks - 1, "post")
        self.d_vocab: int = module.config.get_text_config(decoder=True).vocab_size
        self._digests = self._content_digests()
        self._middles: dict[int, str] = {}
        self._options: dict[str, Any] = {"use_cache": False, "return_dict": True}
        if "logits_to_keep" in inspect.signature(module.forward).parameters:
            self._options["logits_to_keep"] = 1

        sample = torch.arange(SAMPLE_ROWS * SAMPLE_TOKENS).view(SAMPLE_ROWS, -1) + self.d_vocab // 2
        self.sample = (sample % self.d_vocab).to(device)
        self._calls = self.block_calls(self.sample)
        self.d_model = next(iter(self._calls.values())).stream.shape[-1]

    def digest(self, through: Site) -> str:
        """A hash of all that decides the stream up to a site, however deep the model is loaded."""
        return digest(self._digests[: through.block + 2])

    def add_to_digest(self, change: str) -> None:
        """Tell this model from others that have the same configuration and weights."""
        self._digests[0] = digest([self._digests[0], change])

    def _content_digests(self) -> list[str]:
        """Of all but the blocks, and then of each block."""
        settings = self.module.config.to_diff_dict()
        described = {key: value for key, value in settings.items() if key not in PROVENANCE_KEYS}
        outside = {
            name: tensor
            for name, tensor in self.module.state_dict().items()
            if not name.startswith(f"{self._blocks_path}.")
        }
        return [digest(described, outside), *(digest(None, b.state_dict()) for b in self.blocks)]

    def logits(self, tokens: Tensor) -> Tensor:
        """The final token's logits, unless a hook stops the forward pass."""
        logits: Tensor = self.module(input_ids=tokens, **self._options).logits
        return logits[:, -1]

    def all_logits(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.module(input_ids=tokens, use_cache=False, return_dict=True).logits
        return logits

    def check_tokens(self, tokens: Tensor) -> None:
        if tokens.max() >= self.d_vocab:
            raise ReplicationError(
                f"{self.label} has {self.d_vocab} tokens, and the corpus gives token "
                f"{int(tokens.max())}; use the model's own tokenizer"
            )

    @contextmanager
    def hooked(self, site_hooks: Iterable[tuple[Site, Hook]]) -> Iterator[None]:
        """Call each hook on the stream at its site."""
        with ExitStack() as handles:
            for site, hook in site_hooks:
                block = self.blocks[site.block]
                if site.place == "pre":
                    handles.enter_context(hooks.hook_input(block, hook))
                elif site.place == "post":
                    handles.enter_context(hooks.hook_output(block, hook))
                else:
                    reader = block.get_submodule(self._middles[site.block])
                    handles.enter_context(hooks.hook_middle(reader, hook))
            yield

    def locate(self, sites: Iterable[Site]) -> None:
        """Find the sites that lie inside a block. Call it before hooking them."""
        for site in sites:
            if site.block not in self._calls:
                raise ReplicationError(f"{self.label} does not run block {site.block} on text")
            if site.place == "mid" and site.block not in self._middles:
                name = hooks.find_middle(self.blocks[site.block], self._calls[site.block])
                if name is None:
                    raise ReplicationError(
                        f"{self.label} has no hook_resid_mid in block {site.block}: no part of the "
                        "block reads a stream after attention that reaches its output unchanged"
                    )
                self._middles[site.block] = name

    def streams(self, tokens: Tensor, sites: Sequence[Site]) -> list[Tensor]:
        """The raw stream at each site and position, from a forward pass that stops at the last."""
        found: dict[Site, Tensor] = {}

        def keep(site: Site, stream: Tensor) -> None:
            found[site] = stream.reshape(*tokens.shape, self.d_model).clone()
            if len(found) == len(set(sites)):
                raise StopForward

        self.locate(sites)
        with self.hooked((site, partial(keep, site)) for site in sites), suppress(StopForward):
            self.logits(tokens.to(self.device))
        return [found[site] for site in sites]

    def block_calls(self, tokens: Tensor) -> dict[int, BlockCall]:
        """What each block that runs is handed. Refuses a model that is not one chain of blocks."""
        calls: list[tuple[int, BlockCall]] = []
        outputs: list[Tensor] = []

        def watch(number: int, block: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            calls.append((number, BlockCall.of(block, args, kwargs)))

        with ExitStack() as handles, suppress(StopForward):
            for number, block in enumerate(self.blocks):
                handles.enter_context(hooks.hook_call(block, partial(watch, number)))
                handles.enter_context(hooks.hook_output(block, outputs.append))
            if not self.is_whole:
                handles.enter_context(hooks.hook_output(self.blocks[-1], hooks.stop))
            try:
                self.logits(tokens)
            except (StopForward, torch.OutOfMemoryError):
                raise
            except Exception as error:  # An architecture's own code may raise anything.
                problem = f"its forward pass fails on tokens alone: {cause(error)}"
                raise ReplicationError(f"{self.label}: {problem}") from error
        if reason := _why_no_chain(calls, outputs, tokens):
            raise ReplicationError(
                f"{self.label} does not pass one stream of contexts by tokens by width through its "
                f"blocks '{self._blocks_path}': {reason}"
            )
        return dict(calls)

    @cached_property
    def can_centre(self) -> bool:
        """Whether the blocks ignore the stream's mean: they do behind LayerNorm, not RMSNorm."""
        first = min(self._calls)
        block, call = self.blocks[first], self._calls[first]
        clean = call.output(block)
        shift = clean.std()
        return hooks.arrives_whole(shift, call.output(block, shift) - clean)

    @cached_property
    def is_centred(self) -> bool:
        """Whether its weights write no mean to the stream, as in a processed bridge."""
        streams = torch.cat([call.stream for call in self._calls.values()])
        return bool((streams.mean(-1).abs() <= ROUNDED_MEAN * streams.std(-1)).all())

    def mlp_inputs(self, first: int, end: int) -> list[Tensor]:
        """The input weights, width by neurons, of the MLPs from block `first` up to block `end`."""
        weights = []
        for block in self.blocks[first:end]:
            for path, part in block.named_modules(remove_duplicate=False):
                if path.rpartition(".")[2] in MLP_INPUTS:
                    weights.append(self._matrix_of(part))
        return [weight for weight in weights if weight is not None and len(weight) == self.d_model]

    def _matrix_of(self, layer: nn.Module) -> Tensor | None:
        if type(layer) is nn.Linear:
            return layer.weight.T
        if type(layer) is Conv1D:
            return layer.weight
        # An adapter or a bridge holds the matrix in parts, so it is read off the layer's output.
        with suppress(RuntimeError, TypeError):
            basis = torch.eye(self.d_model + 1, self.d_model, device=self.device)
            outputs: Tensor = layer(basis[None])[0]
            return outputs[:-1] - outputs[-1]
        return None

    def twin(self) -> "Model":
        """A model whose modules may be changed. It shares this one's weights."""
        twin = copy(self)
        twin.module = copy_module(self.module)
        twin.blocks = list(twin.module.get_submodule(self._blocks_path))[: len(self.blocks)]
        return twin

    def skipping(self, blocks: int, slot: Slot) -> "Model":
        """A twin whose first blocks do not run, and give the slot's stream as their output."""
        twin = self.twin()
        if blocks:
            call = self._calls[blocks - 1]
            output = self.blocks[blocks - 1](call.stream, **call.arguments)
            for block in twin.blocks[:blocks]:
                block.forward = lambda *_, **__: hooks.with_stream(output, slot.stream)
                block._forward_hooks.clear()  # The stream has been through them already.
        return twin


def _why_no_chain(
    calls: list[tuple[int, BlockCall]], outputs: list[Tensor], tokens: Tensor
) -> str | None:
    order = [number for number, _ in calls]
    if not order or order != sorted(set(order)):
        return "those blocks do not run once each and in order"
    for _, call in calls:
        if (shape := tuple(call.stream.shape))[:-1] != tokens.shape:
            return f"for {len(tokens)} contexts of {tokens.shape[1]} tokens, a block gets {shape}"
    for output, (_, call) in zip(outputs, calls[1:], strict=False):
        # A model may rescale the stream between two blocks, but not turn it.
        given, taken = (normalize(stream.flatten(), dim=0) for stream in (output, call.stream))
        if given.shape != taken.shape or torch.dist(given, taken) > hooks.PASSES_WITHIN:
            return "one block's output is not the next one's input"
    return None
