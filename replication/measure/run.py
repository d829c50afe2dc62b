"""Measure a study into its run folder, or go on from where that folder stopped."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from replication.cache import Cache
from replication.errors import ReplicationError
from replication.files import replacing, write_text
from replication.folder import identity, store
from replication.folder.manifest import Findings, Manifest
from replication.folder.store import RunFolder
from replication.measure import screening, selection
from replication.measure.device import choose_device, float32_kernels
from replication.measure.digest import digest
from replication.measure.experiment import TOP_CONTEXTS, Experiment
from replication.measure.inputs.load import Setup, load_setup
from replication.measure.predictors import Columns, Numbers
from replication.progress import Stopwatch, say
from replication.study.load import ResolvedStudy
from replication.study.schema import Study

DEFAULT_PARENT = Path("runs")


@contextmanager
def open_run(
    plan: ResolvedStudy, out: Path | None, device_name: str | None, cache: Cache | None
) -> Iterator["Run"]:
    """Load a study and hold its folder, in which the run is finished by the time it is yielded."""
    stopwatch = Stopwatch()
    device = choose_device(device_name)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    say(f"Measuring {plan.name} on {where}.")
    with torch.no_grad(), float32_kernels(device):
        with stopwatch("loading"):
            setup = load_setup(plan.study, device)
            hashes = setup.hashes()
        resolved = {"centred": setup.centred, "bos": setup.bos}
        run_id = digest([plan.name, identity.settings(plan), resolved, hashes, device.type])
        wanted = Manifest(
            identity=run_id,
            name=plan.name,
            study=identity.recorded_study(plan, **resolved),
            changed=list(plan.changed),
            command=identity.command(plan, device_name, out),
            hashes=hashes,
            versions=identity.versions(),
            device=device.type,
        )
        folder = RunFolder(out or DEFAULT_PARENT / f"{plan.name}-{run_id[:10]}")
        folder.refuse_other_contents(plan.name, identity.settings(plan))
        with folder.locked():
            run = Run(plan, setup, folder, folder.claim(wanted), cache, stopwatch)
            try:
                if run.manifest.findings is None:
                    run.finish()
                else:
                    say(f"{folder.path} already holds this run.")
                yield run
            except (KeyboardInterrupt, OSError):
                say(f"Stopped. The same command goes on from what {folder.path} holds.")
                raise
            folder.tidy()


@dataclass
class Run:
    plan: ResolvedStudy
    setup: Setup
    folder: RunFolder
    manifest: Manifest
    cache: Cache | None
    stopwatch: Stopwatch

    @cached_property
    def experiment(self) -> Experiment:
        return self.experiment_on(self.setup.tokens, self.plan.study)

    def experiment_on(
        self, tokens: Tensor, study: Study, panel: Tensor | None = None
    ) -> Experiment:
        scratch = self.folder.work
        return Experiment(self.setup, study, tokens, self.cache, scratch, self.stopwatch, panel)

    def measure(
        self, experiment: Experiment, study: Study, features: Numbers, name: str
    ) -> Columns:
        """Measure group after group, keeping each on disk and skipping those that are there."""
        alphas = selection.choose_alphas(experiment.survey, features, study)
        size = experiment.group_size(study)
        parts = []
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            key = digest([identity.versions(), study.model_dump(), features[rows].tolist()])
            path = self.folder.work / f"{name}-{key}.npz"
            part = _kept_part(path)
            if part is None:
                last = min(start + size, len(features))
                stage = f"Steering {name} {start + 1}-{last} of {len(features)}"
                say(f"{stage}.")
                part = experiment.measure(study, features[rows], alphas[rows], stage)
                _write_arrays(path, part)
            parts.append(part)
        return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}

    def finish(self) -> None:
        study = self.plan.study
        try:
            features = selection.choose_features(self.experiment.survey.frequency, study)
            columns = self.measure(self.experiment, study, features, "features")
        except ReplicationError:
            if not any(self.folder.work.glob("*.npz")):
                self.folder.abandon()
            raise
        if study.measures("screening"):
            columns |= self._screen(columns)
        self._write(columns)

    def _screen(self, columns: Columns) -> Columns:
        study = self.plan.study
        groups = screening.choose_groups(table_of(columns), study.seed)
        cleanliness = np.full(len(groups), np.nan)
        if groups.any():
            # The coefficient and the panel stay those that the prediction was about.
            if study.alpha == "global-p95":
                study = self.plan.varied(alpha=shared_alpha(columns)).study
            fresh = self.experiment_on(self.setup.fresh_tokens, study, self.experiment.panel.ids)
            labels = self.measure(fresh, study, columns["feature"][groups != 0], "screened")
            cleanliness[groups != 0] = screening.cleanliness(table_of(labels))
        return {"screen": groups, "fresh_cleanliness": cleanliness}

    def _write(self, columns: Columns) -> None:
        setup, experiment, path = self.setup, self.experiment, self.folder.path
        write_table(path / store.FEATURES, table_of(columns))
        chosen = {
            "tokens": setup.tokens.numpy(),
            "features": columns["feature"],
            "contexts": columns["contexts"],
            "panel": experiment.panel.ids.cpu().numpy(),
        }
        if len(setup.fresh_tokens):
            chosen["fresh_tokens"] = setup.fresh_tokens.numpy()
        _write_arrays(path / store.SELECTION, chosen)
        details = {name: columns[name] for name in ("moved", "moved_by", "top_activations")}
        _write_arrays(path / store.DETAILS, details)
        top = np.unique(columns["contexts"][:, :TOP_CONTEXTS]).tolist()
        texts = setup.tokenizer.batch_decode(setup.tokens[top, int(setup.bos) :])
        write_text(path / store.TEXTS, json.dumps(dict(zip(top, texts, strict=True)), indent=0))

        self.manifest.seconds = {
            stage: round(seconds, 2) for stage, seconds in self.stopwatch.seconds.items()
        }
        self.manifest.findings = Findings(
            saes={"steered": experiment.survey.health, "downstream": experiment.downstream_health},
            zero_push_error=experiment.zero_push_error,
            eligible=len(selection.eligible_features(experiment.survey.frequency, self.plan.study)),
            padded=setup.tokens[:, -1].tolist().count(setup.tokenizer.eos_token_id),
            panel=len(experiment.panel.ids),
            alpha=shared_alpha(columns),
            neuronpedia_id=setup.steered.metadata.neuronpedia_id,
        )
        self.folder.save(self.manifest, store.FEATURES, store.SELECTION, store.DETAILS, store.TEXTS)


def shared_alpha(columns: Columns) -> float | None:
    alphas = np.unique(columns["alpha"])
    return float(alphas[0]) if len(alphas) == 1 else None


def table_of(columns: Columns) -> pd.DataFrame:
    table = pd.DataFrame({name: values for name, values in columns.items() if values.ndim == 1})
    leading = ["feature", "crowding", "frequency", "act_mag", "collateral"]
    return table[leading + [name for name in table if name not in leading]]


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def _write_arrays(path: Path, arrays: Columns) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _kept_part(path: Path) -> Columns | None:
    # A zip file carries checksums, so a damaged part fails to load and is measured again.
    with suppress(OSError, ValueError, EOFError, BadZipFile, zlib.error), path.open("rb") as file:
        return dict(np.load(file))
    return None
