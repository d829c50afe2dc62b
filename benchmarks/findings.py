"""Renew the figures on `gpt2-mini` in `docs/findings.md`: `python -m benchmarks.findings [RUN]`.

RUN is a finished `replication probe gpt2-mini --features all`. Without it, that is measured first.
"""

import sys

import replication
from benchmarks.pages import (
    FINDINGS,
    MEASURES,
    claim_table,
    headline_cells,
    markdown_table,
    renew,
    rho,
)
from replication.judge.assessment import Assessment
from replication.judge.tables import Table
from replication.report import figures, markdown, robustness_view
from replication.report.blocks import Grid

DIRECT_PATH = {
    "`direct_path`": {"x": "direct_path"},
    "`direct_path_scatter`": {"x": "direct_path_scatter"},
    "crowding, `direct_path` held fixed": {"x": "crowding", "controls": ["direct_path"]},
}
# The suffix of each variant's columns, for those that measure visible collateral anew.
VISIBLE_VARIANTS = {
    "alpha 0.5": "alpha_half",
    "alpha 1, the study itself": "alpha_one",
    "alpha 2": "alpha_two",
    "alpha 4": "alpha_four",
    "alpha feature-p95": "alpha_own",
    "cut padded": "padded",
    "cut packed": "packed",
    "placebo": "placebo",
}


def both_measures(table: Table) -> str:
    """The five headline claims, null share and the mean count, under each measure."""
    columns = [headline_cells(table, y) for y in MEASURES.values()]
    rows = [[id_, *(column[id_] for column in columns)] for id_ in columns[0]]
    rows.append(["rho of null share", *(rho(table, "null_share", y) for y in MEASURES.values())])
    rows.append(["mean count", *(f"{table.numbers(y).mean():.1f}" for y in MEASURES.values())])
    return markdown_table(["", *MEASURES], rows)


def crowding_by_variant(table: Table) -> str:
    rows = [
        [label, *(rho(table, f"crowding_{name}", f"{y}_{name}") for y in MEASURES.values())]
        for label, name in VISIBLE_VARIANTS.items()
    ]
    return markdown_table(["rho of crowding", *MEASURES], rows)


def direct_path(table: Table) -> str:
    rows = [
        [label, *(rho(table, y=y, **keys) for y in MEASURES.values())]
        for label, keys in DIRECT_PATH.items()
    ]
    return markdown_table(["rho of", *MEASURES], rows)


def variants(assessment: Assessment) -> str:
    """The table of outcomes, with its notes, and the specification curve, which this saves."""
    section = robustness_view.section(assessment.probes)
    (curve,) = section.pictures
    with figures.style():
        (FINDINGS.parent / "figures" / "specifications.svg").write_bytes(curve.draw())
    parts = [markdown.table(one) if isinstance(one, Grid) else one.text for one in section.blocks]
    picture = "![The specification curve](figures/specifications.svg)"
    return "\n\n".join([*parts, picture, curve.caption])


def main(run: str | None = None) -> None:
    if run:
        assessment = replication.check(run)
    else:
        assessment = replication.run("gpt2-mini", features="all", probe=True)
    table = assessment.evidence.table
    blocks = {
        "both-measures": both_measures(table),
        "crowding-by-variant": crowding_by_variant(table),
        "variants": variants(assessment),
        "direct-path": direct_path(table),
        "our-claims": claim_table(assessment, "probes"),
    }
    renew(FINDINGS, blocks)


if __name__ == "__main__":
    main(*sys.argv[1:])
