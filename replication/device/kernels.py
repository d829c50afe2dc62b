"""Matrix products and GELUs that are faster than the stock ones, with the same values.

All that leans on a private part of torch is in this file. Where the oneDNN product is missing,
PyTorch's own is used.
"""

import json
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from timeit import timeit
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from replication.device.digest import digest
from replication.files import write_text
from replication.run_folder.cache import Cache

# oneDNN must win by this much, so that noise in one timing cannot turn the choice.
CLEAR_WIN = 1.25
TIMED_ROUNDS = 7
# Below this, building a oneDNN kernel takes longer than it saves.
SMALLEST_ONEDNN_MATRIX = 1 << 17
# oneDNN keeps a kernel of about a megabyte for every shape that it meets, so shapes are kept few.
ONEDNN_ROW_STEP = 16
TANH_GELUS = ("NewGELUActivation", "GELUTanh", "PytorchGELUTanh")


class OneDnnProducts(TorchDispatchMode):
    """Send large float32 matrix products on the CPU to oneDNN."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.mm.out:
            return kwargs["out"].copy_(self.__torch_dispatch__(torch.ops.aten.mm.default, (), args))
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) and not kwargs:
            left, right = args[-2:]
            bias = args[0] if len(args) == 3 else None
            if (
                right.dtype == torch.float32
                and right.is_cpu
                and right.numel() >= SMALLEST_ONEDNN_MATRIX
                and left.layout == right.layout == torch.strided
                and (right.is_contiguous() or right.T.is_contiguous())
                and (bias is None or bias.shape == right.shape[1:])
            ):
                rows = len(left)
                if spare := -rows % ONEDNN_ROW_STEP:
                    left = torch.cat([left, left.new_zeros(spare, left.shape[1])])
                product = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
                return product[:rows]
        return func(*args, **(kwargs or {}))


def uses_onednn(device: torch.device) -> bool:
    """Timed once on a machine and remembered, so that every run there rounds alike.

    oneDNN doubles the speed on some processors, and loses on others.
    """
    if device.type != "cpu":
        return False
    capability = torch.backends.cpu.get_cpu_capability()
    machine = [platform.node(), capability, torch.__version__, torch.get_num_threads()]
    return _remembered(Cache.of_user().folder.with_name("kernels") / f"{digest(machine)}.json")


@cache
def _remembered(path: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        return bool(json.loads(path.read_bytes())["onednn_products"])
    wins = onednn_wins()
    with suppress(OSError):  # Where it cannot be kept, it is timed again.
        write_text(path, json.dumps({"onednn_products": wins}))
    return wins


def onednn_wins() -> bool:
    """Race it against PyTorch's own product, on the shapes of GPT-2's MLP."""
    stream, up, down = torch.ones(512, 768), torch.ones(768, 3072), torch.ones(3072, 768)

    def stock() -> Tensor:
        return stream @ up @ down

    def onednn() -> Tensor:
        with OneDnnProducts():  # type: ignore[no-untyped-call]
            return stock()

    try:
        torch.testing.assert_close(onednn(), stock())
    except (AssertionError, AttributeError, RuntimeError):  # This torch lacks it, or it is wrong.
        return False
    rounds = [(timeit(onednn, number=1), timeit(stock, number=1)) for _ in range(TIMED_ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return bool(CLEAR_WIN * ours < theirs)


def fuse_gelus(module: nn.Module) -> None:
    """Swap transformers' tanh GELUs, which take up to eight passes, for the same function."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            is_changed = (
                child._forward_hooks or child._forward_pre_hooks or "forward" in vars(child)
            )
            if type(child).__name__ in TANH_GELUS and not is_changed:
                setattr(parent, name, nn.GELU("tanh"))


def transpose_for_onednn(module: nn.Module) -> None:
    """GPT-2 stores its matrices by input, and oneDNN reads them a sixth faster by output."""
    for part in module.modules():
        if type(part).__name__ == "Conv1D":
            matrix: Any = part.weight
            matrix.data = matrix.data.T.contiguous().T
