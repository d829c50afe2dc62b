"""Measure a study into its run folder, or go on from where that folder stopped."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from replication.cache import Cache
from replication.columns.chunk import Columns, Ids, Unsteered, joined
from replication.device.budget import slices
from replication.device.digest import digest
from replication.errors import ReplicationError
from replication.files import replacing, write_text
from replication.load.inputs import Inputs, load_inputs
from replication.measure.runner import TOP_CONTEXTS, Pipeline, family_module
from replication.progress import Stopwatch, say
from replication.run_folder import identity, store
from replication.run_folder.manifest import BackendChoice, Manifest, RunSummary
from replication.run_folder.store import RunFolder
from replication.run_folder.table import table_of
from replication.steer import selection
from replication.steer.backend import Backend
from replication.steer.choice import choose_backend
from replication.study.families import FAMILIES
from replication.study.resolve import ResolvedStudy
from replication.study.schema import Study

DEFAULT_PARENT = Path("runs")


@contextmanager
def open_run(
    resolved: ResolvedStudy,
    out: Path | None,
    device: torch.device,
    cache: Cache | None,
    command: str,
) -> Iterator["Run"]:
    """Load a study and hold its folder, in which the run is finished by the time it is yielded."""
    stopwatch = Stopwatch()
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    say(f"Measuring {resolved.name} on {where}.")
    with stopwatch("loading"):
        inputs = load_inputs(resolved.study, resolved.objects, device)
        hashes = inputs.hashes(resolved.study.needs_whole_model)
    decided = {"centred": inputs.centred, "bos": inputs.bos}
    wanted = Manifest(
        identity=identity.of(resolved, decided | hashes | {"device": device.type}),
        name=resolved.name,
        study=identity.recorded_study(resolved, revision=inputs.revision, **decided),
        changed=list(resolved.changed),
        command=command,
        trained_on=inputs.trained_on,
        hashes=hashes,
        versions=identity.versions(),
        device=device.type,
    )
    folder = RunFolder(out or DEFAULT_PARENT / f"{resolved.name}-{wanted.identity[:10]}")
    folder.refuse_other_contents(resolved.name, identity.settings(resolved))
    with folder.locked():
        run = Run(resolved, inputs, folder, folder.claim(wanted), cache, stopwatch)
        try:
            with run.clean_passes:
                if run.manifest.findings is None:
                    run.finish()
                else:
                    say(f"{folder.path} already holds this run.")
                yield run
        except ReplicationError:
            if run.manifest.findings is None and not any(folder.work.glob("*.npz")):
                folder.abandon()
            raise
        except (KeyboardInterrupt, OSError):
            say(f"Stopped. The same command goes on from what {folder.path} holds.")
            raise
        folder.tidy()


@dataclass
class Run:
    """A study and the folder that it is measured into. Nothing else writes data there."""

    resolved: ResolvedStudy
    inputs: Inputs
    folder: RunFolder
    manifest: Manifest
    cache: Cache | None
    stopwatch: Stopwatch
    clean_passes: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def _backend(self) -> tuple[Backend, BackendChoice]:
        with self.stopwatch("comparing backends"):
            return choose_backend(self.inputs, self.resolved.study)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.inputs, self._backend[0], self.cache, self.folder.work, self.stopwatch)

    @cached_property
    def unsteered(self) -> Unsteered:
        """The study's own contexts."""
        reading = self.pipeline.read(self.inputs.tokens, self.resolved.study)
        return self.clean_passes.enter_context(reading)

    def measure(
        self,
        unsteered: Unsteered,
        study: Study,
        features: Ids,
        name: str,
        alphas: NDArray[np.float64] | None = None,
    ) -> Columns:
        """Measure group after group, keeping each on disk and skipping those that are there."""
        if alphas is None:
            alphas = selection.choose_alphas(unsteered.activations, features, study)
        parts = []
        for rows in slices(len(features), unsteered.clean.budget.features):
            key = digest([identity.versions(), study.model_dump(), features[rows].tolist()])
            path = self.folder.work / f"{name}-{key}.npz"
            part = _kept_part(path)
            if part is None:
                stage = f"Steering {name} {rows.start + 1}-{rows.stop} of {len(features)}"
                say(f"{stage}.")
                part = self.pipeline.measure(unsteered, study, features[rows], alphas[rows], stage)
                with replacing(path) as file:
                    np.savez(file, **part)  # type: ignore[arg-type]
            parts.append(part)
        return joined(parts)

    def finish(self) -> None:
        study = self.resolved.study
        features = selection.choose_features(self.unsteered.activations.frequency, study)
        columns = self.measure(self.unsteered, study, features, "features")
        fresh_selection: Columns = {}
        files: dict[str, pd.DataFrame] = {}

        def measure_fresh(rows: Ids) -> pd.DataFrame:
            with self.pipeline.read(self.inputs.fresh_tokens, study, is_fresh=True) as fresh:
                assert fresh.watched is not None
                fresh_selection["fresh_panel"] = fresh.watched.panel.ids.cpu().numpy()
                # Each feature keeps the coefficient that it has in the table.
                found = self.measure(
                    fresh, study, features[rows], "screened", columns["alpha"][rows]
                )
            del found["contexts"]
            return pd.DataFrame(found)

        for name, family in study.families.items():
            if family.whole_table:
                columns |= family_module(name).measure_table(
                    table_of(columns), study, measure_fresh
                )
            if family.file:
                with self.stopwatch(family.stage):
                    table = family_module(name).measure_file(self.unsteered, self.inputs)
                files[family.file] = table
                if "feature" in table:
                    rows = table.set_index("feature").loc[features]
                    columns |= {key: rows[key].to_numpy() for key in table if key not in columns}
        self._write_data(columns, fresh_selection)
        self._summarise(columns, files)
        self.add_tables(files, store.FEATURES, store.SELECTION, store.DETAILS, store.TEXTS)

    def add_tables(self, tables: dict[str, pd.DataFrame], *written: str) -> None:
        """Write further files, and the manifest that vouches for them and for those `written`."""
        for name, table in tables.items():
            _write_table(self.folder.path / name, table)
        self.folder.save(self.manifest, *written, *tables)

    def _write_data(self, columns: Columns, fresh_selection: Columns) -> None:
        inputs, path = self.inputs, self.folder.path
        _write_table(path / store.FEATURES, table_of(columns))
        chosen = {
            "tokens": inputs.tokens.numpy(),
            "features": columns["feature"],
            "contexts": columns["contexts"],
        }
        if watched := self.unsteered.watched:
            chosen["panel"] = watched.panel.ids.cpu().numpy()
        if "damage" in columns:
            chosen["damage_tokens"] = self.unsteered.steerable.contexts.cpu().numpy()
        if len(inputs.fresh_tokens):
            chosen["fresh_tokens"] = inputs.fresh_tokens.numpy()
        _write_arrays(path / store.SELECTION, chosen | fresh_selection)
        details = {name: values for name, values in columns.items() if values.ndim > 1}
        del details["contexts"]
        _write_arrays(path / store.DETAILS, details)
        top = np.unique(columns["contexts"][:, :TOP_CONTEXTS]).tolist()
        texts = inputs.tokenizer.batch_decode(inputs.tokens[top, int(inputs.bos) :].tolist())
        write_text(path / store.TEXTS, json.dumps(dict(zip(top, texts, strict=True)), indent=0))

    def _summarise(self, columns: Columns, files: dict[str, pd.DataFrame]) -> None:
        inputs, unsteered = self.inputs, self.unsteered
        eligible = selection.eligible_features(unsteered.activations.frequency, self.resolved.study)
        self.manifest.seconds = {
            stage: round(seconds, 2) for stage, seconds in self.stopwatch.seconds.items()
        }
        sizes = (
            abs(columns["alpha"])
            * inputs.steered.W_dec[columns["feature"]].norm(dim=1).cpu().numpy()
        )
        self.manifest.findings = RunSummary(
            saes=unsteered.health,
            backend=self._backend[1],
            eligible=len(eligible),
            padded=int((inputs.tokens[:, -1] == inputs.end_of_text).sum()),
            panel=len(unsteered.watched.panel.ids) if unsteered.watched else 0,
            alpha=shared_alpha(columns),
            alpha_share=float(np.median(sizes)) / unsteered.clean.steered.norm(dim=1).mean().item(),
            neuronpedia_id=inputs.steered.metadata.neuronpedia_id,
        )
        if "dose" in columns:
            self.manifest.findings.dose = self.resolved.study.dose
        if "damage" in columns:
            random = files[str(FAMILIES["damage"].file)]["damage"]
            self.manifest.findings.median_damage = {
                "features": float(np.median(columns["damage"])),
                "random directions": float(random.median()),
            }


def shared_alpha(columns: Columns) -> float | None:
    alphas = np.unique(columns["alpha"])
    return float(alphas[0]) if len(alphas) == 1 else None


def _write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def _write_arrays(path: Path, arrays: Columns) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _kept_part(path: Path) -> Columns | None:
    # A zip file carries checksums, so a damaged part fails to load and is measured again.
    with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
        return dict(np.load(file))
    return None
