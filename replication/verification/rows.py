"""Which of a run's rows are recomputed."""

from collections.abc import Sequence
from random import SystemRandom

from replication.errors import ReplicationError
from replication.judge.evidence import Evidence

ROWS = 5


def choose_rows(evidence: Evidence, rows: int | None, features: Sequence[int] | None) -> list[int]:
    """The named features, or a draw that follows from no seed, so that nobody could foresee it."""
    steered = [int(id_) for id_ in evidence.table.numbers("feature")]
    if features is None:
        if rows is not None and (type(rows) is not int or rows < 1):
            raise ReplicationError(f"rows: expected a whole number from 1, not {rows!r}")
        return sorted(SystemRandom().sample(steered, min(rows or ROWS, len(steered))))
    if rows is not None:
        raise ReplicationError("give --rows or --feature-ids, not both")
    if unknown := sorted(set(features) - set(steered)):
        raise ReplicationError(f"{evidence.path} has no row for feature {unknown[0]}")
    return sorted(set(features))
