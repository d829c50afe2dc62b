"""How much of a steering direction the model cannot see."""

from replication.columns.chunk import Columns, FeatureGroup, on_host
from replication.load.null_direction import null_share


def measure(group: FeatureGroup) -> Columns:
    """A model that notices the stream's mean, as under RMSNorm, has no such column."""
    if not group.inputs.model.can_centre:
        return {}
    return on_host({"null_share": null_share(group.directions)})
