"""One set of contexts, passed through the model once, on which any features can be measured."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.cache import Cache
from replication.measure import health, predictors, selection
from replication.measure.clean import CleanPass
from replication.measure.collateral import Panel
from replication.measure.device import Batch
from replication.measure.engine import Engine
from replication.measure.inputs.load import Setup
from replication.measure.inputs.sites import Site
from replication.measure.logits import Unembedding
from replication.measure.predictors import Columns, Numbers
from replication.measure.scatter import ScatterModel
from replication.measure.steering import steer
from replication.progress import Stopwatch
from replication.study.schema import Study

# Steered streams of one group of features, in floats. A group is also the unit that is resumed.
GROUP_FLOATS = 40_000_000
TOP_CONTEXTS = 3


class Experiment:
    def __init__(
        self,
        setup: Setup,
        study: Study,
        tokens: Tensor,
        cache: Cache | None,
        scratch: Path,
        stopwatch: Stopwatch,
        panel: Tensor | None = None,
    ) -> None:
        """Run the clean pass and the health checks. `panel` overrides the choice of panel."""
        self.setup, self.stopwatch = setup, stopwatch
        model, steered, downstream = setup.model, setup.steered, setup.downstream
        self.batch = Batch.sized_for(model.device, model.d_model)
        sites = [steered.site, *self._read_sites(study)]
        with stopwatch("clean pass"):
            engine = Engine(model, steered.site, max(sites), setup.centred, tokens[0])
            self.clean = CleanPass(engine, tokens, sites, self.batch, cache, scratch)
        streams = self.clean.streams
        with stopwatch("health checks"):
            self.zero_push_error = health.check_zero_push(self.clean)
            if study.measures("labels"):
                Unembedding(model, processed=False).check(tokens[0], streams[model.end][0])
        with stopwatch("encoding"):
            self.survey = steered.survey(streams[steered.site], self.batch)
            health.check_fit(steered, self.survey)
            watched = downstream.survey(streams[downstream.site], self.batch)
            health.check_fit(downstream, watched)
            self.downstream_health = watched.health
            if panel is None:
                panel = torch.from_numpy(selection.most_frequent(watched.frequency, study.panel))
            self.panel = Panel(downstream, panel, streams[downstream.site], self.batch)
        with stopwatch("scatter model"):
            self.scatter = ScatterModel(setup, self.panel, streams[steered.site])

    def _read_sites(self, study: Study) -> list[Site]:
        return [self.setup.downstream.site] + [self.setup.model.end] * study.measures("labels")

    def group_size(self, study: Study) -> int:
        floats = 3 * study.group_size * self.setup.model.d_model * len(self._read_sites(study))
        return max(1, min(1024, GROUP_FLOATS // floats))

    @torch.no_grad()
    def measure(
        self, study: Study, features: Numbers, alphas: NDArray[np.float64], stage: str
    ) -> Columns:
        """Every column that the study asks for, with a row for each feature of one group."""
        directions = selection.choose_directions(self.setup.steered.W_dec, features, study)
        pushes = directions * torch.from_numpy(alphas).to(directions)[:, None]
        with self.stopwatch("predictors"):
            columns = {"feature": features} | self._predict(study, features, directions)
        with self.stopwatch("steering"):
            columns |= self._steer(study, pushes, columns["contexts"], stage)
        with self.stopwatch("scatter model"):
            columns |= self._scatter(study, pushes, torch.from_numpy(columns["contexts"]))
        return columns | {"alpha": alphas}

    def _scatter(self, study: Study, pushes: Tensor, contexts: Tensor) -> Columns:
        def expected(rows: slice) -> Columns:
            found = self.scatter.expected_collateral(contexts[rows], pushes[rows], study.threshold)
            return _arrays({"direct_path_scatter": found})

        return self._in_slices(len(pushes), contexts.shape[1] * len(self.panel.ids), expected)

    def _predict(self, study: Study, features: Numbers, directions: Tensor) -> Columns:
        def from_activations(rows: slice) -> Columns:
            values = self.survey.of(features[rows])
            contexts = np.stack(
                [
                    selection.choose_contexts(row, feature, study)
                    for row, feature in zip(values, features[rows], strict=True)
                ]
            )
            return predictors.activation(self.survey, features[rows], study) | {
                "contexts": contexts,
                "top_activations": np.take_along_axis(values, contexts[:, :TOP_CONTEXTS], axis=1),
            }

        steered, model = self.setup.steered, self.setup.model
        columns = self.batch.fit(lambda: predictors.geometry(steered, features, directions, study))
        widest = 2 * max(self.survey.activations.shape)
        columns |= self._in_slices(len(features), widest, from_activations)
        if study.measures("logit"):
            direct = Unembedding(model, study.process_unembedding).direct
            columns |= self._in_slices(
                len(features), model.d_vocab, lambda rows: _arrays(direct(directions[rows]))
            )
        return columns

    def _steer(self, study: Study, pushes: Tensor, contexts: Numbers, stage: str) -> Columns:
        model, own = self.setup.model, torch.from_numpy(contexts)
        streams = steer(self.clean, pushes, contexts, self._read_sites(study), stage)

        def collateral(rows: slice) -> Columns:
            steered = streams[0][rows].to(model.device)
            return _arrays(self.panel.columns(own[rows], pushes[rows], steered, study))

        def labels(rows: slice) -> Columns:
            clean, steered = self.clean.streams[model.end][own[rows]], streams[-1][rows]
            unembedding = Unembedding(model, study.process_unembedding)
            return _arrays(unembedding.labels(clean.to(model.device), steered.to(model.device)))

        columns = self._in_slices(len(own), own.shape[1] * self.panel.width, collateral)
        if study.measures("labels"):
            columns |= self._in_slices(len(own), own.shape[1] * model.d_vocab, labels)
            with np.errstate(invalid="ignore"):  # A row of zeros has no effect to divide by.
                columns["collateral_per_effect"] = columns["collateral"] / columns["effect"]
        return columns

    def _in_slices(self, count: int, width: int, work: Callable[[slice], Columns]) -> Columns:
        """Work on as many features at a time as fit, where each takes `width` floats."""

        def all_slices() -> Columns:
            step = self.batch.rows(width)
            # Filled in place: small results kept between large temporaries would fragment the heap.
            columns: Columns = {}
            for start in range(0, count, step):
                rows = slice(start, start + step)
                for name, values in work(rows).items():
                    if name not in columns:
                        columns[name] = np.empty((count, *values.shape[1:]), values.dtype)
                    columns[name][rows] = values
            return columns

        return self.batch.fit(all_slices)


def _arrays(tensors: dict[str, Tensor]) -> Columns:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
