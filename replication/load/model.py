"""A causal language model, as a list of blocks along one residual stream."""

import inspect
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers.pytorch_utils import Conv1D

from replication.device.digest import digest
from replication.device.kernels import fuse_gelus, transpose_for_onednn, uses_onednn
from replication.errors import ReplicationError, cause
from replication.load import hooks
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
FINAL_TOKEN, AFTER_FIRST_TOKEN = slice(-1, None), slice(1, None)


def centre(stream: Tensor) -> Tensor:
    return stream - stream.mean(-1, keepdim=True)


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
        self._returned: dict[nn.Module, Any] = {}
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

    def prepare(self, sites: Sequence[Site], tokens: Tensor) -> None:
        """Get ready to be hooked at these sites, and to run on these tokens, as fast as it can."""
        self.check_tokens(tokens)
        self.locate(sites)
        fuse_gelus(self.module)
        if uses_onednn(self.device):
            transpose_for_onednn(self.module)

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

    def steering(
        self, site: Site, vectors: Tensor, positions: slice
    ) -> AbstractContextManager[None]:
        """Add to each context, at these positions, its own row of `vectors`."""

        def add(stream: Tensor) -> Tensor:
            steered = stream.reshape(len(vectors), -1, self.d_model).clone()
            # A stream of one position is a step of generation, or a replayed final token.
            steered[:, positions if steered.shape[1] > 1 else FINAL_TOKEN] += vectors[:, None]
            return steered.view_as(stream)

        return self.hooked([(site, add)])

    @contextmanager
    def reading(self, sites: Sequence[Site], stop: bool = True) -> Iterator[dict[Site, Tensor]]:
        """Fill a dict with the stream at each site. With `stop`, the pass ends at the last."""
        streams: dict[Site, Tensor] = {}

        def keep(site: Site, stream: Tensor) -> None:
            streams[site] = stream.clone()
            if stop and len(streams) == len(set(sites)):
                raise StopForward

        with self.hooked((site, partial(keep, site)) for site in sites), suppress(StopForward):
            yield streams

    @contextmanager
    def skipping(self, blocks: int, stream: Tensor) -> Iterator[None]:
        """The first blocks do not run, and give `stream` as their output.

        The stream has been through their hooks already, so only hooks added within this run.
        """
        with ExitStack() as stack:
            for block in self.blocks[:blocks]:
                output = hooks.with_stream(self._returned.get(block, stream), stream)
                stack.enter_context(patch.object(block, "forward", lambda *_, x=output, **__: x))
                stack.enter_context(patch.object(block, "_forward_hooks", OrderedDict()))
            yield

    def streams(self, tokens: Tensor, sites: Sequence[Site]) -> list[Tensor]:
        """The stream at each site, as contexts by positions by width."""
        self.locate(sites)
        with self.reading(sites) as streams:
            self.logits(tokens.to(self.device))
        return [streams[site].reshape(*tokens.shape, self.d_model) for site in sites]

    def logits_after_blocks(self, streams: Tensor) -> Tensor:
        """A row of logits for each row of the last block's output."""
        with self.skipping(len(self.blocks), streams[:, None]):
            return self.logits(streams.new_zeros(len(streams), 1, dtype=torch.long))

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

    def block_calls(self, tokens: Tensor) -> dict[int, BlockCall]:
        """What each block that runs is handed. Refuses a model that is not one chain of blocks."""
        calls: list[tuple[int, BlockCall]] = []

        def before(number: int, block: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            calls.append((number, BlockCall.of(block, args, kwargs)))

        def after(block: nn.Module, _: Any, output: Any) -> None:
            self._returned[block] = output
            if not self.is_whole and block is self.blocks[-1]:
                raise StopForward

        with ExitStack() as handles, suppress(StopForward):
            for number, block in enumerate(self.blocks):
                handles.enter_context(hooks.hook_call(block, partial(before, number)))
                handles.enter_context(block.register_forward_hook(after))
            try:
                self.logits(tokens)
            except (StopForward, torch.OutOfMemoryError):
                raise
            except Exception as error:  # An architecture's own code may raise anything.
                problem = f"its forward pass fails on tokens alone: {cause(error)}"
                raise ReplicationError(f"{self.label}: {problem}") from error
        outputs = [hooks.stream_of(self._returned[self.blocks[number]]) for number, _ in calls]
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
