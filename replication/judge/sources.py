"""From what `check` is given, with its options, to the evidence that is judged."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

from replication.errors import ReplicationError
from replication.judge.claims import column_name
from replication.judge.evidence import Evidence, load_evidence
from replication.judge.table_files import Frame, is_table


def load_sources(
    sources: Sequence[Path | Frame], studies: Sequence[str], renames: Mapping[str, str]
) -> list[Evidence]:
    """`studies` has one name for all tables, or one for each. Run folders know their own."""
    takes_options = [not isinstance(one, Path) or is_table(one) for one in sources]
    if not any(takes_options):
        takes_options = [True] * len(sources)  # So that the run folders can refuse them.
    if len(studies) not in (0, 1, sum(takes_options)):
        raise ReplicationError(
            f"--study: give it once, or {sum(takes_options)} times: once for each table"
        )
    names = cycle([None if name == "none" else name for name in studies] or [None])
    return [
        load_evidence(one, next(names), renames) if takes else load_evidence(one)
        for one, takes in zip(sources, takes_options, strict=True)
    ]


def parse_renames(pairs: Sequence[str]) -> dict[str, str]:
    """Our name for a column and the table's own, from each OURS=THEIRS."""
    renames: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not ours or not theirs:
            raise ReplicationError(f"--column: expected OURS=THEIRS, not '{pair}'")
        if renames.setdefault(column_name(ours), theirs) != theirs:
            raise ReplicationError(f"--column: '{ours}' is given twice")
    return renames
