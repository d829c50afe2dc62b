"""This suite beside the notebook's method, on one machine: `python -m benchmarks.speed FOLDER`."""

import json
import os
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
from transformers import BloomConfig, GPT2Config

from benchmarks import stand_ins
from benchmarks.timing import Cost, cost_of, header, row, seconds_of
from replication.device.kernels import uses_onednn
from replication.device.settings import choose_device, float32_on
from replication.load.sae import load_dictionary
from replication.run_folder.cache import Cache
from replication.study.resolve import resolve_study
from tests.oracle import Oracle, count_range

GPT2_HOOKS = ["blocks.8.hook_resid_pre", "blocks.10.hook_resid_pre"]
PYTHIA_HOOKS = ["blocks.4.hook_resid_post", "blocks.5.hook_resid_post"]
TIMED_FEATURES, CLEAN_BATCH = 3, 32


@dataclass(frozen=True)
class Timed:
    folder: Path
    cost: Cost
    stages: dict[str, float]
    features: int

    @property
    def per_feature(self) -> float:
        return (self.stages["steering"] + self.stages.get("labels", 0)) / self.features

    @property
    def after_loading(self) -> float:
        return sum(self.stages.values()) - self.stages["loading"]


@dataclass(frozen=True)
class Baseline:
    clean_pass: float
    per_feature: float

    def study(self, features: int = 300) -> float:
        return self.clean_pass + features * self.per_feature


def run(
    study: Path, device: torch.device, name: str, *options: object, cold: bool = False
) -> Timed:
    folder = study.parent / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.cuda.empty_cache()  # The run sizes its batches by what this process leaves free.
    if cold:
        Cache.of_user().clear()
    words = ("-m", "replication", "run", study, "--out", folder, "--device", device, *options)
    cost = cost_of(*words)
    stages = json.loads((folder / "manifest.json").read_text())["seconds"]
    return Timed(folder, cost, stages, len(pd.read_csv(folder / "features.csv")))


def baseline(study: Path, ours: Timed, device: torch.device, rounding: float = 1e-4) -> Baseline:
    """Time the notebook's method on our kernels and a few features, and hold the run to it."""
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

    with float32_on(device):
        clean(0)
        per_batch, per_feature = (
            median(seconds_of(partial(work, number)) for number in range(TIMED_FEATURES))
            for work in (clean, steer)
        )
    return Baseline(per_batch * len(tokens) / CLEAN_BATCH, per_feature)


def peak_flops(device: torch.device) -> float:
    rows = 1024 if device.type == "cpu" else 16_384
    left, right = torch.randn(rows, 768, device=device), torch.randn(768, 3072, device=device)

    def products() -> Any:
        for _ in range(20):
            product = left @ right
        return product[0, 0].item()

    with float32_on(device):
        return 20 * 2 * rows * 768 * 3072 / min(seconds_of(products) for _ in range(10))


def show(what: str, timed: Timed, theirs: float, target: str = "") -> None:
    cost = timed.cost
    ratio, peak = f"{theirs / cost.seconds:.0f}", f"{cost.gigabytes:.2f} GB"
    row(what, f"{theirs:.0f} s", f"{cost.seconds:.1f} s", ratio, target, peak)


def show_steering(what: str, timed: Timed, theirs: Baseline, target: str = "") -> None:
    times = f"{theirs.per_feature:.2f} s", f"{1000 * timed.per_feature:.1f} ms"
    row(what, *times, f"{theirs.per_feature / timed.per_feature:.0f}", target, "")


def show_shares(cold: Timed, many: Timed, damaged: Timed, peak: float) -> None:
    """The arithmetic that GPT-2 needs at layers 8 to 10, counting matrix products alone."""
    width, d_sae, contexts = 768, 24_576, 2048
    block, product = 24 * width**2, 2 * width
    pair = 2 * block + product * 2048
    header("stage", "seconds", f"share of the measured peak, {peak / 1e9:.0f} GFLOP/s")
    for timed, stage, flops in (
        (cold, "loading", 0),
        (cold, "clean pass", contexts * (48 * 9.25 + 2) * block),
        (cold, "comparing backends", 0),
        (cold, "encoding", contexts * product * 2 * d_sae),
        (cold, "predictors", cold.features * product * d_sae),
        (cold, "steering", cold.features * 48 * pair),
        (many, "choosing contexts", 0),
        (many, "predictors", many.features * product * d_sae),
        (many, "scatter model", many.features * product * (2 * 3072 + 2048)),
        (many, "steering", many.features * 48 * pair),
        (damaged, "damage", (damaged.features + 32) * 12 * 23 * (4 * block + product * 50_257)),
    ):
        seconds = timed.stages[stage]
        share = f"{flops / seconds / peak:.0%}" if flops else ""
        row(f"{stage}, {timed.features} features", f"{seconds:.1f}", share)
    row("imports, judging and reports", f"{cold.cost.seconds - sum(cold.stages.values()):.1f}", "")


def show_gpt2(study: Path, device: torch.device) -> tuple[Timed, Timed, Baseline]:
    is_cpu = device.type == "cpu"
    cold = run(study, device, "cold", cold=True)
    theirs = baseline(study, cold, device)
    show("300 features, cold, whole process", cold, theirs.study(), "30" if is_cpu else "")
    ratio, goal = f"{theirs.study() / cold.after_loading:.0f}", "" if is_cpu else "15"
    row("the same, after imports and loading", "", f"{cold.after_loading:.1f} s", ratio, goal, "")
    second = run(study, device, "second", "--seed", 1, "--alpha", 2)
    show("a second seed and alpha", second, theirs.study(), "200" if is_cpu else "")
    many = run(study, device, "many", "--features", 7500)
    show("7,500 features, on the cached clean pass", many, 7500 * theirs.per_feature)
    show_steering("steering, per feature of 7,500", many, theirs, "750" if is_cpu else "300")
    show_steering("steering, per feature of 300", second, theirs)
    return cold, many, theirs


def show_plain_backend(folder: Path, device: torch.device) -> None:
    """BLOOM's ALiBi rules replay out. This one has the shape of GPT-2, and random weights."""
    config = BloomConfig(vocab_size=50_257, hidden_size=768, n_layer=12, n_head=12)
    model, corpus = folder / "model", folder / "corpus.txt"
    stand_ins.save_random_model(model, corpus, config, device)
    study = stand_ins.save_studies(folder, str(model), GPT2_HOOKS, 24_576, corpus, device)
    timed = run(study["standard"], device, "run", "--features", 40, "--contexts", 512)
    theirs = baseline(study["standard"], timed, device)
    show_steering("a model that replay cannot run: steering, per feature", timed, theirs, "12")


def show_large_shapes(folder: Path, device: torch.device) -> None:
    for name, shape in stand_ins.LARGE_SHAPES.items():
        model, corpus = folder / name / "model", folder / name / "corpus.txt"
        stand_ins.save_random_model(model, corpus, shape.config, device)
        studies = stand_ins.save_studies(
            folder / name, str(model), shape.hooks, shape.d_sae, corpus, device
        )
        ids = ",".join(map(str, range(shape.features)))
        timed = run(studies["standard"], device, "run", "--feature-ids", ids, cold=True)
        what = f"{name} shape, {shape.features:,} features, after loading"
        peak = f"{timed.cost.gigabytes:.2f} GB"
        row(what, "", f"{timed.after_loading:.1f} s", "", f"{shape.goal_seconds} s", peak)


def main(
    folder: Path,
    device: str = "cpu",
    random_weights: bool = False,
    labels: bool = True,
    ten_times: bool = False,
    large_shapes: bool = False,
) -> None:
    """FOLDER keeps the stand-in SAEs between runs. It needs 6 GB, and 40 with the last two."""
    folder, where = folder.resolve(), choose_device(device)
    folder.mkdir(parents=True, exist_ok=True)
    # A cache of its own, which also gives both sides one choice of kernels.
    os.environ["REPLICATION_CACHE_DIR"] = str(folder / "cache")
    corpus, model = folder / "corpus.txt", "openai-community/gpt2"
    if random_weights:
        model = str(folder / "random-gpt2")
        stand_ins.save_random_model(Path(model), corpus, GPT2Config(), where)
    else:
        stand_ins.save_corpus(corpus)
    gpt2 = stand_ins.save_studies(
        folder / Path(model).name, model, GPT2_HOOKS, 24_576, corpus, where
    )

    print(f"oneDNN products, on both sides: {uses_onednn(where)}")
    header("what", "notebook's method", "this suite", "times faster", "goal", "peak memory")
    cold, many, theirs = show_gpt2(gpt2["standard"], where)
    damaged = run(gpt2["standard"], where, "damage", "--measure", "damage")
    cost = damaged.cost
    row("300 features with damage", "", f"{cost.seconds:.0f} s", "", "", f"{cost.gigabytes:.2f} GB")
    others = {"GPT-2, TopK": gpt2["topk"]}
    if not random_weights:
        name = "EleutherAI/pythia-70m-deduped"
        pythia = stand_ins.save_studies(
            folder / "pythia", name, PYTHIA_HOOKS, 32_768, corpus, where
        )
        others |= {"Pythia-70M, ReLU": pythia["standard"], "Pythia-70M, TopK": pythia["topk"]}
    for label, other in others.items():
        timed = run(other, where, other.stem)
        their_own = baseline(other, timed, where, 2e-3 if "Pythia" in label else 1e-4)
        show_steering(f"{label}: steering, per feature of 300", timed, their_own)
    show_plain_backend(folder / "bloom", where)
    if labels:
        labelled = run(gpt2["standard"], where, "labels", "--measure", "labels", cold=True)
        show_steering("steering with labels, per feature of 300", labelled, theirs)
        show("300 features with labels, cold", labelled, theirs.study())
    if ten_times:
        long = run(gpt2["standard"], where, "long", "--contexts", 20_480, cold=True)
        show("300 features, 20,480 contexts", long, theirs.study() + 9 * theirs.clean_pass)
    if large_shapes:
        show_large_shapes(folder, where)
    show_shares(cold, many, damaged, peak_flops(where))


if __name__ == "__main__":
    typer.run(main)
