"""Why each claim came out as it did, and what would decide it."""

from collections import Counter
from collections.abc import Sequence

from replication.judge.assessment import Assessment
from replication.judge.criteria import Criterion
from replication.judge.evidence import Evidence
from replication.judge.verdicts import FEWEST_FEATURES, Result
from replication.report import wording

_AGAINST_LIMIT = {
    ("above", "supported"): "lies above",
    ("above", "refuted"): "lies wholly below the floor of",
    ("above", "inconclusive"): "straddles the floor of",
    ("below", "supported"): "lies below",
    ("below", "refuted"): "lies wholly above the ceiling of",
    ("below", "inconclusive"): "straddles the ceiling of",
}


def explain(result: Result, evidence: Evidence) -> str:
    sentences = [result.obstacle] if result.obstacle else _findings(result)
    if result.verdict == "fail" and result.known_failure:
        sentences.append(f"Known failure: {result.known_failure}")
    if needed := result.features_needed:
        sentences.append(f"At this estimate, about {needed:,} features would decide it.")
    elif result.outcome == "inconclusive" and not result.obstacle:
        sentences.append("The estimate lies at the limit, where no number of features decides it.")
    if needed or (result.outcome and len(evidence.table) < FEWEST_FEATURES and result.obstacle):
        sentences.append(_more_features(evidence))
    return " ".join(sentences)


def grouped(results: Sequence[Result], evidence: Evidence) -> list[tuple[str, str]]:
    """Each explanation once, after the ids of the claims that share it."""
    ids: dict[str, list[str]] = {}
    for result in results:
        ids.setdefault(explain(result, evidence), []).append(result.id)
    return [(", ".join(sharing), explanation) for explanation, sharing in ids.items()]


def not_run(assessment: Assessment) -> list[tuple[str, str]]:
    """A line for each reason. The user's claims are named, and built-in ones only counted."""
    results = [result for result in assessment.results if result.outcome is None]
    lines = grouped([one for one in results if one.claim.group == "yours"], assessment.evidence)
    others = [one for one in results if one.claim.group not in ("yours", "control")]
    built_in = Counter(explain(one, assessment.evidence) for one in others)
    for explanation, count in built_in.items():
        lines.append((f"{count} further claim{'s' if count > 1 else ''}", explanation))
    return lines


def clause(test: Criterion, result: Result) -> str:
    """What one test found."""
    found, holds, reported = result.estimate, result.claim.holds, result.claim.reported
    assert found is not None
    if test.name == "matches":
        assert reported is not None
        return (
            f"{found.value:.3f} lies {'within' if test.passed else 'outside'} "
            f"[{test.low:.3f}, {test.high:.3f}], the range that matches the reported "
            f"{reported.value:g}"
        )
    assert holds is not None
    if test.name == "retains":
        share = f"{'at least' if test.passed else 'less than'} {holds.retains:.0%}"
        doubt = ", though the interval reaches that share" if test.outcome == "inconclusive" else ""
        return f"{share} of the raw correlation of {result.raw:.3f} remains{doubt}"
    if test.name == "p_below":
        verb = "is" if test.passed else "is not"
        side = "below" if holds.sign == "negative" else "above"
        return f"{found.value:.3f} {verb} {side} 0 at a two-sided p under {holds.p_below:g}"
    return f"the interval {wording.cells(result).interval} {_against_limit(test)}"


def _against_limit(test: Criterion) -> str:
    limit = test.low if test.name == "above" else test.high
    return f"{_AGAINST_LIMIT[test.name, test.outcome]} {limit:g}"


def _findings(result: Result) -> list[str]:
    """The tests that decide the outcome, and any control that was dropped."""
    assert result.estimate is not None
    deciding = [test for test in result.criteria if test.outcome == result.outcome]
    parts = [clause(test, result) for test in deciding]
    if [test.name for test in deciding[:2]] == ["above", "below"]:
        parts[:2] = [f"{parts[0]} and {_against_limit(deciding[1])}"]
    clauses = "; ".join(parts)
    return [
        f"{clauses[0].upper()}{clauses[1:]}.",
        *(
            f"The control {name} is constant and was dropped."
            for name in result.estimate.constant_controls
        ),
    ]


def _more_features(evidence: Evidence) -> str:
    """Where more features can come from."""
    if (run := evidence.first_run) is None or run.findings is None:
        return "Add samples of the same dictionary and protocol, and pool them."
    if len(evidence.table) >= run.findings.eligible:
        return f"All {run.findings.eligible:,} eligible features are already steered."
    return f"A run with --features all steers all {run.findings.eligible:,} eligible features."
