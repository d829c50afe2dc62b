"""Renew the figures on `gpt2-mini` in `docs/findings.md`: `python -m benchmarks.findings [RUN]`.

RUN is a finished `replication probe gpt2-mini --features all`. Without it, that is measured first.
"""

import sys
from collections import defaultdict

import replication
from benchmarks.pages import FINDINGS, MEASURES, markdown_table, renew, rho
from replication.judge.assessment import Assessment
from replication.judge.robustness import Probes
from replication.judge.tables import Table
from replication.report import figures, robustness_view

# The suffix of each variant's columns, for those that measure visible collateral anew.
VISIBLE_VARIANTS = {
    "alpha 0.5": "alpha_half",
    "alpha 1, the study itself": "alpha_one",
    "alpha 2": "alpha_two",
    "alpha 4": "alpha_four",
    "alpha feature-p95": "alpha_own",
    "clamp feature_q95": "clamp_own",
    "clamp fixed_global": "clamp_global",
    "cut padded": "padded",
    "cut packed": "packed",
    "placebo": "placebo",
}


def crowding_by_variant(table: Table) -> str:
    rows = [
        [label, *(rho(table, f"crowding_{name}", f"{y}_{name}") for y in MEASURES.values())]
        for label, name in VISIBLE_VARIANTS.items()
    ]
    return markdown_table(["rho of crowding", *MEASURES], rows)


def variants(probes: Probes) -> str:
    """The variants that turn an outcome, and the specification curve, which this saves."""
    (curve,) = robustness_view.section(probes).pictures
    with figures.style():
        (FINDINGS.parent / "figures" / "specifications.svg").write_bytes(curve.draw())
    changed = [one for one in probes.specifications if one.changed and not one.is_placebo]
    turning = [robustness_view.label(one) for one in changed if one.turned]
    share = f"{len(turning)} of {len(changed)} variants"
    lead = f"In {share}, a headline claim changes its outcome: {', '.join(turning)}."
    return f"{lead}\n\n![The specification curve](figures/specifications.svg)\n\n{curve.caption}"


def our_claims(assessment: Assessment) -> str:
    by_outcome = defaultdict(list)
    for one in assessment.results:
        if one.claim.group == "probes":
            by_outcome[one.outcome].append(f"`{one.id}` ({one.estimate.value:z.2f})")
    return "\n".join(f"- {key.capitalize()}: {', '.join(ids)}." for key, ids in by_outcome.items())


def main(run: str | None = None) -> None:
    if run:
        assessment = replication.check(run)
    else:
        assessment = replication.run("gpt2-mini", features="all", probe=True)
    blocks = {
        "variants": variants(assessment.probes),
        "crowding-by-variant": crowding_by_variant(assessment.evidence.table),
        "our-claims": our_claims(assessment),
    }
    renew(FINDINGS, blocks)


if __name__ == "__main__":
    main(*sys.argv[1:])
