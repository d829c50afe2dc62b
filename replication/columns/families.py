"""The families of columns, in the order of the table."""

from collections.abc import Callable
from typing import NamedTuple

from replication.columns import collateral, damage, firing, geometry, logits, scatter, tokens
from replication.columns.chunk import Chunk, Columns


class Family(NamedTuple):
    """Columns that are measured together."""

    measure: Callable[[Chunk], Columns]
    stage: str = "predictors"
    """Under what name a run records their time."""


# `Study.families` says which of these a run has. `screening` and `damage_predicted` are not here,
# since they need more than a chunk: `measure/run.py` adds them to the finished table.
FAMILIES = {
    "crowding": Family(geometry.measure_crowding),
    "frequency": Family(firing.measure_frequency),
    "collateral": Family(collateral.measure_collateral, "steering"),
    "null_share": Family(geometry.measure_null_share),
    "scatter": Family(scatter.measure_scatter, "scatter model"),
    "geometry": Family(geometry.measure_geometry),
    "activation": Family(firing.measure_activation),
    "coactivation": Family(firing.measure_coactivation),
    "tokens": Family(tokens.measure_tokens, "all positions"),
    "logit": Family(logits.measure_logit),
    "labels": Family(logits.measure_labels, "labels"),
    "downstream": Family(collateral.measure_downstream, "labels"),
    "damage": Family(damage.measure_feature_damage, "damage"),
}
