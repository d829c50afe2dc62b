"""Misspelt names of studies and columns, which would otherwise switch a test off in silence."""

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

from replication import bundled
from replication.errors import ReplicationError, suggestion
from replication.judge.claims import ClaimFile, column_name, load_claims
from replication.judge.evidence import Evidence

ALIKE = 0.8


def check_options(evidence: Evidence, claims: Sequence[ClaimFile]) -> None:
    """Refuse a table's study that nothing names, and a renamed column that no claim reads."""
    if evidence.study is not None and evidence.manifest is None and not evidence.samples:
        studies = set(bundled.study_names())
        for file in claims:
            studies.update(*file.claim.lists_of_studies)
        if evidence.study not in studies:
            raise ReplicationError(
                f"--study: unknown study '{evidence.study}'; {suggestion(evidence.study, studies)}"
            )
    if evidence.renames:
        read = {"feature"}
        for file in [*claims, *load_claims()]:
            read.update(file.claim.statistic.columns)
        for ours, _ in evidence.renames:
            if column_name(ours) not in read:
                raise ReplicationError(
                    f"--column OURS=THEIRS: no claim reads '{ours}'; {suggestion(ours, read)}"
                )


def unknown_studies(
    claims: Sequence[ClaimFile], study: str | None, also_checked: Collection[str | None]
) -> dict[str, list[str]]:
    """By claim, the studies that it names and that are neither built in, declared nor checked.

    Users name their own studies freely, so such a name is refused only where it looks like a
    misspelling of the study that is being checked.
    """
    known = {*bundled.study_names(), study, *also_checked}
    unknown: dict[str, list[str]] = {}
    for file in claims:
        for names in file.claim.lists_of_studies:
            if study in names:
                continue
            for name in names:
                if name in known or name in file.claim.own_studies:
                    continue
                if study is not None and _looks_like(name, study):
                    raise ReplicationError(
                        f"{file.path}: unknown study '{name}'; did you mean '{study}'? If it is "
                        f"another study of your own, add `own_studies: [{name}]` to the claim"
                    )
                unknown.setdefault(file.id, []).append(name)
    return unknown


def _looks_like(name: str, study: str) -> bool:
    if re.split(r"\d+", name) == re.split(r"\d+", study):
        return False  # Two of a series, such as layer-8 and layer-10.
    one, other = (re.sub(r"[\W_]", "", text.lower()) for text in (name, study))
    return SequenceMatcher(None, one, other).ratio() >= ALIKE
