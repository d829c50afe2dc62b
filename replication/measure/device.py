"""Where the arithmetic runs, with which kernels, and in how large a batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from replication.errors import ReplicationError
from replication.progress import say

Result = TypeVar("Result")

CPU_TOKENS = 1024
MOST_GPU_TOKENS = 16_384
# Live activations of one token inside a block, in multiples of the model's width.
WIDTHS_PER_TOKEN = 64
# Below this, building a oneDNN kernel takes longer than it saves.
SMALLEST_ONEDNN_MATRIX = 1 << 17
# oneDNN keeps a kernel of about a megabyte for every shape that it meets, so shapes are kept few.
ONEDNN_ROW_STEP = 16


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (index.isdecimal() or name == "cuda"):
        raise ReplicationError(f"device: '{name}' is not cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise ReplicationError(f"device: this machine has no '{name}'; use --device cpu")
    return torch.device(name)


class OneDnnProducts(TorchDispatchMode):
    """Send float32 matrix products to oneDNN: on AMD processors it is twice as fast as MKL."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) and not kwargs:
            left, right = args[-2:]
            bias = args[0] if len(args) == 3 else None
            if (
                right.dtype == torch.float32
                and right.numel() >= SMALLEST_ONEDNN_MATRIX
                and (right.is_contiguous() or right.T.is_contiguous())
                and left.layout == torch.strided
                and (bias is None or bias.shape == right.shape[1:])
            ):
                rows = len(left)
                if spare := -rows % ONEDNN_ROW_STEP:
                    left = torch.cat([left, left.new_zeros(spare, left.shape[1])])
                product = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
                return product[:rows]
        return func(*args, **(kwargs or {}))


@contextmanager
def float32_kernels(device: torch.device) -> Iterator[None]:
    """The fastest kernels that keep all of float32: TF32 rounds by as much as the threshold."""
    use_onednn = (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )
    backends = [library.matmul for library in (torch.backends.cuda, torch.backends.mkldnn)]
    callers_precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        with OneDnnProducts() if use_onednn else nullcontext():  # type: ignore[no-untyped-call]
            yield
    finally:
        for backend, precision in zip(backends, callers_precisions, strict=True):
            backend.fp32_precision = precision


@dataclass
class Batch:
    """How many tokens go through the device at once."""

    tokens: int

    @classmethod
    def sized_for(cls, device: torch.device, d_model: int) -> "Batch":
        if device.type == "cpu":
            return cls(CPU_TOKENS)
        free_bytes, _ = torch.cuda.mem_get_info(device)
        fitting = free_bytes // 2 // (4 * WIDTHS_PER_TOKEN * d_model)
        return cls(max(1, min(MOST_GPU_TOKENS, fitting)))

    def rows(self, width: int) -> int:
        """How many rows of this width fit, for work that is wider than a block."""
        return max(1, self.tokens * 4096 // width)

    def fit(self, work: Callable[[], Result]) -> Result:
        """Do work that reads this batch size, halving it for as long as memory runs out."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.tokens == 1:
                    raise
            # Outside the handler, whose traceback would keep the failed batch alive.
            self.tokens //= 2
            torch.cuda.empty_cache()
            say(f"Out of memory: going on with batches of {self.tokens} tokens.")
