"""Copies of torch modules that leave the original as it is."""

from collections.abc import Callable
from copy import deepcopy
from itertools import chain
from typing import Any

from torch import Tensor, nn


def copy_module(module: nn.Module, convert: Callable[[Tensor], Tensor] = Tensor.detach) -> Any:
    """New modules with the same hooks, whose tensors are `convert`ed. By default they share memory.

    Tied weights stay tied.
    """
    converted: dict[int, Tensor] = {}
    attributes = (value for part in module.modules() for value in vars(part).values())
    for tensor in chain(module.parameters(), module.buffers(), attributes):
        if isinstance(tensor, nn.Parameter):
            converted[id(tensor)] = nn.Parameter(convert(tensor), requires_grad=False)
        elif isinstance(tensor, Tensor):
            converted[id(tensor)] = convert(tensor)
    return deepcopy(module, converted)
