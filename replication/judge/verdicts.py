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
from replication.statistics.estimate import Estimate, UndefinedError

FEWEST_FEATURES, FEWEST_IN_A_HALF = 100, 50
# The multiples of a sample that are tried for one that would decide a claim: 1.1 to about 1,000.
LARGER_SAMPLES = [1.1**step for step in range(1, 74)]
FIRST_WITH_VISIBLE_COUNT = 3  # A manifest's `measurement`.


@dataclass(frozen=True)
class Result:
    """What became of a claim."""

    id: str
    claim: Claim
    outcome: Outcome | None
    """None if the claim was not run."""
    obstacle: str | None = None
    """Why no test was made, as a sentence."""
    estimate: Estimate | None = None
    criteria: tuple[Criterion, ...] = ()
    raw: float | None = None
    """The correlation without its controls, if a share of it must remain."""
    papers_estimate: float | None = None
    """A statistic of predictor sets as the paper computes it, which is biased on noise."""
    features_needed: int | None = None
    """About how many features would decide an inconclusive claim, if its estimate stayed."""
    known_failure: str | None = None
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


def is_about(claim: Claim, study: str | None, setting: str | None) -> bool:
    """Whether a claim has a test to make. `setting` is the study, or None outside its setting."""
    if not _covers(claim.studies, study):
        return False
    return claim.holds is not None or _size_to_match(claim, setting) is not None


def judge(file: ClaimFile, evidence: Evidence) -> Result:
    """Estimate a claim's statistic, and put it to every test that applies."""
    claim, table = file.claim, evidence.table
    if obstacle := _why_not_run(file, evidence):
        return Result(file.id, claim, None, obstacle)
    too_few = (
        f"{len(table)} features are too few: a verdict needs {FEWEST_FEATURES}, "
        f"and {FEWEST_IN_A_HALF} in a half."
    )
    try:
        found = estimates.estimate(claim.statistic, table)
    except UndefinedError as error:
        obstacle = (
            too_few if len(table) < FEWEST_FEATURES else f"The statistic is undefined: {error}."
        )
        return Result(file.id, claim, "inconclusive", obstacle)
    if not _has_enough_features(claim, found, len(table)):
        return Result(file.id, claim, "inconclusive", too_few, found)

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
        is_carried_over=_is_carried_over(claim, evidence),
    )


def _why_not_run(file: ClaimFile, evidence: Evidence) -> str | None:
    claim, table = file.claim, evidence.table
    if not is_about(claim, evidence.study, evidence.setting):
        is_of_size = claim.reported and _covers(claim.studies, evidence.study)
        studies = claim.reported.studies if claim.reported and is_of_size else claim.studies
        return f"Tested only in the setting of {', '.join(studies)}."
    if claim.statistic.groups in evidence.averaged:
        return "The samples put some features in different groups, so each is judged alone."
    if not (missing := [name for name in claim.statistic.columns if name not in table]):
        return None
    if evidence.lacks_downstream and claim.group != "yours":
        return "Collateral needs a downstream SAE, which --downstream gives."
    if claim.needs_its_columns:
        raise ReplicationError(f"claim {file.path.name}: {table.missing(missing[0])}")
    if claim.group == "control":
        return _why_no_visible_count(evidence)
    advice = "; a run with --measure all has them" if evidence.manifest else ""
    return f"Some columns are missing{advice}."


def _why_no_visible_count(evidence: Evidence) -> str:
    manifests = [one.manifest for one in evidence.samples or [evidence]]
    if None in manifests:
        return "The table has no column collateral_visible."
    if any(one and one.measurement < FIRST_WITH_VISIBLE_COUNT for one in manifests):
        return "An earlier release made this run, and did not measure that."
    return "This model has no null direction: it can see the stream's mean."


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
