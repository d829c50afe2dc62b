"""All claims, judged on one piece of evidence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from replication.errors import ReplicationError
from replication.judge import estimates, spelling
from replication.judge.claims import ClaimFile
from replication.judge.evidence import Evidence
from replication.judge.probes import Probes, answer_probes
from replication.judge.verdicts import Result, is_about, judge


@dataclass(frozen=True)
class Assessment:
    """Every number and outcome that a report shows."""

    evidence: Evidence
    results: list[Result]
    probes: Probes | None = None
    samples: list["Assessment"] = field(default_factory=list)
    """Each sample of a pool, judged alone. They are shown beside it and decide nothing."""
    unknown_studies: dict[str, list[str]] = field(default_factory=dict)
    """By claim, the studies that it names and that nothing else here knows of."""

    @property
    def passed(self) -> bool:
        """Whether every claim that counts is supported."""
        return all(result.verdict == "pass" for result in self.results if result.counts)


def assess(
    evidence: Evidence, claims: Sequence[ClaimFile], also_checked: Collection[str | None] = ()
) -> Assessment:
    """Judge the claims. `also_checked` are the studies of the evidence that stands beside this."""
    # The samples go first, so that a bad cell is named by its own file and line.
    samples = [_assess(sample, claims, also_checked) for sample in evidence.samples]
    assessment = _assess(evidence, claims, also_checked, samples)
    if not any(result.counts for result in assessment.results):
        raise ReplicationError(
            f"no claim to judge on {evidence.name}: each is about another study or setting "
            "(--study says what a table is checked as), or reads columns that it lacks"
        )
    return assessment


def _assess(
    evidence: Evidence,
    claims: Sequence[ClaimFile],
    also_checked: Collection[str | None],
    samples: Sequence[Assessment] = (),
) -> Assessment:
    spelling.check_options(evidence, claims)
    unknown = spelling.unknown_studies(claims, evidence.study, also_checked)
    results = [judge(file, evidence) for file in claims if _is_listed(file, evidence)]
    results = [_with_points(result, evidence) for result in results]
    return Assessment(evidence, results, answer_probes(evidence), list(samples), unknown)


def _with_points(result: Result, evidence: Evidence) -> Result:
    if result.estimate is None or result.claim.group not in ("headline", "control", "yours"):
        return result
    return replace(result, points=estimates.points(result.claim.statistic, evidence.table))


def _is_listed(file: ClaimFile, evidence: Evidence) -> bool:
    """A user's claim is always listed, so that one which was not run is seen not to have been."""
    if file.claim.group == "probes":
        return evidence.population is not None
    return file.claim.group == "yours" or is_about(file.claim, evidence.study, evidence.setting)
