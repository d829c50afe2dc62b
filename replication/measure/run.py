"""Measure a study into its run folder, or go on from where that folder stopped."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from replication.columns.chunk import Columns
from replication.columns.damage import measure_baseline
from replication.columns.damage_predicted import FITTED_CONTEXTS, predict_damage
from replication.device.digest import tokens_digest
from replication.errors import ReplicationError
from replication.load.inputs import Inputs, load_inputs
from replication.measure import screening
from replication.measure.runner import TOP_CONTEXTS, Runner
from replication.measure.variants import add_variants
from replication.progress import Stopwatch, say
from replication.run_folder import identity, store
from replication.run_folder.cache import Cache
from replication.run_folder.manifest import BackendChoice, Manifest, RunSummary
from replication.run_folder.store import RunFolder, table_of
from replication.steer import selection
from replication.study.resolve import ResolvedStudy

DEFAULT_PARENT = Path("runs")


@contextmanager
def measured(
    resolved: ResolvedStudy,
    out: Path | None,
    device: torch.device,
    cache: Cache | None,
    command: str,
    probe_command: str | None,
) -> Iterator[Path]:
    """Finish the study's run, and its variants if it is probed; then yield its locked folder."""
    study, stopwatch = resolved.study, Stopwatch()
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    say(f"Measuring {resolved.name} on {where}.")
    with stopwatch("loading"):
        inputs = load_inputs(resolved, device)
        hashes, fresh_tokens = inputs.hashes(study.needs_whole_model), None
        if "screening" in study.families:
            fresh_tokens = screening.fresh_contexts(study, inputs)
            hashes["fresh tokens"] = tokens_digest(fresh_tokens)
    wanted = _manifest(resolved, inputs, hashes, command)
    folder = RunFolder(out or DEFAULT_PARENT / f"{resolved.name}-{wanted.identity[:10]}")
    folder.refuse_other_contents(resolved.name, identity.settings(resolved))
    with folder.locked():
        manifest = folder.claim(wanted)
        runner = Runner(study, inputs, cache, folder.work, stopwatch)
        try:
            with runner.open_passes:
                if manifest.findings is None:
                    _finish(runner, fresh_tokens, folder, manifest)
                else:
                    say(f"{folder.path} already holds this run.")
                if probe_command:
                    add_variants(runner, resolved, folder, manifest, probe_command)
                yield folder.path
        except ReplicationError:
            if manifest.findings is None and not any(folder.work.glob("*.npz")):
                folder.abandon()
            raise
        except (KeyboardInterrupt, OSError):
            say(f"Stopped. The same command goes on from what {folder.path} holds.")
            raise
        folder.tidy()


def _manifest(
    resolved: ResolvedStudy, inputs: Inputs, hashes: dict[str, str], command: str
) -> Manifest:
    decided, device = {"centred": inputs.centred, "bos": inputs.bos}, inputs.model.device.type
    return Manifest(
        identity=identity.of(resolved, decided | hashes | {"device": device}),
        name=resolved.name,
        study=identity.recorded_study(resolved, revision=inputs.revision, **decided),
        changed=list(resolved.changed),
        command=command,
        trained_on=inputs.trained_on,
        hashes=hashes,
        versions=identity.versions(),
        device=device,
    )


def _finish(
    runner: Runner, fresh_tokens: Tensor | None, folder: RunFolder, manifest: Manifest
) -> None:
    study, inputs, evaluator = runner.study, runner.inputs, runner.evaluator
    if study.measures_damage:
        evaluator.check(FITTED_CONTEXTS if "damage_predicted" in study.families else 0)
    clean = runner.clean
    features = selection.choose_features(clean.activations["steered"].frequency, study)
    columns = runner.measure_study("features", clean, study, features)
    summary, tables = _summary(runner, columns), {}
    chosen = {"tokens": inputs.tokens.numpy(), "features": features}
    chosen["contexts"] = columns.pop("contexts")
    if inputs.downstream:
        chosen["panel"] = clean.panel.ids.cpu().numpy()

    if fresh_tokens is not None:
        screened, fresh_arrays = screening.screen(runner, table_of(columns), fresh_tokens)
        columns |= screened
        chosen |= fresh_arrays
    if "damage" in study.families:
        chosen["damage_tokens"] = evaluator.contexts.cpu().numpy()
        with runner.stopwatch("damage"):
            tables[store.RANDOM] = random = measure_baseline(evaluator)
        summary.median_damage = {
            "features": float(np.median(columns["damage"])),
            "random directions": float(random["damage"].median()),
        }
    if "damage_predicted" in study.families:
        with runner.stopwatch("predicting damage"):
            tables[store.PREDICTED] = predicted = predict_damage(evaluator, clean)
        for name in ("damage_predicted", "dose"):
            columns[name] = predicted[name].to_numpy()[features]

    top = np.unique(chosen["contexts"][:, :TOP_CONTEXTS]).tolist()
    texts = inputs.tokenizer.batch_decode(inputs.tokens[top, int(inputs.bos) :].tolist())
    manifest.findings, manifest.seconds = summary, runner.stopwatch.rounded()
    files = {
        store.FEATURES: table_of(columns),
        store.SELECTION: chosen,
        store.DETAILS: {name: values for name, values in columns.items() if values.ndim > 1},
        store.TEXTS: json.dumps(dict(zip(top, texts, strict=True)), indent=0),
    }
    folder.save(manifest, files | tables)


def _summary(runner: Runner, columns: Columns) -> RunSummary:
    study, inputs, clean = runner.study, runner.inputs, runner.clean
    activations = clean.activations["steered"]
    coefficients = abs(selection.coefficients(columns, activations, study)).mean(1)
    norms = coefficients * inputs.steered.W_dec[columns["feature"]].norm(dim=1).cpu().numpy()
    choice = runner.choice
    return RunSummary(
        saes=clean.health,
        backend=BackendChoice(name=choice.way.name, error=choice.error, reason=choice.reason),
        eligible=len(selection.eligible_features(activations.frequency, study)),
        padded=int((inputs.tokens[:, -1] == inputs.end_of_text).sum()),
        panel=len(clean.panel.ids) if inputs.downstream else 0,
        alpha=selection.shared_alpha(columns["alpha"]),
        alpha_share=float(np.median(norms)) / clean.streams["steered"].norm(dim=1).mean().item(),
        dose=study.dose if study.measures_damage else None,
        neuronpedia_id=inputs.steered.metadata.neuronpedia_id,
    )
