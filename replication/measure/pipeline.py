"""From a set of contexts to columns: the clean pass, then each family that a study asks for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.cache import Cache
from replication.folder.manifest import Health
from replication.measure import selection
from replication.measure.activations import FeatureActivations, encode_streams
from replication.measure.backends.clean import CleanPass
from replication.measure.backends.interface import Backend
from replication.measure.device import Budget
from replication.measure.group import Columns, FeatureGroup, Ids, Unsteered
from replication.measure.health import check_fit
from replication.measure.inputs.load import Inputs
from replication.measure.inputs.sae import Dictionary
from replication.measure.panel import floats_per_context, panel_of
from replication.progress import Stopwatch
from replication.study.schema import Study

TOP_CONTEXTS = 3


def family_module(name: str) -> Any:
    return import_module(f"replication.measure.columns.{name}")


@dataclass(frozen=True)
class Pipeline:
    """A loaded study and its backend, which can measure any features on any contexts."""

    inputs: Inputs
    backend: Backend
    cache: Cache | None
    scratch: Path
    stopwatch: Stopwatch

    @contextmanager
    def read(
        self, tokens: Tensor, study: Study, panel: Tensor | None = None
    ) -> Iterator[Unsteered]:
        """Run the clean pass and encode it. `panel` overrides the choice of panel."""
        inputs, model = self.inputs, self.inputs.model
        budget = Budget.of(model.device, model.d_model)
        spare = floats_per_context(inputs.downstream, study.panel)
        clean = CleanPass(
            self.backend, tokens, inputs.centred, budget, spare, self.cache, self.scratch
        )
        with closing(clean):
            with self.stopwatch("clean pass"):
                clean.run()
            with self.stopwatch("encoding"):
                steered, steered_health = _encoded(inputs.steered, clean.steered, budget)
                watched, watched_health = _encoded(inputs.downstream, clean.downstream, budget)
                if panel is None:
                    most_frequent = selection.most_frequent(watched.frequency, study.panel)
                    panel = torch.from_numpy(most_frequent).to(model.device)
            health = {"steered": steered_health, "downstream": watched_health}
            yield Unsteered(
                clean, steered, watched, panel_of(inputs.downstream, panel, budget), health
            )

    def measure(
        self,
        unsteered: Unsteered,
        study: Study,
        features: Ids,
        alphas: NDArray[np.float64],
        stage: str,
    ) -> Columns:
        """The columns of every family that is measured group by group, for one group."""
        with self.stopwatch("choosing contexts"):
            chosen = _chosen_contexts(unsteered, study, features)
        directions = selection.choose_directions(self.inputs.steered.W_dec, features, study)
        vectors = directions * torch.from_numpy(alphas).to(directions)[:, None]
        group = FeatureGroup(
            study, self.inputs, unsteered, features, directions, vectors, chosen["contexts"], stage
        )
        for name, family in study.families.items():
            if not family.whole_table:
                with self.stopwatch(family.stage):
                    work = partial(family_module(name).measure, group)
                    group.columns.update(group.budget.retrying(work))
        return {"feature": features} | group.columns | chosen | {"alpha": alphas}


def _encoded(
    dictionary: Dictionary, streams: Tensor, budget: Budget
) -> tuple[FeatureActivations, Health]:
    activations, health = budget.retrying(partial(encode_streams, dictionary, streams, budget))
    check_fit(dictionary, health)
    return activations, health


def _chosen_contexts(unsteered: Unsteered, study: Study, features: Ids) -> Columns:
    contexts = np.empty((len(features), 3 * study.group_size), dtype=np.int64)
    top_activations = np.empty((len(features), TOP_CONTEXTS), dtype=np.float32)
    for rows in unsteered.clean.budget.slices(len(features), len(unsteered.clean.steered)):
        values = unsteered.activations.of(features[rows])
        contexts[rows] = selection.choose_contexts(values, features[rows], study)
        top_activations[rows] = np.take_along_axis(values, contexts[rows, :TOP_CONTEXTS], axis=1)
    return {"contexts": contexts, "top_activations": top_activations}
