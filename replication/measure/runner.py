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
from replication.columns.chunk import Columns, FeatureGroup, Ids, Unsteered, Watched
from replication.device.budget import Budget
from replication.load.health import check_fit
from replication.load.inputs import Inputs
from replication.load.sae import Dictionary
from replication.progress import Stopwatch
from replication.run_folder.manifest import Health
from replication.steer import selection
from replication.steer.activations import FeatureActivations, encode_streams
from replication.steer.backend import Backend
from replication.steer.evaluator import FITTED_CONTEXTS, Steerable
from replication.steer.panel import floats_per_context, panel_of
from replication.steer.records import CleanPass
from replication.steer.token_activations import TokenActivations
from replication.study.schema import Study

TOP_CONTEXTS = 3


def family_module(name: str) -> Any:
    return import_module(f"replication.columns.{name}")


@dataclass(frozen=True)
class Pipeline:
    """A loaded study and its backend, which can measure any features on any contexts."""

    inputs: Inputs
    backend: Backend
    cache: Cache | None
    scratch: Path
    stopwatch: Stopwatch

    @contextmanager
    def read(self, tokens: Tensor, study: Study, is_fresh: bool = False) -> Iterator[Unsteered]:
        """Run the clean pass, encode it, and choose the panel. Fresh contexts are screening's."""
        inputs, model = self.inputs, self.inputs.model
        budget = Budget.of(model.device, model.d_model)
        size, by = study.panel, "frequency"
        if is_fresh:
            size, by = study.screening.panel or size, study.screening.panel_by
        site = inputs.steered.site
        steerable = Steerable(model, inputs.tokenizer, site, tokens, study)
        if not is_fresh and study.steers_everywhere:
            steerable.check(FITTED_CONTEXTS if "damage_predicted" in study.families else 0)
        spare = floats_per_context(inputs.downstream, size) if inputs.downstream else 0
        clean = CleanPass(
            self.backend, tokens, inputs.centred, budget, spare, self.cache, self.scratch
        )
        with closing(clean):
            with self.stopwatch("clean pass"):
                clean.run()
            health, watched = {}, None
            with self.stopwatch("encoding"):
                steered, health["steered"] = _encoded(inputs.steered, clean.steered, budget)
                if inputs.downstream:
                    found, health["downstream"] = _encoded(
                        inputs.downstream, clean.downstream, budget
                    )
                    scores = found.frequency if by == "frequency" else found.values.sum(axis=0)
                    ids = torch.from_numpy(selection.most_frequent(scores, size)).to(model.device)
                    watched = Watched(found, panel_of(inputs.downstream, ids, budget))
            everywhere = TokenActivations(clean, inputs.steered, tokens, self.scratch / "firings")
            yield Unsteered(clean, steered, watched, health, everywhere, steerable, is_fresh)

    def measure(
        self,
        unsteered: Unsteered,
        study: Study,
        features: Ids,
        alphas: NDArray[np.float64],
        stage: str,
    ) -> Columns:
        """One group's columns. Families of the whole table are measured on fresh contexts alone."""
        with self.stopwatch("choosing contexts"):
            chosen = _chosen_contexts(unsteered, study, features)
        directions = selection.choose_directions(self.inputs.steered.W_dec, features, study)
        vectors = directions * torch.from_numpy(alphas).to(directions)[:, None]
        group = FeatureGroup(
            study, self.inputs, unsteered, features, directions, vectors, chosen["contexts"], stage
        )
        for name, family in study.families.items():
            if family.whole_table == unsteered.is_fresh and hasattr(family_module(name), "measure"):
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
    if unsteered.is_fresh:
        return {"contexts": np.tile(np.arange(len(unsteered.clean.steered)), (len(features), 1))}
    contexts = np.empty((len(features), 3 * study.group_size), dtype=np.int64)
    top_activations = np.empty((len(features), TOP_CONTEXTS), dtype=np.float32)
    for rows in unsteered.clean.budget.slices(len(features), len(unsteered.clean.steered)):
        values = unsteered.activations.of(features[rows])
        contexts[rows] = selection.choose_contexts(values, features[rows], study)
        top_activations[rows] = np.take_along_axis(values, contexts[rows, :TOP_CONTEXTS], axis=1)
    return {"contexts": contexts, "top_activations": top_activations}
