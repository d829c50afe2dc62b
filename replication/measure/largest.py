"""The k largest values of long rows. On a CPU, `topk` is ten times slower than `amax`."""

import torch
from torch import Tensor

BUNDLE = 16


def largest(values: Tensor, k: int, floor: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each row's k largest values and their columns, in any order.

    The columns are dealt into bundles, and only the k bundles with the largest maxima are searched.
    Values up to a row's `floor` are not needed, so with it there may be fewer than k.
    """
    rows, width = values.shape
    if not values.is_cpu or width % BUNDLE or width < 4 * BUNDLE * k:
        found, columns = values.topk(min(k, width), sorted=False)
        return found, columns
    count = width // BUNDLE
    bundles = values.unflatten(1, (BUNDLE, count))
    # The maximum is fast only along the way that the values lie in memory.
    maxima = bundles.amax(1) if values.is_contiguous() else bundles.permute(1, 2, 0).amax(0).T
    searched = k
    if floor is not None:
        searched = int((maxima > floor[:, None]).sum(1).max().clamp(1, k))
    chosen = maxima.topk(searched, sorted=False).indices
    columns = (chosen[:, None] + count * torch.arange(BUNDLE)[:, None]).view(rows, -1)
    found, places = values.gather(1, columns).topk(min(k, columns.shape[1]), sorted=False)
    return found, columns.gather(1, places)
