"""Renewing the parts of a Markdown page that the tool writes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from replication.judge.claims import Statistic
from replication.judge.estimates import estimate
from replication.judge.robustness import COLUMNS, judge_variants
from replication.judge.tables import Table

FINDINGS = Path(__file__).parents[1] / "docs" / "findings.md"
MEASURES = {"as the paper counts": "collateral", "visible": "collateral_visible"}


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def headline_cells(table: Table, collateral: str) -> dict[str, str]:
    """By claim, its estimate and outcome with this column as collateral."""
    own = {name: name for name in COLUMNS}
    (judged,) = judge_variants({}, [({}, table.part(own | {"collateral": collateral}))])
    return {one.id: f"{one.estimate.value:z.2f} {one.outcome}" for one in judged.results}


def rho(table: Table, x: str, y: str, **keys: Any) -> str:
    found = estimate(Statistic(x=x, y=y, **keys), table)
    return f"{found.value:z.2f} [{found.low:z.2f}, {found.high:z.2f}]"


def renew(page: Path, blocks: Mapping[str, str]) -> None:
    """Replace what stands between each of these `<!-- NAME -->` and the next `<!-- end -->`."""
    renewed = re.sub(
        rf"<!-- ({'|'.join(blocks)}) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n\n{blocks[match[1]]}\n\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(renewed, encoding="utf-8")
