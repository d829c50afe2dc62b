"""Forward hooks on the residual stream of any block, found by watching the block run."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

Hook = Callable[[Tensor], Tensor | None]
"""Gets the stream. What it returns, if anything, takes the stream's place."""

# Far above float32's rounding, and far below what a norm in the way would do.
PASSES_WITHIN = 1e-3


class StopForward(Exception):  # noqa: N818
    """Raised from a hook that has what it came for."""


@dataclass(frozen=True)
class BlockCall:
    """What a model handed to one of its blocks."""

    stream: Tensor
    arguments: dict[str, Any]
    """All the others, by name."""

    @classmethod
    def of(cls, block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "BlockCall":
        names = list(inspect.signature(block.forward).parameters)
        named = dict(zip(names, args, strict=False)) | kwargs
        return cls(named.pop(names[0]), named)

    def output(self, block: nn.Module, added: Tensor | float = 0) -> Tensor:
        return stream_of(block(self.stream + added, **self.arguments))


def stream_of(output: Any) -> Tensor:
    """The stream among what a block returned."""
    stream: Tensor = output if isinstance(output, Tensor) else output[0]
    return stream


def with_stream(output: Any, stream: Tensor) -> Any:
    """What a block returned, with another stream in it."""
    return stream if isinstance(output, Tensor) else (stream, *output[1:])


def hook_call(block: nn.Module, hook: Callable[..., Any]) -> RemovableHandle:
    """`hook` gets the block, its `args` and its `kwargs`, before any hook of the model's own."""
    return block.register_forward_pre_hook(hook, prepend=True, with_kwargs=True)


def hook_input(block: nn.Module, hook: Hook) -> RemovableHandle:
    def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args:
            new = hook(args[0])
            return None if new is None else ((new, *args[1:]), kwargs)
        name = next(iter(inspect.signature(block.forward).parameters))
        new = hook(kwargs[name])
        return None if new is None else (args, kwargs | {name: new})

    return block.register_forward_pre_hook(before, with_kwargs=True)


def hook_output(block: nn.Module, hook: Hook) -> RemovableHandle:
    def after(_: nn.Module, __: Any, output: Any) -> Any:
        new = hook(stream_of(output))
        return None if new is None else with_stream(output, new)

    return block.register_forward_hook(after)


def hook_middle(reader: nn.Module, hook: Hook) -> RemovableHandle:
    """`reader` is the part of a block that `find_middle` names."""

    def in_place(stream: Tensor) -> None:
        # The skip connection holds this very tensor, so only a change in place reaches both.
        if (new := hook(stream)) is not None:
            stream.copy_(new)

    return hook_input(reader, in_place)


def find_middle(block: nn.Module, call: BlockCall) -> str | None:
    """The name of the first part of a block that reads the stream after attention, if one does.

    Its input is not the block's own, and the skip connection carries it: with the part's output
    held still, a vector added to its input arrives whole in the block's output.
    """
    names = {part: name for name, part in block.named_children()}
    seen: list[tuple[nn.Module, Tensor, Any]] = []

    def watch(part: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if args and isinstance(args[0], Tensor) and args[0].numel() == call.stream.numel():
            seen.append((part, args[0], output))

    with ExitStack() as hooks:
        for part in names:
            hooks.enter_context(part.register_forward_hook(watch))
        clean = call.output(block)

    vector = call.stream.std() * torch.arange(clean.shape[-1], device=clean.device).cos()
    for part, stream, output in seen:
        if stream.shape[-1] == len(vector) and not stream.flatten().equal(call.stream.flatten()):
            with (
                hook_middle(part, vector.add),
                part.register_forward_hook(lambda *_, held=output: held),
            ):
                if arrives_whole(vector, call.output(block) - clean):
                    return names[part]
    return None


def arrives_whole(added: Tensor, change: Tensor) -> bool:
    """Whether what was added to every position of a stream is the whole change further on."""
    return bool((change - added).norm() <= PASSES_WITHIN * added.expand_as(change).norm())
