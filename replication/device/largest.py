"""The largest values of long rows. On a CPU, `topk` is ten times slower than `amax`.

So a row's columns are dealt into bundles, and only bundles with a large maximum are searched.
"""

import torch
from torch import Tensor

BUNDLE = 16


def largest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k largest values and their columns, in any order."""
    rows, width = values.shape
    if not _suits_bundles(values, k):
        found, columns = values.topk(min(k, width), sorted=False)
        return found, columns
    chosen = _bundles(values)[1].topk(k, sorted=False).indices
    columns = (chosen[:, None] + width // BUNDLE * torch.arange(BUNDLE)[:, None]).view(rows, -1)
    found, places = values.gather(1, columns).topk(k, sorted=False)
    return found, columns.gather(1, places)


def merged(best: Tensor, values: Tensor) -> Tensor:
    """Each row's largest, of its `best` so far and of more values. `best` has its largest first.

    None of them may be negative, and 0 stands for a place not yet taken.
    """
    k, floor = best.shape[1], best[:, -1:]
    if _suits_bundles(values, k) and floor.all():
        contenders = _above(values, floor)
    else:
        contenders = largest(values, k)[0]
    return torch.cat([best, contenders], dim=1).topk(k).values


def _above(values: Tensor, floor: Tensor) -> Tensor:
    """The few values of each row that pass its floor, padded with zeros."""
    bundles, maxima = _bundles(values)
    rows, numbers = (maxima > floor).nonzero(as_tuple=True)
    searched = bundles[rows, :, numbers]
    hits, places = (searched > floor[rows]).nonzero(as_tuple=True)
    rows = rows[hits]
    counts = rows.bincount(minlength=len(values))
    found = values.new_zeros(len(values), int(counts.max()))
    starts = counts.cumsum(0) - counts
    found[rows, torch.arange(len(rows)) - starts[rows]] = searched[hits, places]
    return found


def _suits_bundles(values: Tensor, k: int) -> bool:
    width = values.shape[1]
    return values.is_cpu and width % BUNDLE == 0 and width >= 4 * BUNDLE * k


def _bundles(values: Tensor) -> tuple[Tensor, Tensor]:
    """The values as rows by place in a bundle by bundle, and each bundle's maximum."""
    bundles = values.unflatten(1, (BUNDLE, -1))
    # The maximum is fast only along the way that the values lie in memory.
    maxima = bundles.amax(1) if values.is_contiguous() else bundles.permute(1, 2, 0).amax(0).T
    return bundles, maxima
