"""The fixed rules that turn an estimate into a verdict, and the sentence that explains it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from replication.errors import ReplicationError
from replication.judge import estimates
from replication.judge.claims import Claim, ClaimFile, Holds, Reported, Studies
from replication.judge.evidence import Evidence
from replication.judge.tables import Table
from replication.statistics.correlation import Estimate, UndefinedError, prediction_interval

FEWEST_FEATURES, FEWEST_IN_A_HALF = 100, 50


@dataclass(frozen=True)
class Criterion:
    """One test of a claim."""

    name: str
    passed: bool
    clause: str
    """What was found, worded for whether it passed."""
    low: float = -math.inf
    high: float = math.inf
    """With `low`, the range that the test accepts."""


@dataclass(frozen=True)
class Result:
    id: str
    claim: Claim
    verdict: Literal["pass", "fail", "not run"]
    reason: str
    estimate: Estimate | None = None
    criteria: tuple[Criterion, ...] = ()
    known_failure: str | None = None

    @property
    def counts(self) -> bool:
        return self.verdict != "not run" and self.claim.group != "probes"

    @property
    def is_close(self) -> bool:
        """Whether the interval straddles a limit that decides the verdict."""
        found = self.estimate
        deciding = [test for test in self.criteria if test.passed == (self.verdict == "pass")]
        straddled = [
            found is not None
            and any(found.low < limit < found.high for limit in (test.low, test.high))
            for test in deciding
        ]
        # One narrow pass makes a pass close; one clear miss makes a failure clear.
        return any(straddled) if self.verdict == "pass" else bool(straddled) and all(straddled)

    @property
    def size_compared(self) -> bool:
        return any(test.name == "matches" for test in self.criteria)


def _covers(studies: Studies, study: str | None) -> bool:
    return studies == "all" or study in studies


def _size_to_match(claim: Claim, setting: str | None) -> Reported | None:
    reported = claim.reported
    is_tested = reported and reported.n and _covers(reported.studies, setting)
    return reported if is_tested else None


def is_about(claim: Claim, study: str | None, setting: str | None) -> bool:
    """`setting` is the study, or None for a run that has left the study's setting."""
    return _covers(claim.studies, study) and bool(claim.holds or _size_to_match(claim, setting))


def judge(file: ClaimFile, evidence: Evidence) -> Result:
    claim, table = file.claim, evidence.table
    if not is_about(claim, evidence.study, evidence.setting):
        about = claim.reported.studies if claim.reported and not claim.holds else claim.studies
        about = claim.studies if about == "all" else about
        reason = f"It is tested only in the setting of {', '.join(about)}."
        return Result(file.id, claim, "not run", reason)
    if missing := [name for name in claim.statistic.columns if name not in table]:
        if claim.needs_its_columns:
            raise ReplicationError(f"claim {file.path.name}: {table.missing(missing[0])}")
        advice = "; `replication run --measure all` adds them" if evidence.manifest else ""
        return Result(file.id, claim, "not run", f"Some columns were not measured{advice}.")

    known = claim.known_failures.get(evidence.setting or "")
    try:
        found = estimates.estimate(claim.statistic, table)
    except UndefinedError as error:
        return Result(file.id, claim, "fail", f"The statistic is undefined: {error}.")
    criteria = list(_holds(claim, claim.holds, found, table)) if claim.holds else []
    if reported := _size_to_match(claim, evidence.setting):
        criteria.append(_matches(reported, found))
    n = len(table) if claim.statistic.groups else found.n
    in_a_half = any(term.half for term in claim.statistic.terms)
    if n < (fewest := FEWEST_IN_A_HALF if in_a_half else FEWEST_FEATURES):
        clause = f"it rests on {n} features, and a verdict needs {fewest}"
        criteria, known = [Criterion("enough features", False, clause)], None
    missed = [test for test in criteria if not test.passed]
    clauses = "; ".join(test.clause for test in missed or criteria)
    reason = " ".join([f"{clauses[0].upper()}{clauses[1:]}.", *found.notes])
    verdict: Literal["pass", "fail"] = "fail" if missed else "pass"
    return Result(file.id, claim, verdict, reason, found, tuple(criteria), known)


def _holds(claim: Claim, holds: Holds, found: Estimate, table: Table) -> Iterator[Criterion]:
    interval = f"the interval [{found.low:.3f}, {found.high:.3f}]"
    if holds.above is not None:
        passed = found.low > holds.above
        clause = f"{interval} {'lies' if passed else 'does not lie'} above {holds.above:g}"
        yield Criterion("above", passed, clause, low=holds.above)
    if holds.below is not None:
        passed = found.high < holds.below
        clause = f"{interval} {'lies' if passed else 'does not lie'} below {holds.below:g}"
        yield Criterion("below", passed, clause, high=holds.below)
    if holds.retains is not None:
        raw = estimates.estimate(claim.statistic.model_copy(update={"controls": []}), table).value
        one_sided = (holds.above is None) != (holds.below is None)
        upwards = holds.below is None if one_sided else raw >= 0
        limit = holds.retains * raw
        passed = found.value >= limit if upwards else found.value <= limit
        share = f"{'at least' if passed else 'less than'} {holds.retains:.0%}"
        clause = f"{share} of the raw correlation of {raw:.3f} remains"
        accepted = (limit, math.inf) if upwards else (-math.inf, limit)
        yield Criterion("retains", passed, clause, *accepted)
    if holds.p_below is not None:
        passed = found.value > 0 and found.p < holds.p_below
        clause = (
            f"{found.value:.3f} is {'' if passed else 'not '}above 0 at p < {holds.p_below:g} "
            f"(two-sided p = {found.p:.2g})"
        )
        yield Criterion("p_below", passed, clause, low=0)


def _matches(reported: Reported, found: Estimate) -> Criterion:
    low, high = prediction_interval(reported.value, reported.n or 0, found)
    passed = low <= found.value <= high
    clause = (
        f"{found.value:.3f} lies {'within' if passed else 'outside'} [{low:.3f}, {high:.3f}], "
        f"the range that matches the reported {reported.value:g}"
    )
    if passed and reported.value == 0:
        largest = max(found.low, found.high, key=abs)
        clause += f", though a correlation as large as {largest:.3f} cannot be excluded"
    return Criterion("matches", passed, clause, low, high)
