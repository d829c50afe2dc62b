"""CPU kernels that are faster than PyTorch's own on some processors, used only where they are.

All that leans on a private part of torch is in this file. Where the oneDNN product is missing,
PyTorch's own is used.
"""

import platform
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from replication.cache import Cache
from replication.device.digest import digest
from replication.files import write_text

# A kernel must win by this much, so that noise in one timing cannot turn the choice.
CLEAR_WIN = 1.25
TIMED_ROUNDS = 7
# Below this, building a oneDNN kernel takes longer than it saves.
SMALLEST_ONEDNN_MATRIX = 1 << 17
# oneDNN keeps a kernel of about a megabyte for every shape that it meets, so shapes are kept few.
ONEDNN_ROW_STEP = 16
# Few enough that all the passes of a GELU find them in the processor's cache.
FLOATS_PER_THREAD = 1 << 16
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


class SigmoidGELU(nn.Module):
    """GELU's tanh form, in place, as x sigmoid(2u), since 1 + tanh(u) = 2 sigmoid(2u).

    There u = sqrt(2 / pi) (x + 0.044715 x^3).
    """

    def forward(self, x: Tensor) -> Tensor:
        scale = x.new_full((), 2 * (2 / torch.pi) ** 0.5)
        rows = x.reshape(-1, x.shape[-1])
        cached_rows = FLOATS_PER_THREAD * torch.get_num_threads() // x.shape[-1]
        for part in rows.split(max(1, cached_rows)):
            twice_u = torch.addcmul(scale, part, part, value=scale.item() * 0.044715).mul_(part)
            part.mul_(twice_u.sigmoid_())
        return rows.view_as(x)


class Kernels(BaseModel):
    """Which of the two a machine uses."""

    onednn_products: bool = False
    sigmoid_gelu: bool = False

    @classmethod
    def of(cls, device: torch.device) -> "Kernels":
        """Timed once on a machine and remembered, so that every run there rounds alike."""
        if device.type != "cpu":
            return cls()
        capability = torch.backends.cpu.get_cpu_capability()
        machine = [platform.node(), capability, torch.__version__, torch.get_num_threads()]
        return _remembered(Cache.of_user().folder.with_name("kernels") / f"{digest(machine)}.json")

    def products(self) -> AbstractContextManager[object]:
        if self.onednn_products:
            return OneDnnProducts()  # type: ignore[no-untyped-call]
        return nullcontext()

    def fuse_gelus(self, module: nn.Module) -> None:
        """Swap transformers' tanh GELUs, which take up to eight passes, for the same function."""
        for parent in list(module.modules()):
            for name, child in parent.named_children():
                hooks = child._forward_hooks or child._forward_pre_hooks
                is_changed = hooks or "forward" in vars(child)
                if type(child).__name__ in TANH_GELUS and not is_changed:
                    setattr(parent, name, SigmoidGELU() if self.sigmoid_gelu else nn.GELU("tanh"))


@cache
def _remembered(path: Path) -> Kernels:
    with suppress(OSError, ValueError):
        return Kernels.model_validate_json(path.read_bytes())
    kernels = time_kernels()
    with suppress(OSError):  # Where it cannot be kept, it is timed again.
        write_text(path, kernels.model_dump_json())
    return kernels


def time_kernels() -> Kernels:
    """Race each kernel against PyTorch's own, on the shapes of GPT-2's MLP."""
    stream, up, down = torch.ones(512, 768), torch.ones(768, 3072), torch.ones(3072, 768)
    hidden = torch.linspace(-3, 3, 3072).expand(512, -1)

    def through_onednn() -> Tensor:
        with Kernels(onednn_products=True).products():
            return stream @ up @ down

    return Kernels(
        onednn_products=_wins(through_onednn, lambda: stream @ up @ down),
        sigmoid_gelu=_wins(
            lambda: SigmoidGELU()(hidden.clone()), lambda: nn.GELU("tanh")(hidden.clone())
        ),
    )


def _wins(challenger: Callable[[], Tensor], default: Callable[[], Tensor]) -> bool:
    try:
        torch.testing.assert_close(challenger(), default())
    except (AssertionError, AttributeError, RuntimeError):  # This torch lacks it, or it is wrong.
        return False
    rounds = [(_seconds(challenger), _seconds(default)) for _ in range(TIMED_ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return bool(CLEAR_WIN * ours < theirs)


def _seconds(work: Callable[[], Tensor]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
