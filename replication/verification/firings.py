"""What some of the contexts show of a feature's activations, and of the choice of its own."""

import numpy as np
import torch
from torch import Tensor

from replication.steer.selection import choose_contexts
from replication.study.schema import Study
from replication.verification.values import FIRES_ABOVE, Bounded


def on_all_contexts(found: Bounded, read: Tensor, own: Tensor, study: Study) -> Bounded:
    """One feature's activation on every context, from that on those which were `read`.

    An unread context lies between the feature's least active group and its most active one. So if
    the most active group holds a context in which it is silent, nothing is left unknown.
    """
    known = torch.full((3, study.contexts), torch.nan)
    known[:, read] = torch.stack(found)
    most, least, _ = own.view(3, -1)
    low, high = known[0, least].max().item(), known[2, most].min().item()
    is_pinned = known[1, least].max() == known[1, most].min()
    value = known[1, most].min().item() if is_pinned else torch.nan
    return Bounded(*known.where(~known.isnan(), torch.tensor([[low], [value], [high]])))


def fault_in_order(found: Bounded, read: Tensor, own: Tensor) -> str | None:
    """Why the first two groups are not the most and the least active of those read, if not."""
    if len(own.unique()) < len(own):
        return "has a context twice"
    most, least, _ = (torch.isin(read, group) for group in own.view(3, -1))
    if found.low[~most].max() > found.high[most].min():
        return "is more active in another context than in one of its most active"
    if found.high[~least].min() < found.low[least].max():
        return "is less active in another context than in one of its least active"
    return None


def is_seeded_draw(on_all: Bounded, own: Tensor, feature: int, study: Study) -> bool | None:
    """Whether the seed gives these contexts. None unless every firing is known beyond rounding.

    Rounding can swap two contexts in which the feature fires, so those all count as one.
    """
    fires = on_all.value > FIRES_ABOVE
    is_open = (on_all.low > FIRES_ABOVE) != (on_all.high > FIRES_ABOVE)
    if on_all.value.isnan().any() or is_open.any():
        return None
    row = on_all.value[None].numpy()
    drawn = torch.from_numpy(choose_contexts(row, np.array([feature]), study)[0])
    return drawn.where(~fires[drawn], -1).equal(own.where(~fires[own], -1))
