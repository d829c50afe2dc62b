"""The code in a model that is not torch's or transformers', as values that can be hashed.

A forward pass on trial tokens shows most changes to a model, but not a hook that waits for one
token or for a large activation.
"""

import inspect
from functools import partial
from typing import Any

from torch import Tensor, nn

from replication.device.digest import digest

STOCK_PACKAGES = ("torch", "transformers")
# TransformerLens wraps a hook in a function, and the hook may be a partial of another.
DEEPEST = 5


def added_code(model: nn.Module) -> list[object]:
    """Each other class, hook and replaced `forward`, with the path of its module."""
    found: list[object] = []
    for path, part in model.named_modules():
        hooks = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
        for code in (type(part), vars(part).get("forward"), *hooks):
            package = str(getattr(code, "__module__", None)).partition(".")[0]
            if code is not None and package not in STOCK_PACKAGES:
                found.append([path, _described(code, DEEPEST)])
    return found


def _described(value: Any, depth: int) -> object:
    """A function by its bytecode and the numbers, tensors and functions that it refers to."""
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor):
        return digest(None, {"tensor": value})
    if isinstance(value, type):
        return [value.__qualname__, _described(getattr(value, "forward", None), depth - 1)]
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif depth > 0 and inspect.isfunction(function := getattr(value, "__func__", value)):
        code, names = function.__code__, inspect.getclosurevars(function)
        read = sorted({**names.globals, **names.nonlocals}.items())
        parts = [code.co_code.hex(), *code.co_names, *code.co_consts]
        parts += [*(function.__defaults__ or ()), *(item for _, item in read)]
    else:
        return type(value).__qualname__
    return [_described(part, depth - 1) for part in parts]
