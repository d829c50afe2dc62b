"""This suite beside the notebook's method, on one machine: `python -m benchmarks.speed FOLDER`."""

import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer

from benchmarks import stand_ins
from benchmarks.timing import Cost, cost_of, header, row, seconds_of
from replication.measure.device import choose_device, float32_kernels
from replication.measure.inputs.sae import load_dictionary
from replication.study.load import resolve_study
from tests.oracle import Oracle, count_range

GPT2_HOOKS = ["blocks.8.hook_resid_pre", "blocks.10.hook_resid_pre"]
PYTHIA_HOOKS = ["blocks.4.hook_resid_post", "blocks.5.hook_resid_post"]
TIMED_FEATURES, CLEAN_BATCH = 4, 32


@dataclass(frozen=True)
class Timed:
    folder: Path
    cost: Cost
    stages: dict[str, float]
    features: int

    @property
    def per_feature(self) -> float:
        return self.stages["steering"] / self.features


@dataclass(frozen=True)
class Baseline:
    clean_pass: float
    per_feature: float

    def study(self, features: int = 300) -> float:
        return self.clean_pass + features * self.per_feature


def run(
    study: Path, device: torch.device, name: str, *options: object, cold: bool = False
) -> Timed:
    folder, cache = study.parent / name, study.parent / "cache"
    for stale in (folder, cache) if cold else (folder,):
        shutil.rmtree(stale, ignore_errors=True)
    words = ("-m", "replication", "run", study, "--out", folder, "--device", device, *options)
    cost = cost_of(*words, REPLICATION_CACHE_DIR=str(cache))
    stages = json.loads((folder / "manifest.json").read_text())["seconds"]
    return Timed(folder, cost, stages, len(pd.read_csv(folder / "features.csv")))


def baseline(study: Path, ours: Timed, device: torch.device, rounding: float = 1e-4) -> Baseline:
    """Time the notebook's method on a few of a run's features, and hold the run to its counts."""
    settings, chosen = resolve_study(study).study, np.load(ours.folder / "selection.npz")
    saes = [load_dictionary(sae, "", device).sae for sae in (settings.steered, settings.downstream)]
    oracle = Oracle(settings.model, *saes, device=str(device))
    tokens, table = chosen["tokens"], pd.read_csv(ours.folder / "features.csv")

    def clean(number: int) -> float:
        return oracle.forward(tokens[number * CLEAN_BATCH :][:CLEAN_BATCH])[0].sum().item()

    def steer(number: int) -> None:
        contexts = tokens[chosen["contexts"][number]]
        changes = oracle.steer(contexts, table["feature"][number], chosen["panel"])[0]
        least, most = count_range(changes, rounding=rounding)
        if not least - 1e-9 <= table["collateral"][number] <= most + 1e-9:
            raise SystemExit(f"Row {number} of {ours.folder} is not in [{least}, {most}].")

    clean(0)
    per_batch, per_feature = (
        median(seconds_of(partial(work, number)) for number in range(TIMED_FEATURES))
        for work in (clean, steer)
    )
    return Baseline(per_batch * len(tokens) / CLEAN_BATCH, per_feature)


def peak_flops(device: torch.device) -> float:
    left, right = torch.randn(1024, 768, device=device), torch.randn(768, 3072, device=device)

    def products() -> Any:
        for _ in range(20):
            product = left @ right
        return product[0, 0].item()

    with float32_kernels(device):
        return 20 * 2 * 1024 * 768 * 3072 / min(seconds_of(products) for _ in range(10))


def show(what: str, timed: Timed, theirs: float, target: str = "") -> None:
    cost = timed.cost
    ratio, peak = f"{theirs / cost.seconds:.0f}", f"{cost.gigabytes:.2f} GB"
    row(what, f"{theirs:.0f} s", f"{cost.seconds:.1f} s", ratio, target, peak)


def show_steering(what: str, timed: Timed, theirs: Baseline, target: str = "") -> None:
    times = f"{theirs.per_feature:.2f} s", f"{1000 * timed.per_feature:.1f} ms"
    row(what, *times, f"{theirs.per_feature / timed.per_feature:.0f}", target, "")


def show_shares(cold: Timed, many: Timed, peak: float) -> None:
    """The arithmetic that GPT-2 needs at layers 8 to 10, counting matrix products alone."""
    width, d_sae, contexts = 768, 24_576, 2048
    block, product = 24 * width**2, 2 * width
    pair = 2 * block + 2 * product * 2048
    header("stage", "seconds", f"share of the measured peak, {peak / 1e9:.0f} GFLOP/s")
    for timed, stage, flops in (
        (cold, "loading", 0),
        (cold, "clean pass", contexts * (48 * 9.25 + 2) * block),
        (cold, "health checks", 16 * (48 * 10 + 6) * block),
        (cold, "encoding", contexts * product * (4 * d_sae + 2048)),
        (cold, "predictors", cold.features * product * d_sae),
        (cold, "steering", cold.features * 48 * pair),
        (many, "predictors", many.features * product * d_sae),
        (many, "scatter model", many.features * product * (2 * 3072 + 2048)),
        (many, "steering", many.features * 48 * pair),
    ):
        seconds = timed.stages[stage]
        share = f"{flops / seconds / peak:.0%}" if flops else ""
        row(f"{stage}, {timed.features} features", f"{seconds:.1f}", share)
    row("imports, judging and reports", f"{cold.cost.seconds - sum(cold.stages.values()):.1f}", "")


def main(
    folder: Path,
    device: str = "cpu",
    random_weights: bool = False,
    ten_times: bool = True,
    other_shapes: bool = True,
) -> None:
    """FOLDER keeps the stand-in SAEs between runs, and needs 20 GB free."""
    folder, where = folder.resolve(), choose_device(device)
    folder.mkdir(parents=True, exist_ok=True)
    corpus, model = folder / "corpus.txt", "openai-community/gpt2"
    if random_weights:
        model = str(folder / "random-gpt2")
        stand_ins.save_random_gpt2(Path(model), corpus)
    else:
        stand_ins.save_corpus(corpus)
    gpt2 = stand_ins.save_studies(
        folder / Path(model).name, model, GPT2_HOOKS, 24_576, corpus, where
    )

    study = gpt2["standard"]
    cold = run(study, where, "cold", cold=True)
    theirs = baseline(study, cold, where)
    header("what", "notebook's method", "this suite", "times faster", "target", "peak memory")
    show_steering("steering, per feature", cold, theirs, "500")
    show("300 features, cold, whole process", cold, theirs.study(), "25")
    second = run(study, where, "second", "--seed", 1, "--alpha", 2)
    show("a second run, another seed and alpha", second, theirs.study(), "100")
    many = run(study, where, "many", "--features", 7500, cold=True)
    show("7,500 features, cold, against their 300", many, theirs.study(), "10")
    show_steering("steering, per feature, of 7,500", many, theirs)
    labelled = run(study, where, "labels", "--measure", "labels")
    show_steering("steering with all labels, per feature", labelled, theirs, "100")
    show("300 features with all labels, cold", labelled, theirs.study())
    if ten_times:
        long = run(study, where, "long", "--contexts", 20_480, cold=True)
        show("300 features, 20,480 contexts", long, theirs.study() + 9 * theirs.clean_pass)
    if other_shapes:
        others = {"GPT-2, TopK": gpt2["topk"]}
        if not random_weights:
            name = "EleutherAI/pythia-70m-deduped"
            pythia = stand_ins.save_studies(
                folder / "pythia", name, PYTHIA_HOOKS, 32_768, corpus, where
            )
            others |= {"Pythia-70M, ReLU": pythia["standard"], "Pythia-70M, TopK": pythia["topk"]}
        for label, other in others.items():
            timed = run(other, where, other.stem, cold=True)
            their_own = baseline(other, timed, where, 2e-3 if "Pythia" in label else 1e-4)
            show_steering(f"{label}: steering, per feature", timed, their_own)
            show(f"{label}: 300 features, cold", timed, their_own.study())
    show_shares(cold, many, peak_flops(where))
    with float32_kernels(where):
        helped = baseline(study, cold, where)
    print(f"\nOn our kernels the notebook's method takes {helped.per_feature:.2f} s a feature.")


if __name__ == "__main__":
    typer.run(main)
