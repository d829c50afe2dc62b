"""Renew the probes' figures in `docs/findings.md`: `python -m benchmarks.findings [RUN]`.

RUN is a finished `replication probe gpt2-mini --features all`. Without it, that is measured first.
"""

import sys

import replication
from benchmarks.pages import FINDINGS, claim_table, markdown_table, renew, rho
from replication.report import figures, pages, probes

CANCELLATION = {
    "frequency with collateral": {},
    "frequency with crowding": {"y": "crowding"},
    "frequency with collateral, crowding held fixed": {"controls": ["crowding"]},
    "frequency with collateral, in the rarer half": {
        "half": {"column": "frequency", "side": "low"}
    },
    "frequency with collateral, in the more frequent half": {
        "half": {"column": "frequency", "side": "high"}
    },
}
MECHANISM = {
    "crowding": {"x": "crowding"},
    "crowding, `direct_path` held fixed": {"x": "crowding", "controls": ["direct_path"]},
    "`direct_path`": {"x": "direct_path"},
    "`direct_path_scatter`": {"x": "direct_path_scatter"},
    "one half of the contexts with the other": {"x": "collateral_even", "y": "collateral_odd"},
}


def main(run: str | None = None) -> None:
    if run:
        assessment = replication.check(run)
    else:
        assessment = replication.run("gpt2-mini", features="all", probe=True)
    table, seconds = assessment.evidence.table, assessment.evidence.manifest.seconds

    def correlations(rows: dict[str, dict]) -> str:
        defaults = {"x": "frequency", "y": "collateral"}
        cells = [(label, rho(table, **defaults | keys)) for label, keys in rows.items()]
        return markdown_table(("", "rho"), cells)

    with figures.style():
        curve = figures.specification_curve(assessment.probes)
    (FINDINGS.parent / "figures" / "specifications.svg").write_bytes(curve.svg)
    variants = pages.render("variants.md", [assessment], found=assessment.probes).strip()
    share = seconds["scatter model"] / seconds["steering"]
    blocks = {
        "claims": claim_table(assessment, "headline", "notebook"),
        "curve": f"![The specification curve](figures/specifications.svg)\n\n{curve.caption}",
        "variants": f"{probes.lead(assessment.probes)}\n\n{variants}",
        "cancellation": correlations(CANCELLATION),
        "mechanism": correlations(MECHANISM),
        "cost": f"Computing it took {share:.0%} as long as steering the same features.",
        "our-claims": claim_table(assessment, "probes"),
    }
    renew(FINDINGS, blocks)


if __name__ == "__main__":
    main(*sys.argv[1:])
