"""Renew the grid's table in `docs/findings.md`: `python -m benchmarks.grid [SAES]`.

SAES is the folder that `replication train --grid fixtures/grid/grid.yaml` wrote. With it, every
pair is first measured again, and its table is kept in `fixtures/grid`.
"""

import sys
from pathlib import Path

import pandas as pd

import replication
from benchmarks.pages import FINDINGS, markdown_table, renew, rho
from replication import bundled
from replication.documents import read_yaml

GRID = bundled.FIXTURES / "grid"
KEPT = ["feature", "crowding", "frequency", "act_mag", "collateral", "direct_path"]


def measure(saes: Path) -> None:
    pairs = {name: saes / name for name in read_yaml(GRID / "grid.yaml")}
    rows = []
    for name, pair in ({"gpt2-mini": bundled.FIXTURES / "gpt2-mini"} | pairs).items():
        roles = {role: pair / role for role in ("steered", "downstream")}
        evidence = replication.run("gpt2-mini", features="all", **roles).evidence
        table = pd.read_csv(evidence.table.path)[KEPT]
        table.to_csv(GRID / f"{name}.csv", index=False, float_format="%.7g")
        health = evidence.manifest.findings.saes
        rows += [{"pair": name, "role": role, **health[role].model_dump()} for role in roles]
    pd.DataFrame(rows).to_csv(GRID / "health.csv", index=False, float_format="%.4g")


def table() -> str:
    rows = []
    for name, health in pd.read_csv(GRID / "health.csv").groupby("pair", sort=False):
        assessment = replication.check(GRID / f"{name}.csv")
        headline = [one for one in assessment.results if one.claim.group == "headline"]
        rows.append(
            [
                f"`{name}`",
                ", ".join(f"{share:.2f}" for share in health["variance_explained"]),
                ", ".join(f"{l0:.0f}" for l0 in health["l0"]),
                f"{len(assessment.evidence.table):,}",
                *(f"{one.estimate.value:z.2f} {one.outcome}" for one in headline),
                rho(assessment.evidence.table, "direct_path", "collateral"),
            ]
        )
    header = ["pair", "variance explained", "L0", "features", *(one.id for one in headline)]
    return markdown_table([*header, "`direct_path`"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(Path(sys.argv[1]))
    renew(FINDINGS, {"grid": table()})
