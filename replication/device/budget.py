"""How much of the arithmetic a device takes at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from replication.progress import say

Result = TypeVar("Result")

FLOAT_BYTES = 4
MOST_GPU_TOKENS = 16_384
# Live activations of one token inside a block, in multiples of the model's width.
WIDTHS_PER_TOKEN = 64
# A batch of wider work, such as logits, holds this many floats for each token of the budget.
FLOATS_PER_TOKEN = 4096


@dataclass
class Budget:
    """How much a device takes at once. The CPU and a GPU run the same code, on other budgets."""

    tokens: int = 1024
    """In one call of the blocks."""
    padding: int = 32
    """What one more call costs, in tokens. Less padding than this is the cheaper waste."""
    resident_floats: int = 64_000_000
    """How much of the clean pass stays on the device."""
    features: int = 2048
    """In one chunk, which is measured in one sweep over the clean pass and then saved."""

    @classmethod
    def of(cls, device: torch.device, d_model: int) -> "Budget":
        if device.type == "cpu":
            return cls()
        torch.cuda.empty_cache()
        return cls.of_gpu(torch.cuda.mem_get_info(device)[0], d_model)

    @classmethod
    def of_gpu(cls, free_bytes: int, d_model: int) -> "Budget":
        """A quarter of free memory for a call, and two fifths for the clean pass."""
        floats = free_bytes // FLOAT_BYTES
        tokens = max(1, min(MOST_GPU_TOKENS, floats // 4 // (WIDTHS_PER_TOKEN * d_model)))
        return cls(tokens, padding=tokens // 8, resident_floats=floats * 2 // 5, features=8192)

    def rows(self, width: int) -> int:
        """How many rows go into a batch, where a row takes `width` floats."""
        return max(1, self.tokens * FLOATS_PER_TOKEN // width)

    def slices(self, count: int, width: int) -> list[slice]:
        return slices(count, self.rows(width))

    def retrying(self, work: Callable[[], Result]) -> Result:
        """Do work that reads this budget, and halve the batches for as long as memory runs out."""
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


def slices(count: int, step: int) -> list[slice]:
    """`count` rows, `step` at a time and at least one."""
    step = max(1, step)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
