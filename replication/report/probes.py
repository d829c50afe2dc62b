"""The probes' numbers, as a question, a sentence and labelled rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from replication.folder.manifest import MeasuredVariant
from replication.judge.assessment import Assessment
from replication.judge.probes import (
    FLOOR,
    SAMPLE_SIZE,
    SAMPLES,
    Interval,
    Luck,
    Mechanism,
    Placebo,
    Robustness,
    Sensitivity,
)

CHANGE = "change in rho from the study's own, with its paired 95% interval"
RHO = "Spearman's rho, with its 95% interval"
VARIED = {
    "coefficient": "the steering coefficient",
    "contexts": "the way that contexts are cut",
    "groups": "the group of contexts that is counted",
}


@dataclass(frozen=True)
class Row:
    """A labelled estimate. If it is undefined, its numbers are NaN and the note gives the cause."""

    label: str
    value: float
    low: float
    high: float
    note: str
    text: str


@dataclass(frozen=True)
class Answer:
    """One probe, as the reports show it."""

    id: str
    question: str
    sentence: str
    axis: str
    rows: list[Row]


def answers(assessment: Assessment) -> list[Answer]:
    manifest, found = assessment.evidence.manifest, []
    for probe in assessment.probes:
        match probe:
            case Sensitivity():
                found.append(_sensitivity(probe, manifest.probes if manifest else {}))
            case Luck():
                found.append(_luck(probe))
            case Robustness():
                found.append(_robustness(probe))
            case Placebo():
                found.append(_placebo(probe))
            case Mechanism():
                found.append(_mechanism(probe))
    return found


def _text(interval: Interval) -> str:
    if interval.undefined_because:
        return f"undefined ({interval.undefined_because})"
    return f"{interval.value:.2f} [{interval.low:.2f}, {interval.high:.2f}]"


def _row(label: str, interval: Interval, note: str = "") -> Row:
    note = interval.undefined_because or note
    return Row(label, interval.value, interval.low, interval.high, note, _text(interval))


def _label(name: str, variants: Mapping[str, MeasuredVariant]) -> str:
    if name not in variants:
        return f"{name.replace('_', ' ')} contexts"
    variant = variants[name]
    is_rule = isinstance(variant.change.get("alpha"), str) and variant.alpha is not None
    return f"{variant.label} (alpha {variant.alpha:.3g})" if is_rule else variant.label


def _sensitivity(probe: Sensitivity, variants: Mapping[str, MeasuredVariant]) -> Answer:
    rows, clauses = [], []
    for predictor, shifts in probe.shifts.items():
        rows += [
            _row(f"{predictor}: {_label(name, variants)}", change, f"rho {shifts.values[name]:.2f}")
            for name, change in shifts.changes.items()
        ]
        effect = "shows no change that its intervals tell from 0"
        if shifts.largest:
            change = _text(shifts.changes[shifts.largest])
            effect = f"moves most with {_label(shifts.largest, variants)}, by {change}"
        clauses.append(f"the {predictor} correlation of {shifts.own:.2f} {effect}")
    varied = VARIED[probe.id]
    sentence = f"With {varied} varied, {'; '.join(clauses)}."
    return Answer(probe.id, f"Does {varied} move the correlations?", sentence, CHANGE, rows)


def _luck(probe: Luck) -> Answer:
    question = f"How much of an outcome on {SAMPLE_SIZE} features is the luck of the sample?"
    axis = f"median and middle 95% of rho over {SAMPLES} samples of {SAMPLE_SIZE}"
    if not probe.shares:
        sentence = f"Only {probe.eligible} features are eligible, so there is no sample to draw."
        return Answer("luck", question, sentence, axis, [])
    rows, clauses = [], []
    for id_, shares in probe.shares.items():
        rows.append(
            _row(id_, probe.spreads[id_], f"supported in {100 * shares.get('supported', 0):g}%")
        )
        parts = ", ".join(f"{outcome} in {100 * share:g}%" for outcome, share in shares.items())
        clauses.append(f"{id_} is {parts}")
    sentence = (
        f"Over {SAMPLES} samples of {SAMPLE_SIZE} from all {probe.eligible} eligible features, "
        f"{'; '.join(clauses)}."
    )
    return Answer("luck", question, sentence, axis, rows)


def _robustness(probe: Robustness) -> Answer:
    rows = [_row(f"crowding, threshold {at:g}", rho) for at, rho in probe.by_threshold.items()]
    rows += [_row(f"crowding over {k} neighbours", rho) for k, rho in probe.by_neighbours.items()]
    sentence = (
        f"Crowding's correlation runs from {probe.lowest:.2f} to {probe.highest:.2f}, and its "
        f"interval lies above {FLOOR} in {probe.above_floor} of {len(rows)} settings; two disjoint "
        f"halves of the contexts agree on collateral at {_text(probe.agreement)}"
    )
    if probe.ceiling is not None:
        sentence += (
            f", so a predictor that does not see the contexts can reach about {probe.ceiling:.2f}"
        )
    rows.append(_row("one half of the contexts with the other", probe.agreement))
    question = "Does the result depend on the threshold, the neighbours or the contexts drawn?"
    return Answer("robustness", question, f"{sentence}.", RHO, rows)


def _placebo(probe: Placebo) -> Answer:
    sentence = (
        f"Crowding correlates with collateral at {_text(probe.random)} for random directions and "
        f"at {_text(probe.real)} for decoder rows. Its standard deviation is "
        f"{probe.random_spread:.3f} among the random directions and {probe.real_spread:.3f} among "
        "the rows, and the placebo speaks only for the range that it covers."
    )
    rows = [_row("decoder rows", probe.real), _row("random directions", probe.random)]
    question = "Does crowding predict collateral for random directions too?"
    return Answer("placebo", question, sentence, RHO, rows)


def _mechanism(probe: Mechanism) -> Answer:
    direct = [_row(name, rho) for name, rho in probe.direct.items()]
    sentence = (
        f"Collateral correlates with {' and '.join(f'{row.label} at {row.text}' for row in direct)}"
        f"; with direct_path held fixed, crowding's {probe.raw.value:.2f} becomes "
        f"{_text(probe.partial)}."
    )
    rows = [_row("crowding", probe.raw), _row("crowding, direct_path held fixed", probe.partial)]
    question = "Is crowding a stand-in for the direct path to the downstream SAE?"
    return Answer("mechanism", question, sentence, RHO, rows + direct)
