"""Renewing the parts of a Markdown page that the tool writes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def renew(page: Path, blocks: Mapping[str, str]) -> None:
    """Replace what stands between each `<!-- NAME -->` and the next `<!-- end -->`."""
    renewed = re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n\n{blocks[match[1]]}\n\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(renewed, encoding="utf-8")
