"""Renew the figures and sentences of `docs/findings.md`: `python -m benchmarks.findings`."""

import re
from pathlib import Path

import replication
from replication.report import figures, wording

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    assessment = replication.run("gpt2-mini", features="all", probe=True)
    blocks = {}
    with figures.style():
        for finding in assessment.probes:
            picture = f"figures/{finding.id}.svg"
            (DOCS / picture).write_bytes(figures.probe(finding).svg)
            blocks[finding.id] = f"![{finding.question}]({picture})\n\n> {finding.sentence}"
    for name, is_ours in (("claims", False), ("our-claims", True)):
        rows = [wording.COLUMNS, ["---"] * len(wording.COLUMNS)] + [
            wording.cells(result)
            for result in assessment.results
            if result.estimate and (result.claim.group == "probes") == is_ours
        ]
        blocks[name] = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    count, seconds = len(assessment.evidence.table), assessment.evidence.manifest.seconds
    blocks["cost"] = (
        f"> For {count:,} features it took {seconds['scatter model']:.1f} s, "
        f"and steering them took {seconds['steering']:.1f} s."
    )

    page = DOCS / "findings.md"
    renewed = re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n\n{blocks[match[1]]}\n\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(renewed, encoding="utf-8")


if __name__ == "__main__":
    main()
