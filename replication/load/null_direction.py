"""The null direction: all ones, which LayerNorm removes before any block reads the stream."""

from torch import Tensor, where
from torch.nn.functional import normalize

from replication.load.model import Model, centre
from replication.study.schema import NOTHING_VISIBLE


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
