"""The geometry of decoder rows: their largest cosines, and their part along the null direction.

The *null direction* is all ones, which LayerNorm removes before any block reads the stream.
"""

from itertools import combinations_with_replacement

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, where
from torch.nn.functional import normalize

from replication.device.budget import slices
from replication.device.largest import merged
from replication.load.model import Model, centre
from replication.progress import track
from replication.study.schema import NOTHING_VISIBLE

# Memory holds one square of so many cosines a side, whatever the width of the dictionary.
TILE = 2048


def largest_cosines(
    directions: Tensor, decoder: Tensor, count: int, own_rows: NDArray[np.int64] | None
) -> NDArray[np.float64]:
    """Each direction's `count` largest absolute cosines with decoder rows other than its own."""
    units = normalize(directions, dim=1)
    best = units.new_zeros(len(units), min(count, len(decoder) - 1))
    own = None if own_rows is None else torch.from_numpy(own_rows).to(units.device)
    for columns in slices(len(decoder), TILE):
        others = normalize(decoder[columns], dim=1)
        for rows in slices(len(units), TILE):
            cosines = (units[rows] @ others.T).abs_()
            if own is not None:  # Its cosine with its own row becomes 0, if that is in this tile.
                here = own[rows, None] - columns.start
                inside = here.clamp(0, len(others) - 1)
                cosines.scatter_(1, inside, cosines.gather(1, inside) * (here != inside))
            best[rows] = merged(best[rows], cosines)
    return best.cpu().double().numpy()


def largest_cosines_of_all(decoder: Tensor, count: int) -> NDArray[np.float64]:
    """The same for every row of a decoder, in half the products: cosines are symmetric."""
    units = normalize(decoder, dim=1)
    best = units.new_zeros(len(units), min(count, len(units) - 1))
    tiles = slices(len(units), TILE)
    pairs = list(combinations_with_replacement(tiles, 2))
    whole_tile = units.new_empty(TILE, TILE)  # Reused, since a new one would be paged in each time.
    for rows, columns in track(pairs, "Crowding"):
        ours, theirs = units[rows], units[columns]
        tile = whole_tile[: len(ours), : len(theirs)]
        cosines = torch.mm(ours, theirs.T, out=tile).abs_()
        if rows == columns:
            cosines.fill_diagonal_(0)
        else:
            best[columns] = merged(best[columns], cosines.T)
        best[rows] = merged(best[rows], cosines)
    return best.cpu().double().numpy()


def null_share(vectors: Tensor) -> Tensor:
    """The absolute cosine of each row with all ones: |sum of entries| / (norm x sqrt(width))."""
    units = normalize(vectors.double(), dim=1)
    return units.sum(1).abs().div(vectors.shape[1] ** 0.5).clamp(max=1)


def visible_units(directions: Tensor, model: Model) -> Tensor:
    """The part of each row that the model can see, at norm 1; or zeros, if it sees none."""
    if not model.can_centre:
        return normalize(directions, dim=1).float()
    is_visible = null_share(directions) < NOTHING_VISIBLE
    units = normalize(centre(directions.double()), dim=1)
    return where(is_visible[:, None], units, 0).float()
