"""All claims, judged on one piece of evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from replication import bundled
from replication.errors import ReplicationError, suggestion
from replication.judge.claims import ClaimFile, column_name, load_claims
from replication.judge.evidence import Evidence
from replication.judge.probes import Finding, answer_probes
from replication.judge.verdicts import Result, is_about, judge


@dataclass(frozen=True)
class Assessment:
    evidence: Evidence
    results: list[Result]

    @property
    def passed(self) -> bool:
        """Whether every claim that counts passed."""
        return all(result.verdict == "pass" for result in self.results if result.counts)

    @cached_property
    def probes(self) -> list[Finding]:
        return answer_probes(self.evidence) if self.evidence.population else []


def assess(evidence: Evidence, claims: Sequence[ClaimFile]) -> Assessment:
    _check_options(evidence, claims)
    results = [judge(file, evidence) for file in claims if _is_listed(file, evidence)]
    if not any(result.counts for result in results):
        reasons = "".join(f" {result.id}: {result.reason}" for result in results[:1])
        raise ReplicationError(f"no claim to judge on {evidence.name}.{reasons}")
    return Assessment(evidence, results)


def _is_listed(file: ClaimFile, evidence: Evidence) -> bool:
    """A user's claim is always listed, so that one which was not run is seen not to have been."""
    if file.claim.group == "probes":
        return evidence.population is not None
    return file.claim.group == "yours" or is_about(file.claim, evidence.study, evidence.setting)


def _check_options(evidence: Evidence, claims: Sequence[ClaimFile]) -> None:
    """Refuse a misspelt study or column, which would otherwise switch a test off in silence."""
    if evidence.manifest is None and evidence.study is not None:
        studies = {*bundled.study_names(), *_studies_named(claims)}
        if evidence.study not in studies:
            raise ReplicationError(
                f"--study: unknown study '{evidence.study}'; {suggestion(evidence.study, studies)}"
            )
    if evidence.renames:
        every_claim = [*claims, *load_claims()]
        read = {"feature"}.union(*(file.claim.statistic.columns for file in every_claim))
        for ours, _ in evidence.renames:
            if column_name(ours) not in read:
                raise ReplicationError(
                    f"--column OURS=THEIRS: no claim reads '{ours}'; {suggestion(ours, read)}"
                )


def _studies_named(claims: Sequence[ClaimFile]) -> Iterable[str]:
    for claim in (file.claim for file in claims):
        for studies in (claim.studies, claim.reported and claim.reported.studies):
            if isinstance(studies, list):
                yield from studies
