"""A researcher's own columns, joined to a run or a table by feature."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from replication.errors import ReplicationError
from replication.judge.claims import ClaimFile
from replication.judge.evidence import Evidence, Supplied
from replication.judge.tables import Table

# A supplied table may repeat the evidence's own columns, rounded to a few digits.
ROUNDING = 1e-3


def with_supplied(evidence: Evidence, extra: Evidence, claims: Sequence[ClaimFile]) -> Evidence:
    """The evidence, and each sample of it, with the columns that only `extra` has."""
    ours, theirs = evidence.table, extra.table
    for table in (ours, theirs):
        if "feature" not in table:
            raise ReplicationError(f"--with: {table.path} has no column 'feature' to join on")
    rows = pd.Index(theirs.ids()).get_indexer(pd.Index(ours.ids()))
    if (absent := ours.column("feature")[rows < 0]).size:
        raise ReplicationError(
            f"--with: {theirs.path} has no row for {absent.size} of the {len(ours)} features in "
            f"{evidence.name}, such as {absent.iloc[0]}"
        )
    joined = Table(theirs.path, theirs.cells.iloc[rows], theirs.unit)
    read = {name for file in claims for name in file.claim.statistic.columns}
    new = {}
    for name in joined.cells.columns.drop("feature"):
        # An empty name, or pandas's "Unnamed: 0", heads the row numbers of a saved frame.
        if not name or name.startswith("unnamed:"):
            continue
        if name not in ours:
            new[name] = joined.numbers(name) if name in read else joined.numbers_or_nan(name)
        elif not _are_equal(ours, joined, name):
            raise ReplicationError(
                f"--with: {theirs.path}: column '{name}' is in {evidence.name} too, with other "
                "values; give yours another name"
            )
    if not new:
        raise ReplicationError(f"--with: {theirs.path} has no column that {evidence.name} lacks")
    return replace(
        evidence,
        table=Table(ours.path, ours.cells.assign(**new), ours.unit),
        samples=tuple(with_supplied(sample, extra, claims) for sample in evidence.samples),
        supplied=Supplied(theirs.path, extra.sha256, tuple(new)),
    )


def _are_equal(one: Table, other: Table, name: str) -> bool:
    values = one.numbers_or_nan(name), other.numbers_or_nan(name)
    return np.allclose(*values, rtol=ROUNDING, atol=ROUNDING / 10, equal_nan=True)
