"""The outcomes that the synthetic worlds are built to give."""

from functools import cache
from typing import Literal

from pydantic import RootModel

from replication import bundled
from replication.documents import read_yaml, validate
from replication.judge.claims import ClaimFile
from replication.judge.evidence import Evidence

Planted = Literal["supported", "refuted", "not supported"]

PLANTED_FILE = bundled.FIXTURES / "synthetic" / "planted.yaml"


@cache
def planted_outcomes() -> dict[str, dict[str, Planted]]:
    """By study, and then by claim."""
    model = RootModel[dict[str, dict[str, Planted]]]
    return validate(model, read_yaml(PLANTED_FILE), PLANTED_FILE).root


def planted_outcome(file: ClaimFile, evidence: Evidence) -> Planted | None:
    """Only a built-in claim on an unchanged run of a synthetic world has one."""
    if evidence.kind != "synthetic" or not file.path.is_relative_to(bundled.CLAIMS):
        return None
    return planted_outcomes().get(evidence.setting or "", {}).get(file.id)
