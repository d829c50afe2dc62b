"""What a family of columns is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from replication.device.budget import Budget
from replication.load.cosines import largest_cosines
from replication.load.inputs import Inputs
from replication.run_folder.manifest import Health
from replication.steer.activations import FeatureActivations
from replication.steer.evaluator import Steerable
from replication.steer.panel import Panel
from replication.steer.records import CleanPass
from replication.steer.token_activations import TokenActivations
from replication.study.schema import Study

Columns = dict[str, NDArray[Any]]
"""By name, an array with a row for each feature. Those of one dimension go into the table."""
Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Watched:
    """The downstream SAE's clean activations, and the panel that they decide."""

    activations: FeatureActivations
    panel: Panel


@dataclass(frozen=True)
class Unsteered:
    """One set of contexts, before any steering."""

    clean: CleanPass
    activations: FeatureActivations
    """Of the steered SAE."""
    watched: Watched | None
    """None if the study has no downstream SAE."""
    health: dict[str, Health]
    """By role: steered and downstream."""
    token_activations: TokenActivations
    """Of the steered SAE, at every position. They cost nothing until they are read."""
    steerable: Steerable
    """For steering at every position. It too costs nothing until it is used."""
    is_fresh: bool
    """Whether these are screening's contexts, on all of which each feature is steered."""


@dataclass(frozen=True)
class FeatureGroup:
    """Features that are measured together. Each array has a row for each feature."""

    study: Study
    inputs: Inputs
    unsteered: Unsteered
    features: Ids
    directions: Tensor
    vectors: Tensor
    """The steering vectors: the directions times alpha."""
    contexts: Ids
    """Its most active, its least active, and then its random ones; or all the fresh ones."""
    stage: str
    """What the progress bar calls the group."""
    columns: Columns = field(default_factory=dict)
    """Those of the families before this one in the table."""

    @property
    def budget(self) -> Budget:
        return self.unsteered.clean.budget

    @property
    def watched(self) -> Watched:
        """For the families that read the downstream SAE."""
        assert self.unsteered.watched is not None
        return self.unsteered.watched

    @cached_property
    def cosines(self) -> NDArray[np.float64]:
        """Its largest absolute cosines with the other decoder rows, largest first."""
        own_rows = None if self.study.directions == "random" else self.features
        most = max([self.study.neighbours, *self.study.other_neighbours])
        return largest_cosines(self.directions, self.inputs.steered.W_dec, most, own_rows)

    def in_slices(
        self, width: int, work: Callable[[slice], Mapping[str, NDArray[Any] | Tensor]]
    ) -> Columns:
        """Work on as many features at a time as fit, where each takes `width` floats."""
        # Filled in place: small results kept between large temporaries would fragment the heap.
        columns: Columns = {}
        for rows in self.budget.slices(len(self.features), width):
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
