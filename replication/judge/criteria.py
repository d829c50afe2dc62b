"""The fixed tests that an estimate is put to, and the outcome that they add up to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from replication.judge.claims import Holds, Reported
from replication.statistics.correlation import prediction_interval
from replication.statistics.estimate import Estimate

Outcome = Literal["supported", "refuted", "inconclusive"]


@dataclass(frozen=True)
class Criterion:
    """One test of a claim. `matches` tests its size, and the others its direction."""

    name: Literal["above", "below", "retains", "p_below", "matches"]
    outcome: Outcome
    low: float = -math.inf
    high: float = math.inf
    """With `low`, the range that the test accepts."""

    @property
    def passed(self) -> bool:
        return self.outcome == "supported"


def combined(criteria: Iterable[Criterion]) -> Outcome | None:
    """Refuted if one test is, and supported only if all are. None if there is no test."""
    outcomes = {test.outcome for test in criteria}
    if not outcomes:
        return None
    if "refuted" in outcomes:
        return "refuted"
    if "inconclusive" in outcomes:
        return "inconclusive"
    return "supported"


def direction_criteria(holds: Holds, found: Estimate, raw: float | None) -> list[Criterion]:
    """The tests under a claim's `holds`. `raw` is the correlation without its controls."""
    criteria = []
    if holds.above is not None:
        outcome = _outcome(found.low > holds.above, excluded=found.high <= holds.above)
        criteria.append(Criterion("above", outcome, low=holds.above))
    if holds.below is not None:
        outcome = _outcome(found.high < holds.below, excluded=found.low >= holds.below)
        criteria.append(Criterion("below", outcome, high=holds.below))
    if holds.retains is not None:
        assert raw is not None
        limit = holds.retains * raw
        if _claims_positive(holds, raw):
            outcome = _outcome(found.value >= limit, excluded=found.high < limit)
            criteria.append(Criterion("retains", outcome, low=limit))
        else:
            outcome = _outcome(found.value <= limit, excluded=found.low > limit)
            criteria.append(Criterion("retains", outcome, high=limit))
    if holds.p_below is not None and holds.sign == "negative":
        is_significant = found.value < 0 and found.p < holds.p_below
        criteria.append(Criterion("p_below", _outcome(is_significant, found.low >= 0), high=0))
    elif holds.p_below is not None:
        is_significant = found.value > 0 and found.p < holds.p_below
        criteria.append(Criterion("p_below", _outcome(is_significant, found.high <= 0), low=0))
    return criteria


def size_criterion(reported: Reported, found: Estimate) -> Criterion:
    """The estimate must lie in the prediction interval around the reported value."""
    assert reported.n is not None
    low, high = prediction_interval(reported.value, reported.n, found)
    outcome: Outcome = "supported" if low <= found.value <= high else "refuted"
    return Criterion("matches", outcome, low, high)


def _outcome(passed: bool, excluded: bool) -> Outcome:
    """`excluded`: the whole interval lies outside what the test accepts."""
    if passed:
        return "supported"
    return "refuted" if excluded else "inconclusive"


def _claims_positive(holds: Holds, raw: float) -> bool:
    """The claim's own limit tells its sign. With none, or two, the raw correlation does."""
    if holds.above is not None and holds.below is None:
        return True
    if holds.below is not None and holds.above is None:
        return False
    return raw >= 0
