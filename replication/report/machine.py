"""`report.json`."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from replication.judge.assessment import Assessment
from replication.judge.verdicts import Result
from replication.report import provenance, wording


def figures_of(result: Result) -> dict[str, Any]:
    found = result.estimate
    return {
        "verdict": result.verdict,
        "estimate": found and found.value,
        "low": found and found.low,
        "high": found and found.high,
        "n": found and found.n,
    }


def _claim(result: Result, run: str) -> dict[str, Any]:
    claim = result.claim
    return {
        "id": result.id,
        **figures_of(result),
        "close": result.is_close,
        "reason": wording.explanation(result),
        "counts": result.counts,
        "run": run,
        "group": claim.group,
        "statement": claim.statement,
        "source": claim.source,
        "reported": claim.reported and claim.reported.value,
        "size_compared": result.size_compared,
        "tests": [asdict(test) for test in result.criteria],
    }


def _run(assessment: Assessment) -> dict[str, Any]:
    evidence = assessment.evidence
    manifest = evidence.manifest
    return {
        "name": evidence.name,
        "question": wording.question(evidence),
        "evidence": evidence.kind,
        "evidence_note": wording.evidence_note(evidence),
        "study": evidence.study,
        "warnings": wording.warnings(evidence),
        "passed": assessment.passed,
        "health": manifest and manifest.findings and manifest.findings.model_dump(),
        "provenance": dict(provenance.provenance_rows(evidence)),
        "command": provenance.command(evidence),
        "probes": [asdict(finding) for finding in assessment.probes],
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
        "claims": [
            _claim(result, one.evidence.name) for one in assessments for result in one.results
        ],
        "runs": [_run(one) for one in assessments],
    }
    return json.dumps(_finite(report), indent=2) + "\n"
