"""What a family of columns is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from replication.load.vectors import largest_cosines
from replication.steer.batches import Interventions
from replication.steer.clean_pass import CleanPass
from replication.steer.dosing import DamageEvaluator
from replication.steer.selection import Ids
from replication.study.schema import Study

Columns = dict[str, NDArray[Any]]
"""By name, an array with a row for each feature. Those of one dimension go into the table."""


@dataclass(frozen=True)
class Chunk:
    """Features that are measured together, and saved together."""

    study: Study
    clean: CleanPass
    evaluator: DamageEvaluator
    features: Ids
    added: Interventions
    stage: str
    """What the progress bar calls the chunk."""
    columns: Columns = field(default_factory=dict)
    """Those of the families before this one."""

    @cached_property
    def cosines(self) -> NDArray[np.float64]:
        """Each direction's largest absolute cosines with the other decoder rows, largest first."""
        own_rows = None if self.study.directions == "random" else self.features
        most = max([self.study.neighbours, *self.study.other_neighbours])
        decoder = self.clean.inputs.steered.W_dec
        return largest_cosines(self.added.directions, decoder, most, own_rows)

    def in_slices(
        self, width: int, work: Callable[[slice], Mapping[str, NDArray[Any] | Tensor]]
    ) -> Columns:
        """Work on as many features at a time as fit, where each takes `width` floats."""
        # Filled in place: small results kept between large temporaries would fragment the heap.
        columns: Columns = {}
        for rows in self.clean.budget.slices(len(self.features), width):
            for name, values in on_host(work(rows)).items():
                if name not in columns:
                    columns[name] = np.empty((len(self.features), *values.shape[1:]), values.dtype)
                columns[name][rows] = values
        return columns


def joined(parts: Sequence[Columns]) -> Columns:
    """The rows of each part in turn."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def on_host(columns: Mapping[str, NDArray[Any] | Tensor]) -> Columns:
    return {
        name: values.cpu().numpy() if isinstance(values, Tensor) else values
        for name, values in columns.items()
    }


def per_effect(columns: Columns, name: str) -> Columns:
    """A column over `effect`. A decoder row of zeros has no effect, and gets NaN."""
    with np.errstate(invalid="ignore"):
        return {f"{name}_per_effect": columns[name] / columns["effect"]}
