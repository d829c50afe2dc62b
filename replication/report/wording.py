"""The labels and notes that every form of the report shares, as plain text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from replication.judge.assessment import Assessment
from replication.judge.criteria import Outcome
from replication.judge.evidence import OUTSIDE_TABLE
from replication.judge.verdicts import Result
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
    return f"{opening}, {score}, but {' and '.join(clauses)}."


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def frequency_note(results: Sequence[Result]) -> str | None:
    """The paper's abstract says only that frequency is the weaker predictor, which may hold."""
    by_id = {result.id: result for result in results}
    frequency = by_id.get("frequency-does-not-predict")
    beaten = by_id.get("crowding-beats-frequency")
    if not (frequency and frequency.estimate and beaten and beaten.verdict == "pass"):
        return None
    if frequency.verdict == "pass" or frequency.estimate.low <= 0:
        return None
    return (
        'Frequency is weaker than crowding, as the paper says, but not zero, so "about 0" does '
        "not pass."
    )


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    if len(results) == 1:
        return outcome(results[0])
    return ", ".join(f"{counts[one]} {one}" for one in get_args(Outcome) if counts[one])


def outcome(result: Result) -> str:
    return result.outcome or "not run"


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
