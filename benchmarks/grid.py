"""Renew the grid's tables in `docs/findings.md`: `python -m benchmarks.grid [SAES]`.

SAES is the folder that `replication train --grid fixtures/grid/grid.yaml` wrote. With it, every
pair is first measured again, and its table is kept in `fixtures/grid`.
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from safetensors.torch import load_file
from torch.nn.functional import normalize

import replication
from benchmarks.pages import FINDINGS, MEASURES, headline_cells, markdown_table, renew, rho
from replication import bundled
from replication.documents import read_yaml
from replication.judge.table_files import read_table
from replication.load.vectors import null_share

GRID = bundled.FIXTURES / "grid"
WEIGHTS = "sae_weights.safetensors"
KEPT = [
    *("feature", "crowding", "frequency", "act_mag", "collateral", "collateral_visible"),
    *("null_share", "direct_path", "direct_path_scatter"),
]
CLAIMS_HEADER = [
    "pair",
    "crowding",
    "frequency",
    "crowding, with controls",
    "rarer half",
    "other half",
]
HEALTH_HEADER = [
    *("pair", "features", "variance explained", "L0", "crowding, common part fixed"),
    *("`direct_path`", "`direct_path_scatter`"),
]


def measure(saes: Path) -> None:
    pairs = {name: saes / name for name in read_yaml(GRID / "grid.yaml")}
    rows = []
    for name, pair in ({"gpt2-mini": bundled.FIXTURES / "gpt2-mini"} | pairs).items():
        roles = {role: pair / role for role in ("steered", "downstream")}
        evidence = replication.run("gpt2-mini", features="all", **roles).evidence
        table = pd.read_csv(evidence.table.path)[KEPT]
        steered, downstream = (load_file(folder / WEIGHTS) for folder in roles.values())
        encoders = downstream["W_enc"].T.double()
        common = normalize(encoders.mean(0), dim=0)
        table["along_mean_encoder"] = (steered["W_dec"].double() @ common).numpy()[table["feature"]]
        table.to_csv(GRID / f"{name}.csv", index=False, float_format="%.7g")
        health = evidence.manifest.findings.saes
        for role, folder in roles.items():
            row = {"pair": name, "role": role, **health[role].model_dump()}
            rows.append(row | describe_weights(folder))
    pd.DataFrame(rows).to_csv(GRID / "health.csv", index=False, float_format="%.4g")


def describe_weights(sae: Path) -> dict[str, float]:
    """The largest null share of any weight, and the encoders' median cosine with their mean."""
    weights = load_file(sae / WEIGHTS)
    encoders = weights["W_enc"].T.double()
    rows = torch.cat([encoders, weights["W_dec"], weights["b_dec"][None]])
    cosines = torch.cosine_similarity(encoders, encoders.mean(0, keepdim=True))
    return {"largest_null_share": null_share(rows).max().item(), "common": cosines.median().item()}


def tables() -> dict[str, str]:
    claims, pairs = [], []
    for name, health in pd.read_csv(GRID / "health.csv").groupby("pair", sort=False):
        table = read_table(GRID / f"{name}.csv")
        raw, visible = (headline_cells(table, column) for column in MEASURES.values())
        claims.append([f"`{name}`", *raw.values()])
        if visible != raw:
            claims.append([f"`{name}`, visible", *visible.values()])
        pairs.append(
            [
                f"`{name}`",
                f"{len(table):,}",
                ", ".join(f"{share:.2f}" for share in health["variance_explained"]),
                ", ".join(f"{l0:.0f}" for l0 in health["l0"]),
                rho(table, "crowding", "collateral", controls=["along_mean_encoder"]),
                *(rho(table, x, "collateral") for x in ("direct_path", "direct_path_scatter")),
            ]
        )
    return {
        "grid": markdown_table(CLAIMS_HEADER, claims),
        "grid-health": markdown_table(HEALTH_HEADER, pairs),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(Path(sys.argv[1]))
    renew(FINDINGS, tables())
