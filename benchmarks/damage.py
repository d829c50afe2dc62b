"""Renew the damage figures of `docs/findings.md`: `python -m benchmarks.damage PYTHIA_PAIR`.

The runs go to `runs/`. PYTHIA_PAIR is trained on the text of `python -m replication.train.text`:

    replication train --model EleutherAI/pythia-70m-deduped --corpus training.txt \\
        --steered-hook blocks.3.hook_resid_post --downstream-hook blocks.4.hook_resid_post \\
        --architecture topk --width 2048 --l0 48 --tokens 200000 --steps 1000 --out PYTHIA_PAIR

Its SAEs explain 0.96 and 0.90 of the variance.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import replication
from benchmarks.pages import FINDINGS, markdown_table, renew, rho
from replication.columns.damage import RANDOM_DIRECTIONS
from replication.device.settings import float32_on
from replication.judge.assessment import Assessment
from replication.load.model_files import ModelSource
from replication.load.sites import Site
from replication.ranking.generation import PROMPT_TOKENS, generate
from replication.run_folder.store import RunFolder

DOSES = [0.1, 0.4, 0.8]
PYTHIA = "EleutherAI/pythia-70m-deduped"
PREDICTORS = {
    "collateral at alpha 1": {"x": "collateral"},
    "crowding": {"x": "crowding"},
    "crowding, with controls": {"x": "crowding", "controls": ["frequency", "act_mag"]},
    "`damage_predicted`": {"x": "damage_predicted"},
}
GROUP, PROMPTS = 20, 16
ORDERS = ("broad_per_damage", "on_target_per_damage", "damage")
# A feature repeats itself if it lowers the share of distinct tokens by over this many points.
REPEATS = 10


def dose_curve(run: Assessment) -> str:
    """Damage at each dose, and the count over the threshold when the final token gets that dose."""
    table, found = run.evidence.table, run.evidence.manifest.findings
    random, columns = pd.read_csv(run.evidence.path / "random.csv"), []
    for dose in DOSES:
        alpha, damage = round(dose / found.alpha_share), f"damage_at_{dose:g}"
        counted = replication.run("gpt2-mini", alpha=alpha).evidence.table
        count = np.median(counted.numbers("collateral"))
        columns.append(
            {
                "dose, on GPT-2": f"{dose:.0%}",
                "median damage, in nats": f"{np.median(table.numbers(damage)):.3f}",
                "the same for random directions": f"{random[damage].median():.3f}",
                "rho of crowding with damage": rho(table, "crowding", damage),
                "median collateral": f"{count:.0f}",
                "rho of crowding with that": rho(counted, "crowding", "collateral"),
            }
        )
    header, *rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    return markdown_table(header, rows)


def predictors(runs: dict[str, Assessment]) -> str:
    tables = [run.evidence.table for run in runs.values()]
    rows = [
        [label, *(rho(table, y="damage", **keys) for table in tables)]
        for label, keys in PREDICTORS.items()
    ]
    return markdown_table(["predictor", *runs], rows)


def cost_of_prediction(run: Assessment) -> float:
    """As a share of what measuring the damage of the whole dictionary would take."""
    manifest = run.evidence.manifest
    directions = (len(run.evidence.table) + RANDOM_DIRECTIONS) * (len(manifest.study["doses"]) or 1)
    whole = manifest.seconds["damage"] / directions * manifest.findings.saes["steered"].features
    return manifest.seconds["predicting damage"] / whole


def generated_text(path: Path, chosen_on: Path) -> str:
    """What the first features of three orders do to sampled text.

    The first order was chosen on another run's features, and on the corpus's first openings.
    """
    manifest, seen = RunFolder(path).finished(), np.load(chosen_on / "selection.npz")["features"]
    chosen, details = np.load(path / "selection.npz"), dict(np.load(path / "details.npz"))
    groups = {}
    for by in ORDERS:
        ranked = replication.rank(path, by=by)["feature"]
        groups[f"`{by}`"] = ranked[~ranked.isin(seen)][:GROUP]
    measured = {tuple(row[:PROMPT_TOKENS]) for row in chosen["damage_tokens"]}
    others = [row for row in chosen["tokens"][:, :PROMPT_TOKENS] if tuple(row) not in measured]
    rows = dict(zip(chosen["features"], range(len(ranked)), strict=True))
    with float32_on(None) as device:
        model = ModelSource(manifest.study["model"]).load(device)
        site = Site.of(manifest.findings.saes["steered"].hook, "")
        prompts = torch.tensor(np.array(others[-PROMPTS:]), device=device)

        def sample(vector: np.ndarray) -> tuple[np.ndarray, float, float]:
            text = generate(model, site, prompts, torch.from_numpy(vector).to(device), seed=1)
            logits = model.all_logits(torch.cat([prompts, text], 1))[:, PROMPT_TOKENS - 1 : -1]
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), text.flatten())
            distinct = np.mean([len(set(row)) / len(row) for row in text.tolist()])
            return text.cpu().numpy(), loss.item(), distinct

        clean, clean_loss, clean_distinct = sample(0 * details["steering_vector"][0])

        @cache
        def changes(feature: int) -> list[float]:
            text, loss, distinct = sample(details["steering_vector"][rows[feature]])
            promoted = details["promoted"][rows[feature]]
            gain = np.isin(text, promoted).mean() - np.isin(clean, promoted).mean()
            return [100 * gain, loss - clean_loss, 100 * (distinct - clean_distinct)]

        found = {name: np.array(list(map(changes, ids))) for name, ids in groups.items()}
    lines = [
        [name, *(f"{x:+z.2f}" for x in np.median(one, axis=0)), str((one[:, 2] < -REPEATS).sum())]
        for name, one in found.items()
    ]
    names = ["promoted tokens, % of the text", "loss, in nats a token", "distinct tokens, %"]
    return markdown_table([f"first {GROUP} by", *names, "features that repeat"], lines)


def main(pythia_pair: str) -> None:
    gpt2 = replication.run("gpt2-mini", doses=DOSES, measure="damage_predicted")
    held_out = replication.run("gpt2-mini", measure="damage", seed=1)
    roles = {role: Path(pythia_pair) / role for role in ("steered", "downstream")}
    pythia = replication.run(model=PYTHIA, measure=["damage", "damage_predicted"], **roles)
    runs = {"GPT-2": gpt2, "Pythia-70M": pythia}
    blocks = {
        "predictors": predictors(runs),
        "doses": dose_curve(gpt2),
        "generated": generated_text(held_out.evidence.path, gpt2.evidence.path),
    }
    renew(FINDINGS, blocks)
    for name, run in runs.items():
        print(f"{name}: predicting damage costs {cost_of_prediction(run):.1%} of measuring it.")


if __name__ == "__main__":
    main(*sys.argv[1:])
