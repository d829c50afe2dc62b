"""All claims, judged on one piece of evidence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from replication.judge import estimates, spelling
from replication.judge.claims import ClaimFile
from replication.judge.evidence import Evidence
from replication.judge.robustness import Probes, answer_probes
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
    claims: Sequence[ClaimFile] = ()
    """The files of the claims in `results`."""
    claim_folders: Sequence[Path] = ()
    """Where they came from, unless they are the built-in ones."""

    @property
    def passed(self) -> bool:
        """Whether every claim that counts is supported."""
        return all(result.verdict == "pass" for result in self.results if result.counts)


def assess(
    evidence: Evidence,
    claims: Sequence[ClaimFile],
    also_checked: Collection[str | None] = (),
    claim_folders: Sequence[Path] = (),
) -> Assessment:
    """Judge the claims. `also_checked` are the studies of the evidence that stands beside this."""
    # The samples go first, so that a bad cell is named by its own file and line.
    samples = [assess(one, claims, also_checked, claim_folders) for one in evidence.samples]
    spelling.check_options(evidence, claims)
    unknown = spelling.unknown_studies(claims, evidence.study, also_checked)
    listed = listed_claims(
        claims, evidence.study, evidence.setting, evidence.population is not None
    )
    results = [_with_points(judge(file, evidence), evidence) for file in listed]
    probes = answer_probes(evidence)
    return Assessment(evidence, results, probes, samples, unknown, listed, claim_folders)


def _with_points(result: Result, evidence: Evidence) -> Result:
    if result.estimate is None or result.claim.group not in ("headline", "control", "yours"):
        return result
    return replace(result, points=estimates.points(result.claim.statistic, evidence.table))


def listed_claims(
    claims: Sequence[ClaimFile], study: str | None, setting: str | None, is_probed: bool = False
) -> list[ClaimFile]:
    """Those that a report lists. A user's always is, so that one which was not run is seen."""
    return [
        file
        for file in claims
        if (file.claim.group != "probes" or is_probed)
        and (file.claim.group in ("yours", "probes") or is_about(file.claim, study, setting))
    ]
