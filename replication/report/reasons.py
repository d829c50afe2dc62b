"""Why each claim came out as it did, and what would decide it."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from replication.judge.assessment import Assessment
from replication.judge.criteria import Criterion
from replication.judge.evidence import Evidence
from replication.judge.verdicts import (
    FEWEST_FEATURES,
    FEWEST_IN_A_HALF,
    MissingColumns,
    NoDownstreamSae,
    OtherStudies,
    Result,
    TooFewFeatures,
    Undefined,
    UnlikeGroups,
)
from replication.report import wording

FIRST_WITH_VISIBLE_COUNT = 3  # A manifest's `measurement`.
_AGAINST_LIMIT = {
    ("above", "supported"): "lies above",
    ("above", "refuted"): "lies wholly below the floor of",
    ("above", "inconclusive"): "straddles the floor of",
    ("below", "supported"): "lies below",
    ("below", "refuted"): "lies wholly above the ceiling of",
    ("below", "inconclusive"): "straddles the ceiling of",
}


@dataclass(frozen=True)
class Explanation:
    """Sentences and, if the last one leads to it, a command that can be typed as it stands."""

    text: str
    command: str = ""

    def __str__(self) -> str:
        return f"{self.text} `{self.command}`" if self.command else self.text


def explain(result: Result, evidence: Evidence) -> Explanation:
    match result.obstacle:
        case OtherStudies(studies):
            return Explanation(f"Tested only in the setting of {', '.join(studies)}.")
        case MissingColumns() if result.claim.group == "control":
            return _without_visible_count(evidence)
        case MissingColumns():
            if evidence.manifest is None:
                return Explanation("Some columns are missing.")
            command = _rerun(evidence, "measure", ("--measure",))
            return Explanation("To measure the missing columns:", command)
        case NoDownstreamSae():
            return Explanation("Collateral needs a downstream SAE, which --downstream gives.")
        case UnlikeGroups():
            return Explanation(
                "The samples put some features in different groups, so each is judged alone."
            )
        case Undefined(cause):
            return Explanation(
                f"The statistic is undefined: {cause}. Only data that define it can decide this."
            )
        case TooFewFeatures():
            advice = _more_features(evidence, FEWEST_FEATURES)
            return Explanation(
                f"{len(evidence.table)} features are too few: a verdict needs {FEWEST_FEATURES}, "
                f"and {FEWEST_IN_A_HALF} in a half. {advice.text}",
                advice.command,
            )
    sentences = _findings(result)
    if wording.is_caught(result):
        return Explanation(" ".join([*sentences, "This world is built for the claim to fail."]))
    if result.verdict == "fail" and result.known_failure:
        sentences.append(f"Known failure: {result.known_failure}")
    if result.outcome != "inconclusive":
        return Explanation(" ".join(sentences))
    if result.features_needed is None:
        sentences.append("The estimate lies at the limit, where no number of features decides it.")
        return Explanation(" ".join(sentences))
    sentences.append(
        f"At this estimate, about {result.features_needed:,} features would decide it."
    )
    advice = _more_features(evidence, result.features_needed)
    return Explanation(" ".join([*sentences, advice.text]), advice.command)


def grouped(results: Sequence[Result], evidence: Evidence) -> list[tuple[str, Explanation]]:
    """Each explanation once, after the ids of the claims that share it."""
    ids: dict[Explanation, list[str]] = {}
    for result in results:
        ids.setdefault(explain(result, evidence), []).append(result.id)
    return [(", ".join(sharing), explanation) for explanation, sharing in ids.items()]


def not_run(assessment: Assessment) -> list[tuple[str, Explanation]]:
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


def _without_visible_count(evidence: Evidence) -> Explanation:
    manifests = [one.manifest for one in evidence.samples or [evidence]]
    if evidence.publication:
        command = f"{wording.RUN_PUBLISHED} --features all"
        return Explanation("No public table has visible collateral. This would decide it:", command)
    if None in manifests:
        return Explanation("The table has no column collateral_visible.")
    if any(one and one.measurement < FIRST_WITH_VISIBLE_COUNT for one in manifests):
        return Explanation("An earlier release made this run, and did not measure that.")
    return Explanation("This model has no null direction: it can see the stream's mean.")


def _more_features(evidence: Evidence, needed: int) -> Explanation:
    """Where more features can come from."""
    run = evidence.samples[0] if evidence.samples else evidence
    manifest = run.manifest
    if manifest is None or manifest.findings is None:
        return Explanation("Add samples of the same dictionary and protocol, and pool them.")
    eligible = manifest.findings.eligible
    if len(evidence.table) >= eligible:
        return Explanation(f"All {eligible:,} eligible features are already steered.")
    command = _rerun(run, "features", ("--features", "--feature-ids"))
    if needed > eligible:
        return Explanation(f"Only {eligible:,} are eligible; to steer them all:", command)
    return Explanation(f"To steer all {eligible:,} eligible features:", command)


def _rerun(run: Evidence, key: str, flags: Sequence[str]) -> str:
    """The run's own command with `key` set to all, and without `--out`, whose folder is taken."""
    assert run.manifest is not None
    words = shlex.split(run.manifest.command)
    if words[0] == "python":
        # The code ends in `replication.run(**{...})`.
        words[-1] = f"{words[-1].removesuffix(')')} | dict({key}='all', out=None))"
        return shlex.join(words)
    for flag in (*flags, "--out"):
        if flag in words:
            del words[words.index(flag) : words.index(flag) + 2]
    return shlex.join([*words, f"--{key}", "all"])
