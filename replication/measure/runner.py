"""Measuring any features of a loaded study on any contexts, in chunks that survive a stop."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from replication.columns.chunk import Chunk, Columns, joined
from replication.columns.families import FAMILIES, Family
from replication.device.budget import slices
from replication.device.digest import digest
from replication.files import replacing
from replication.load.inputs import Inputs
from replication.progress import Stopwatch, say
from replication.run_folder import identity
from replication.run_folder.cache import Cache
from replication.steer import selection
from replication.steer.backend import Backend
from replication.steer.batches import Interventions
from replication.steer.choice import Choice, choose_backend
from replication.steer.clean_pass import CleanPass
from replication.steer.dosing import DamageEvaluator
from replication.steer.selection import Ids
from replication.study.schema import Study

TOP_CONTEXTS = 3


@dataclass
class Runner:
    """A study's own run, its screening and its variants are each a call of `measure`."""

    study: Study
    inputs: Inputs
    cache: Cache | None
    work: Path
    """Where finished chunks wait."""
    stopwatch: Stopwatch
    open_passes: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def choice(self) -> Choice[Backend]:
        with self.stopwatch("comparing backends"):
            return choose_backend(self.inputs, self.study)

    @cached_property
    def evaluator(self) -> DamageEvaluator:
        inputs = self.inputs
        return DamageEvaluator(
            inputs.model, inputs.tokenizer, inputs.steered.site, inputs.tokens, self.study
        )

    @cached_property
    def clean(self) -> CleanPass:
        """That of the study's own contexts."""
        return self.open_passes.enter_context(self.clean_pass(self.inputs.tokens, self.study.panel))

    @contextmanager
    def clean_pass(
        self, tokens: Tensor, panel: int, panel_by: str = "frequency"
    ) -> Iterator[CleanPass]:
        clean = CleanPass(self.inputs, self.choice.way, tokens, panel, self.cache, self.work)
        with closing(clean):
            clean.run(self.stopwatch, panel_by)
            yield clean

    def measure_study(self, name: str, clean: CleanPass, study: Study, features: Ids) -> Columns:
        """A study's families of columns, with each feature on the contexts that it chooses."""
        with self.stopwatch("choosing contexts"):
            plan = _plan(clean, study, features)
        families = [family for key, family in FAMILIES.items() if key in study.families]
        return self.measure(name, clean, study, plan, families)

    def measure(
        self, name: str, clean: CleanPass, study: Study, plan: Columns, families: list[Family]
    ) -> Columns:
        """Measure chunk after chunk, keeping each on disk and skipping those that are there.

        `plan` has each `feature`, with its `contexts` and its `alpha`.
        """
        parts, count = [], len(plan["feature"])
        for rows in slices(count, clean.budget.features):
            planned = {column: values[rows] for column, values in plan.items()}
            # Named by all that decides it, so that a variant which changes nothing is not repeated.
            arrays = {column: torch.tensor(values) for column, values in planned.items()}
            settings = study.model_dump(exclude={"alpha"})
            path = self.work / f"{digest([identity.versions(), settings], arrays)}.npz"
            if (part := _kept_chunk(path)) is None:
                stage = f"Steering {name} {rows.start + 1}-{rows.stop} of {count}"
                say(f"{stage}.")
                part = self._measure_chunk(clean, study, planned, families, stage)
                with replacing(path) as file:
                    np.savez(file, **part)  # type: ignore[arg-type]
            parts.append(part)
        return joined(parts) | plan

    def _measure_chunk(
        self, clean: CleanPass, study: Study, plan: Columns, families: list[Family], stage: str
    ) -> Columns:
        features, contexts = plan["feature"], plan["contexts"]
        directions = selection.choose_directions(self.inputs.steered.W_dec, features, study)
        coefficients = selection.coefficients(plan, clean.activations["steered"], study)
        added = Interventions(directions, contexts, torch.from_numpy(coefficients).to(directions))
        chunk = Chunk(study, clean, self.evaluator, features, added, stage)
        for family in families:
            with self.stopwatch(family.stage):
                chunk.columns.update(clean.budget.retrying(partial(family.measure, chunk)))
        return chunk.columns


def _plan(clean: CleanPass, study: Study, features: Ids) -> Columns:
    activations = clean.activations["steered"]
    contexts = np.empty((len(features), 3 * study.group_size), dtype=np.int64)
    top = np.empty((len(features), TOP_CONTEXTS), dtype=np.float32)
    for rows in clean.budget.slices(len(features), len(clean.tokens)):
        values = activations.of(features[rows])
        contexts[rows] = selection.choose_contexts(values, features[rows], study)
        top[rows] = np.take_along_axis(values, contexts[rows, :TOP_CONTEXTS], axis=1)
    alphas = selection.choose_alphas(activations, features, study)
    return {"feature": features, "contexts": contexts, "top_activations": top, "alpha": alphas}


def _kept_chunk(path: Path) -> Columns | None:
    # A zip file carries checksums, so a damaged chunk fails to load and is measured again.
    with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
        return dict(np.load(file))
    return None
