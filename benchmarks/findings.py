"""Renew the figures and sentences of `docs/findings.md`: `python -m benchmarks.findings [RUN]`.

RUN is a finished `replication probe gpt2-mini --features all`. Without it, that is measured first.
"""

import sys
from pathlib import Path

import replication
from benchmarks.pages import markdown_table, renew
from replication.judge.assessment import Assessment
from replication.judge.claims import Statistic
from replication.judge.estimates import estimate
from replication.judge.tables import Table
from replication.report import figures, probes, wording

DOCS = Path(__file__).parents[1] / "docs"
FREQUENCY = {"x": "frequency", "y": "collateral"}
CANCELLATION = {
    "frequency with collateral": FREQUENCY,
    "frequency with crowding": FREQUENCY | {"y": "crowding"},
    "frequency with collateral, crowding held fixed": FREQUENCY | {"controls": ["crowding"]},
    "frequency with collateral, in the rarer half": FREQUENCY
    | {"half": {"column": "frequency", "side": "low"}},
    "frequency with collateral, in the more frequent half": FREQUENCY
    | {"half": {"column": "frequency", "side": "high"}},
}


def claim_table(assessment: Assessment, *groups: str) -> str:
    shown = [one for one in assessment.results if one.outcome and one.claim.group in groups]
    return markdown_table(wording.COLUMNS, map(wording.cells, shown))


def cancellation(table: Table) -> str:
    rows = []
    for label, keys in CANCELLATION.items():
        found = estimate(Statistic.model_validate(keys), table)
        rows.append((label, f"{found.value:.2f}", f"[{found.low:.2f}, {found.high:.2f}]"))
    return markdown_table(("", "rho", "95% interval"), rows)


def main(run: str | None = None) -> None:
    if run:
        assessment = replication.check(run)
    else:
        assessment = replication.run("gpt2-mini", features="all", probe=True)
    table, seconds = assessment.evidence.table, assessment.evidence.manifest.seconds
    columns = {name: f"{name}_packed" for name in ("frequency", "act_mag", "collateral")}
    blocks = {
        "claims": claim_table(assessment, "headline", "notebook"),
        "our-claims": claim_table(assessment, "probes"),
        "packed": claim_table(replication.check(table.cells, columns=columns), "headline"),
        "cancellation": cancellation(table),
        "cost": f"> Computing it took {seconds['scatter model'] / seconds['steering']:.0%} as long "
        "as steering the same features.",
    }
    with figures.style():
        for answer in probes.answers(assessment):
            picture = f"figures/{answer.id}.svg"
            (DOCS / picture).write_bytes(figures.probe(answer).svg)
            blocks[answer.id] = f"![{answer.question}]({picture})\n\n> {answer.sentence}"
    renew(DOCS / "findings.md", blocks)


if __name__ == "__main__":
    main(*sys.argv[1:])
