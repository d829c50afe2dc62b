"""`report.json`."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from replication import __version__
from replication.judge.assessment import Assessment
from replication.judge.evidence import OUTSIDE_TABLE, Evidence
from replication.judge.published import PublishedRecord, RandomDirections
from replication.judge.robustness import Specification
from replication.judge.verdicts import Result
from replication.report import caveats, provenance, reasons, robustness_view, view
from replication.report.blocks import Report
from replication.statistics.estimate import Estimate


def figures_of(result: Result) -> dict[str, Any]:
    """A claim's verdict, outcome and numbers. What does not exist is None."""
    figures: dict[str, Any] = {"verdict": result.verdict, "outcome": result.outcome}
    if found := result.estimate:
        return figures | _interval(found) | {"p": found.p, "n": found.n}
    return figures | dict.fromkeys(["estimate", "low", "high", "p", "n"])


def _claim(result: Result, evidence: Evidence, sha256: str) -> dict[str, Any]:
    claim = result.claim
    return {
        "id": result.id,
        **figures_of(result),
        "direction": result.direction,
        "size": result.size,
        "reason": reasons.explain(result, evidence),
        "features_needed": result.features_needed,
        "counts": result.counts,
        "run": evidence.name,
        "group": claim.group,
        "statement": claim.statement,
        "source": claim.source,
        "reported": claim.reported.value if claim.reported else None,
        "papers_estimate": result.papers_estimate,
        "sha256": sha256,
        "size_compared": result.size is not None,
        "tests": [
            asdict(test) | {"passed": test.passed, "clause": reasons.clause(test, result)}
            for test in result.criteria
        ],
    }


def claims_of(assessment: Assessment) -> list[dict[str, Any]]:
    hashes = {file.id: file.sha256 for file in assessment.claims}
    return [_claim(one, assessment.evidence, hashes[one.id]) for one in assessment.results]


def _interval(found: Estimate) -> dict[str, float]:
    return {"estimate": found.value, "low": found.low, "high": found.high}


def _variant(one: Specification) -> dict[str, Any]:
    return {
        "label": robustness_view.label(one),
        "choices": one.choices,
        "turned": one.turned,
        "claims": {result.id: figures_of(result) for result in one.results},
        "curves": {name: _interval(found) for name, found in one.estimates.items()},
    }


def _random(one: RandomDirections) -> dict[str, Any]:
    return {
        "name": one.name,
        "has_null_direction": one.has_null_direction,
        "with_collateral": _interval(one.with_collateral),
        "with_effect": _interval(one.with_effect),
    }


def _run(assessment: Assessment) -> dict[str, Any]:
    evidence = assessment.evidence
    manifest, found = evidence.manifest, assessment.probes
    return {
        "name": evidence.name,
        "question": caveats.question(evidence),
        "evidence": evidence.kind,
        "evidence_note": caveats.evidence_note(evidence),
        "study": evidence.study,
        "warnings": caveats.warnings(assessment),
        "passed": assessment.passed,
        "health": manifest.findings.model_dump() if manifest and manifest.findings else None,
        "provenance": dict(provenance.provenance_rows(evidence)),
        "command": provenance.command(assessment),
        "variants": [_variant(one) for one in found.specifications] if found else [],
        "luck": found.sample_outcomes if found else {},
        "samples": [_run(sample) | {"claims": claims_of(sample)} for sample in assessment.samples],
    }


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN: an open limit and an undefined estimate are null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def render(assessments: Sequence[Assessment], report: Report) -> str:
    named = view.named_apart(assessments)
    fields = {
        "evidence": ", ".join(dict.fromkeys(one.evidence.kind for one in named)) or OUTSIDE_TABLE,
        "passed": report.passed,
        "summary": report.summary,
        "version": __version__,
        "claims": [claim for one in named for claim in claims_of(one)],
        "runs": [_run(one) for one in named],
    }
    if isinstance(record := assessments, PublishedRecord):
        fields["published"] = {
            "variants": list(map(_variant, record.probes.specifications if record.probes else [])),
            "random_directions": list(map(_random, record.random)),
            "missing": record.missing,
        }
    return json.dumps(_finite(fields), indent=2) + "\n"
