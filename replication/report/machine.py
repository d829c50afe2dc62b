"""`report.json`."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from replication.judge.assessment import Assessment
from replication.judge.evidence import Evidence
from replication.judge.probes import Specification
from replication.judge.verdicts import Result
from replication.report import probes, provenance, reasons, wording


def figures_of(result: Result) -> dict[str, Any]:
    """A claim's verdict, outcome and numbers. What does not exist is None."""
    figures: dict[str, Any] = {"verdict": result.verdict, "outcome": result.outcome}
    if found := result.estimate:
        numbers = {"estimate": found.value, "low": found.low, "high": found.high}
        return figures | numbers | {"p": found.p, "n": found.n}
    return figures | dict.fromkeys(["estimate", "low", "high", "p", "n"])


def _claim(result: Result, evidence: Evidence) -> dict[str, Any]:
    claim = result.claim
    return {
        "id": result.id,
        **figures_of(result),
        "direction": result.direction,
        "size": result.size,
        "reason": str(reasons.explain(result, evidence)),
        "features_needed": result.features_needed,
        "planted": result.planted,
        "counts": result.counts,
        "run": evidence.name,
        "group": claim.group,
        "statement": claim.statement,
        "source": claim.source,
        "reported": claim.reported.value if claim.reported else None,
        "size_compared": result.size is not None,
        "tests": [
            asdict(test) | {"passed": test.passed, "clause": reasons.clause(test, result)}
            for test in result.criteria
        ],
    }


def _claims(assessment: Assessment) -> list[dict[str, Any]]:
    return [_claim(result, assessment.evidence) for result in assessment.results]


def _variant(one: Specification) -> dict[str, Any]:
    return {
        "label": probes.label(one),
        "choices": one.choices,
        "turned": one.turned,
        "claims": {result.id: figures_of(result) for result in one.results},
        "curves": {
            name: {"estimate": found.value, "low": found.low, "high": found.high}
            for name, found in one.estimates.items()
        },
    }


def _run(assessment: Assessment) -> dict[str, Any]:
    evidence = assessment.evidence
    manifest, found = evidence.manifest, assessment.probes
    return {
        "name": evidence.name,
        "question": wording.question(evidence),
        "evidence": evidence.kind,
        "evidence_note": wording.evidence_note(evidence),
        "study": evidence.study,
        "warnings": wording.warnings(assessment),
        "passed": assessment.passed,
        "health": manifest.findings.model_dump() if manifest and manifest.findings else None,
        "provenance": dict(provenance.provenance_rows(evidence)),
        "command": provenance.command(evidence),
        "variants": [_variant(one) for one in found.specifications] if found else [],
        "luck": found.luck if found else {},
        "samples": [_run(sample) | {"claims": _claims(sample)} for sample in assessment.samples],
    }


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN: an open limit and an undefined estimate are null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def render(assessments: Sequence[Assessment]) -> str:
    report = {
        "evidence": ", ".join(dict.fromkeys(one.evidence.kind for one in assessments)),
        "passed": all(one.passed for one in assessments),
        "claims": [claim for one in assessments for claim in _claims(one)],
        "runs": [_run(one) for one in assessments],
    }
    return json.dumps(_finite(report), indent=2) + "\n"
