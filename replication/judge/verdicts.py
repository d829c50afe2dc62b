"""One claim, judged on one piece of evidence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from replication.errors import ReplicationError
from replication.judge import estimates
from replication.judge.claims import Claim, ClaimFile, Reported, Studies
from replication.judge.criteria import (
    Criterion,
    Outcome,
    combined,
    direction_criteria,
    size_criterion,
)
from replication.judge.evidence import Evidence
from replication.judge.planted import Planted, planted_outcome
from replication.statistics.estimate import Estimate, UndefinedError

FEWEST_FEATURES, FEWEST_IN_A_HALF = 100, 50
# The multiples of a sample that are tried for one that would decide a claim: 1.1 to about 1,000.
LARGER_SAMPLES = [1.1**step for step in range(1, 74)]


@dataclass(frozen=True)
class OtherStudies:
    """The claim was not run, because it is tested only on these studies."""

    studies: tuple[str, ...]


@dataclass(frozen=True)
class MissingColumns:
    """The claim was not run, because the evidence lacks a column that it reads."""


@dataclass(frozen=True)
class NoDownstreamSae:
    """The claim was not run, because the run had only a steered SAE."""


@dataclass(frozen=True)
class UnlikeGroups:
    """The claim was not run, because the samples of a pool put a feature in different groups."""


@dataclass(frozen=True)
class Undefined:
    """The claim is inconclusive, because its statistic does not exist."""

    cause: str


@dataclass(frozen=True)
class TooFewFeatures:
    """The claim is inconclusive, because it rests on too few features."""


Obstacle = (
    OtherStudies | MissingColumns | NoDownstreamSae | UnlikeGroups | Undefined | TooFewFeatures
)


@dataclass(frozen=True)
class Result:
    """What became of a claim."""

    id: str
    claim: Claim
    outcome: Outcome | None
    """None if the claim was not run."""
    obstacle: Obstacle | None = None
    """Why no test was made."""
    estimate: Estimate | None = None
    criteria: tuple[Criterion, ...] = ()
    raw: float | None = None
    """The correlation without its controls, if a share of it must remain."""
    papers_estimate: float | None = None
    """A statistic of predictor sets as the paper computes it, which is biased on noise."""
    features_needed: int | None = None
    """About how many features would decide an inconclusive claim, if its estimate stayed."""
    known_failure: str | None = None
    planted: Planted | None = None
    """The outcome that a synthetic world is built to give."""
    is_carried_over: bool = False
    """Whether it is a claim about GPT-2 that is tried on another model's published tables."""
    points: estimates.Points | None = field(default=None, compare=False, repr=False)
    """The data behind the estimate. An assessment adds them to the claims that its page draws."""

    @property
    def verdict(self) -> Literal["pass", "fail", "not run"]:
        """The gate: only a supported claim passes."""
        if self.outcome is None:
            return "not run"
        return "pass" if self.outcome == "supported" else "fail"

    @property
    def counts(self) -> bool:
        """Whether it has a say in the exit status."""
        return (
            self.outcome is not None and self.claim.group != "probes" and not self.is_carried_over
        )

    @property
    def direction(self) -> Outcome | None:
        """The outcome of the tests under `holds` alone."""
        return combined(test for test in self.criteria if test.name != "matches")

    @property
    def size(self) -> Outcome | None:
        """The outcome of the comparison with the source's value alone."""
        return combined(test for test in self.criteria if test.name == "matches")

    @property
    def is_as_planted(self) -> bool:
        if self.planted == "not supported":
            return self.verdict == "fail"
        return self.planted is not None and self.planted == self.outcome


def is_about(claim: Claim, study: str | None, setting: str | None) -> bool:
    """Whether a claim has a test to make. `setting` is the study, or None outside its setting."""
    if not _covers(claim.studies, study):
        return False
    return claim.holds is not None or _size_to_match(claim, setting) is not None


def judge(file: ClaimFile, evidence: Evidence) -> Result:
    """Estimate a claim's statistic, and put it to every test that applies."""
    claim, table = file.claim, evidence.table
    if not is_about(claim, evidence.study, evidence.setting):
        return Result(file.id, claim, None, OtherStudies(_tested_on(claim, evidence.study)))
    if missing := [name for name in claim.statistic.columns if name not in table]:
        if evidence.lacks_downstream and claim.group != "yours":
            return Result(file.id, claim, None, NoDownstreamSae())
        if claim.needs_its_columns:
            raise ReplicationError(f"claim {file.path.name}: {table.missing(missing[0])}")
        return Result(file.id, claim, None, MissingColumns())
    if claim.statistic.groups in evidence.averaged:
        return Result(file.id, claim, None, UnlikeGroups())

    try:
        found = estimates.estimate(claim.statistic, table)
    except UndefinedError as error:
        obstacle = TooFewFeatures() if len(table) < FEWEST_FEATURES else Undefined(str(error))
        return Result(file.id, claim, "inconclusive", obstacle)
    if not _has_enough_features(claim, found, len(table)):
        return Result(file.id, claim, "inconclusive", TooFewFeatures(), found)

    raw = None
    if claim.holds and claim.holds.retains:
        raw = estimates.estimate(claim.statistic.model_copy(update={"controls": []}), table).value

    def criteria_of(estimate: Estimate) -> list[Criterion]:
        criteria = direction_criteria(claim.holds, estimate, raw) if claim.holds else []
        if reported := _size_to_match(claim, evidence.setting):
            criteria.append(size_criterion(reported, estimate))
        return criteria

    criteria = criteria_of(found)
    outcome, needed = combined(criteria), None
    if outcome == "inconclusive":
        needed = _features_needed(found, len(table), criteria_of)
    return Result(
        file.id,
        claim,
        outcome,
        estimate=found,
        criteria=tuple(criteria),
        raw=raw,
        papers_estimate=estimates.papers_estimate(claim.statistic, table),
        features_needed=needed,
        known_failure=claim.known_failures.get(evidence.setting or ""),
        planted=planted_outcome(file, evidence),
        is_carried_over=_is_carried_over(claim, evidence),
    )


def _is_carried_over(claim: Claim, evidence: Evidence) -> bool:
    is_other_model = bool(evidence.publication and evidence.publication.setting.is_other_model)
    return is_other_model and claim.group in ("headline", "notebook", "follow-up")


def _covers(studies: Studies, study: str | None) -> bool:
    return studies == "all" or study in studies


def _size_to_match(claim: Claim, setting: str | None) -> Reported | None:
    reported = claim.reported
    if reported and reported.n and _covers(reported.studies, setting):
        return reported
    return None


def _tested_on(claim: Claim, study: str | None) -> tuple[str, ...]:
    """The list of studies that keeps a claim from being run on this one."""
    if claim.reported and _covers(claim.studies, study):
        return tuple(claim.reported.studies)
    return tuple(claim.studies)


def _has_enough_features(claim: Claim, found: Estimate, rows: int) -> bool:
    if claim.statistic.groups:
        return rows >= FEWEST_FEATURES  # The two groups are chosen from all of them.
    if any(term.half for term in claim.statistic.terms):
        return found.n >= FEWEST_IN_A_HALF
    return found.n >= FEWEST_FEATURES


def _features_needed(
    found: Estimate, rows: int, criteria_of: Callable[[Estimate], list[Criterion]]
) -> int | None:
    """The smallest larger table on which the same value is decided, rounded up to two digits."""
    for factor in LARGER_SAMPLES:
        if combined(criteria_of(found.with_more_features(factor))) != "inconclusive":
            needed = math.ceil(rows * factor)
            step: int = 10 ** (len(str(needed)) - 2)
            return math.ceil(needed / step) * step
    return None
