"""The labels and notes that every form of the report shares, as plain text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from replication.judge.assessment import Assessment
from replication.judge.criteria import Outcome
from replication.judge.evidence import OUTSIDE_TABLE, Evidence
from replication.judge.verdicts import Result
from replication.run_folder.manifest import POOR_VARIANCE_EXPLAINED, BackendChoice, Manifest
from replication.statistics.estimate import Estimate

LEGEND = (
    "Crowding is how closely a feature's decoder row lines up with its nearest neighbours, and "
    "collateral is how many downstream features move when it is steered. Rho is Spearman's rank "
    "correlation across features. Only a supported claim passes. A source's value is in brackets "
    "where it is shown and not tested. The intervals cover the choice of features. They leave out "
    "the choice of text, of dictionary, and of contexts among those that tie."
)
TESTS_LEGEND = (
    "Direction: whether the interval clears the claim's limits. Size: whether the estimate matches "
    "the source's value, which is tested only in the setting that it is about."
)
CONTROL_MEANING = (
    "LayerNorm hides a steering vector's mean from the model, but the paper counts what that mean "
    "moves. A failure here means that without it, crowding is not shown to predict collateral."
)
AS_THE_PAPER = (
    "As the paper: the same statistic with each fold's intercept left in, which favours the larger "
    "set of predictors even on noise. It is shown and not judged."
)
PUSH = "The push is the median steering vector's norm, as a share of the residual stream's."
CHECK_PUBLISHED, RUN_PUBLISHED = "replication check --published", "replication run gpt2-small"
GROUP_TITLES = {
    "headline": "Headline claims",
    "control": "Our control for the null direction",
    "yours": "Your claims",
    "notebook": "Further claims of the notebook",
    "paper": "Further claims of the paper",
    "follow-up": "The follow-up's claim",
    "damage": "Our own claims on damage",
    "probes": "Our own explanations, which never decide the verdict",
}
MOST_NAMED = 3
DIRECTIONS = {"supported": "holds", "refuted": "fails", "inconclusive": "unclear", None: "-"}
SIZES = {"supported": "matches", "refuted": "differs", None: "-"}
_NO_VERDICT_ON_PAPER = "Its answer neither confirms nor refutes the paper."
_EVIDENCE = {
    "synthetic": f"This world has a planted truth and tests the suite. {_NO_VERDICT_ON_PAPER}",
    "another dictionary": f"This is not a published setting. {_NO_VERDICT_ON_PAPER}",
    "changed setting": f"This is not a published setting. {_NO_VERDICT_ON_PAPER}",
    "published setting": "Measured by this suite, on the published SAEs and their protocol.",
    OUTSIDE_TABLE: "This table was supplied, not measured by us.",
}
# Control characters, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Cells(NamedTuple):
    """A result's figures and outcomes, as text."""

    claim: str
    source: str
    estimate: str
    interval: str
    p: str
    n: str
    direction: str
    size: str
    outcome: str


def printable(text: object) -> str:
    """One line that cannot drive a terminal."""
    return _UNPRINTABLE.sub("\ufffd", re.sub(r"[ \t\r\n]*[\t\r\n][ \t\r\n]*", " ", str(text)))


def number(value: float | None, decimals: int = 3) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"


def interval(found: Estimate) -> str:
    return f"[{number(found.low)}, {number(found.high)}]"


def percentage(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def passed(assessments: Sequence[Assessment]) -> bool:
    """Whether some claim counts, and all that count are supported."""
    is_judged = any(result.counts for one in assessments for result in one.results)
    return is_judged and all(one.passed for one in assessments)


def verdict(assessment: Assessment) -> str:
    return "PASS" if assessment.passed else "FAIL"


def summary(assessments: Sequence[Assessment], subject: str) -> str:
    """The sentence that says why a report passes or fails, and on what evidence.

    A claim that was judged on several pieces of evidence takes its worst outcome.
    """
    kinds = dict.fromkeys(one.evidence.kind for one in assessments)
    opening = f"On {subject} (evidence: {', '.join(kinds) or OUTSIDE_TABLE})"
    counted = [result for one in assessments for result in one.results if result.counts]
    total = len({result.id for result in counted})
    failed = [result for result in counted if result.verdict == "fail"]
    failures: dict[str, Outcome | None] = {}
    for result in failed:
        if failures.get(result.id) != "refuted":
            failures[result.id] = result.outcome
    if not total:
        return f"{opening}, no claim could be judged."
    supported = total - len(failures)
    score = f"{supported} of {total} claim{'s' if total > 1 else ''} {_is(supported)} supported"
    if not failures:
        return f"{opening}, {score}."
    if len(failures) <= MOST_NAMED:
        clauses = [f"{id_} is {outcome}" for id_, outcome in failures.items()]
    else:
        clauses = [f"{n} {_is(n)} {outcome}" for outcome, n in Counter(failures.values()).items()]
    planted = ", as planted" if all(map(is_caught, failed)) else ""
    return f"{opening}, {score}, but {' and '.join(clauses)}{planted}."


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def frequency_note(results: Sequence[Result]) -> str | None:
    """The paper's abstract says only that frequency is the weaker predictor, which may hold."""
    by_id = {result.id: result for result in results}
    frequency, beaten = (
        by_id.get("frequency-does-not-predict"),
        by_id.get("crowding-beats-frequency"),
    )
    if not (frequency and frequency.estimate and beaten and beaten.verdict == "pass"):
        return None
    if frequency.verdict == "pass" or frequency.estimate.low <= 0:
        return None
    return (
        'Frequency is weaker than crowding, as the paper says, but not zero, so "about 0" does '
        "not pass."
    )


def question(evidence: Evidence) -> str:
    if evidence.manifest:
        return str(evidence.manifest.study["question"])
    if evidence.publication:
        return f"Do the claims hold on the published SAEs ({evidence.name})?"
    if evidence.samples:
        return f"Do the claims hold on these {len(evidence.samples)} samples as one?"
    return f"Do the claims hold on {evidence.name}?"


def evidence_note(evidence: Evidence) -> str:
    """What the evidence is, and how far it can be trusted."""
    sentences = [_EVIDENCE[evidence.kind]]
    if evidence.publication:
        sentences = [f"Measured by {evidence.publication.repository}, not by us."]
        if evidence.publication.setting.follows_study:
            sentences.append(f"Its protocol is that of {evidence.study}, not quite the paper's.")
        else:
            sentences.append("Its protocol is not the paper's, so Table 2's sizes are not tested.")
    elif evidence.kind == OUTSIDE_TABLE and evidence.study:
        sentences.append(f"It is checked as {evidence.study} on the word of whoever supplied it.")
    if evidence.samples:
        sizes = ", ".join(f"{sample.name} ({len(sample.table)})" for sample in evidence.samples)
        sentences.append(
            f"It pools {sizes} into {len(evidence.table)} distinct features; only the pool decides."
        )
    else:
        sentences.append(f"The claims are judged on {len(evidence.table):,} features.")
    if supplied := evidence.supplied:
        sentences.append(
            f"These columns were supplied in {supplied.path.name}, not measured by us: "
            f"{', '.join(supplied.columns)}."
        )
    if manifest := (evidence.samples or [evidence])[0].manifest:
        sentences.append(strength(manifest))
    return " ".join(sentences)


def strength(manifest: Manifest) -> str:
    """How hard a run steered, as a share of the residual stream."""
    found, study, sentences = manifest.findings, manifest.study, []
    assert found is not None
    if found.dose:
        sentences.append(
            f"Damage is the change in the model's predictions at a dose of {100 * found.dose:g}% "
            "of the stream's norm, added at every token."
        )
    if study["downstream"]:
        alpha = f"{found.alpha:g}" if found.alpha else study["alpha"]
        share = "a share of the stream that this run did not record"
        if found.alpha_share:
            share = f"{percentage(found.alpha_share)} of the stream's norm"
        sentences.append(
            f"Collateral is measured at alpha {alpha}, which adds {share} at one token."
        )
    return " ".join(sentences)


def placebo_note(manifest: Manifest) -> str:
    if manifest.study["directions"] == "decoder":
        return ""
    return "This run is a placebo: it steers along random directions, and not the features' own."


def planted_note(results: Sequence[Result]) -> str | None:
    """Whether the suite found what a synthetic world was built to hold."""
    planted = [result for result in results if result.planted]
    if not planted:
        return None
    if missed := [result.id for result in planted if not result.is_as_planted]:
        return f"The suite did not find what was planted for {', '.join(missed)}."
    note = f"The suite found what was planted for all {len(planted)} claims."
    if caught := sum(map(is_caught, planted)):
        note += f" It caught the {caught} that this world makes false, as it should."
    return note


def warnings(assessment: Assessment) -> list[str]:
    evidence, found = assessment.evidence, []
    for manifest in (one.manifest for one in (evidence, *evidence.samples) if one.manifest):
        if manifest.changed:
            found.append(
                f"This run changes {', '.join(manifest.changed)}, so it is out of the setting of "
                f"{manifest.name} and published sizes are not compared."
            )
        if note := placebo_note(manifest):
            found.append(note)
        if manifest.trained_on:
            found.append(
                f"The SAEs were trained on {manifest.trained_on}, and are carried over to this "
                "one with --transfer."
            )
        if manifest.findings:
            found += [
                f"The {role} SAE explains only {health.variance_explained:.2f} of the variance "
                f"(under {POOR_VARIANCE_EXPLAINED}), so these verdicts rest on a poor dictionary."
                for role, health in manifest.findings.saes.items()
                if health.is_poor
            ]
    read = {name for result in assessment.results for name in result.claim.statistic.columns}
    if evidence.supplied and read.isdisjoint(evidence.supplied.columns):
        found.append("No claim reads a supplied column. Write one that does, and give --claims.")
    if evidence.study is None and any(sample.study for sample in evidence.samples):
        found.append("The samples are not all of one study, so the pool is checked as none.")
    found += [
        f"{id_} names {', '.join(dict.fromkeys(names))}, which is neither a built-in study nor "
        "checked here. Correct the name or, if it is yours, list it under own_studies."
        for id_, names in assessment.unknown_studies.items()
    ]
    return list(dict.fromkeys(found))


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    parts = [f"{counts[outcome]} {outcome}" for outcome in get_args(Outcome) if counts[outcome]]
    text = outcome(results[0]) if len(results) == 1 else ", ".join(parts)
    if (
        len(results) > 1
        and any(map(is_caught, results))
        and all(result.is_as_planted for result in results)
    ):
        return f"{text}, as planted"
    return text


def is_caught(result: Result) -> bool:
    """Whether a claim failed because its world was built for it to."""
    return result.verdict == "fail" and result.is_as_planted


def outcome(result: Result) -> str:
    if result.outcome is None:
        return "not run"
    if is_caught(result):
        return f"{result.outcome}, as planted"
    return result.outcome


def p_value(found: Estimate) -> str:
    if found.p_is_bound:
        return f"<{found.p:.1g}"
    if found.p < 1e-99:
        return "<1e-99"
    return f"{found.p:.0e}" if found.p < 0.001 else f"{found.p:.3f}"


def cells(result: Result) -> Cells:
    source, numbers = "-", ["-"] * 4
    if reported := result.claim.reported:
        source = f"{reported.value:.3f}" if result.size else f"({reported.value:.3f})"
    if found := result.estimate:
        numbers = [number(found.value), interval(found), p_value(found), str(found.n)]
    tests = DIRECTIONS[result.direction], SIZES[result.size]
    return Cells._make([result.id, source, *numbers, *tests, outcome(result)])


def tests_made(result: Result) -> list[str]:
    """Direction and size in words, for a cell that has no columns for them."""
    direction = DIRECTIONS[result.direction] if result.direction else "untested"
    size = SIZES[result.size] if result.size else "untested"
    return [f"direction {direction}", f"size {size}"]


def _backend(choice: BackendChoice) -> str:
    if choice.reason:
        return f"{choice.name}, since {choice.reason}"
    if choice.error is None:
        return f"{choice.name}, not compared with plain forward passes under steering"
    return f"{choice.name}, within {choice.error:.1e} of plain forward passes"


def health_rows(evidence: Evidence) -> list[tuple[str, str]]:
    if evidence.samples:
        return health_rows(evidence.samples[0])  # The samples share their SAEs and contexts.
    manifest = evidence.manifest
    if manifest is None or (findings := manifest.findings) is None:
        return []
    known = manifest.study["known"]["shown"]

    def beside(key: str) -> str:
        return f" (known value: {known[key]:g})" if key in known else ""

    return [
        *(
            (
                f"{role} SAE",
                f"{health.features} features at {health.hook}, L0 {health.l0:.1f}"
                f"{beside(f'{role}_l0')}, variance explained {health.variance_explained:.2f}",
            )
            for role, health in findings.saes.items()
        ),
        *(
            (f"median damage of {of}", f"{kl:.3g} nats")
            for of, kl in findings.median_damage.items()
        ),
        ("eligible features", f"{findings.eligible}{beside('eligible')}"),
        ("contexts that end in end-of-text", f"{findings.padded}{beside('padded')}"),
        ("backend", _backend(findings.backend)),
    ]
