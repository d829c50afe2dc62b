"""The families of columns. Each is a line here and the file of its name in `measure/columns`."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Columns that are measured together."""

    always: bool = False
    """Whether every run has them. The others are asked for with `--measure`."""
    reads_logits: bool = False
    """Whether the clean pass must go to the model's end, and not only to the downstream SAE."""
    whole_model: bool = False
    """Whether they run the model to its end by themselves, with no help from the clean pass."""
    reads_downstream: bool = False
    """Whether they need the downstream SAE."""
    file: str | None = None
    """A further table that they write into the run folder."""
    needs: tuple[str, ...] = ()
    """The families whose columns they are made from."""
    whole_table: bool = False
    """Whether they come from the finished table and fresh contexts, and not group by group."""
    stage: str = "predictors"
    """Under what name a run records their time."""


FAMILIES = {
    "crowding": Family(always=True),
    "frequency": Family(always=True),
    "collateral": Family(always=True, reads_downstream=True, stage="steering"),
    "null_share": Family(always=True),
    "scatter": Family(always=True, reads_downstream=True, stage="scatter model"),
    "geometry": Family(),
    "activation": Family(),
    "coactivation": Family(),
    "tokens": Family(stage="all positions"),
    "logit": Family(reads_logits=True),
    "labels": Family(reads_logits=True, stage="labels"),
    "downstream": Family(needs=("labels",), reads_downstream=True, stage="labels"),
    "screening": Family(
        needs=("labels",), reads_downstream=True, whole_table=True, stage="screening"
    ),
    "damage": Family(whole_model=True, file="random.csv", stage="damage"),
    "damage_predicted": Family(whole_model=True, file="predicted.csv", stage="predicting damage"),
}
OPTIONAL = tuple(name for name, family in FAMILIES.items() if not family.always)


def families_for(asked: Iterable[str], has_downstream: bool) -> dict[str, Family]:
    """What a run measures when it is asked for these, in the table's order."""
    wanted = {name for one in asked for name in (one, *FAMILIES[one].needs)}
    return {
        name: family
        for name, family in FAMILIES.items()
        if (family.always or name in wanted) and (has_downstream or not family.reads_downstream)
    }
