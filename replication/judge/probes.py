"""The probes' answers: rows of estimates, and a sentence computed from them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replication.folder.manifest import MeasuredVariant
from replication.judge import estimates
from replication.judge.claims import Statistic, load_claims
from replication.judge.evidence import Evidence
from replication.judge.tables import Table
from replication.judge.verdicts import judge
from replication.statistics.correlation import UndefinedError

SAMPLE_SIZE, SAMPLES = 300, 500
FLOOR = 0.1
PREDICTORS = ("frequency", "crowding")
CHANGE = "change in rho from the study's own, with its paired 95% interval"
RHO = "Spearman's rho, with its 95% interval"
DIRECT_PATHS = ("direct_path", "direct_path_scatter")
CONTEXT_GROUPS = {"most_active": "most active", "random": "random", "least_active": "least active"}


@dataclass(frozen=True)
class Row:
    """An estimate. All three numbers are NaN if it is undefined, and the note gives the cause."""

    label: str
    value: float
    low: float
    high: float
    note: str = ""

    def __str__(self) -> str:
        if math.isnan(self.value):
            return f"undefined ({self.note})"
        return f"{self.value:.2f} [{self.low:.2f}, {self.high:.2f}]"


@dataclass(frozen=True)
class Finding:
    id: str
    question: str
    sentence: str
    axis: str
    rows: list[Row]


def answer_probes(evidence: Evidence) -> list[Finding]:
    table, manifest = evidence.table, evidence.manifest
    if manifest is None or evidence.population is None:
        return []

    def variants(probe: str) -> dict[str, MeasuredVariant]:
        return {name: found for name, found in manifest.probes.items() if found.probe == probe}

    def columns(probe: str) -> dict[str, tuple[str, str]]:
        return {_label(found): (f"_{name}",) * 2 for name, found in variants(probe).items()}

    groups = {f"{label} contexts": ("", f"_{name}") for name, label in CONTEXT_GROUPS.items()}
    return [
        _divergence("coefficient", "the steering coefficient", table, columns("coefficient")),
        _divergence("contexts", "the way that contexts are cut", table, columns("contexts")),
        _divergence("groups", "the group of contexts that is counted", table, groups),
        _luck(evidence, evidence.population),
        *(_robustness(table, *variant) for variant in variants("robustness").items()),
        *(_placebo(table, name) for name in variants("placebo")),
        _mechanism(table),
    ]


def _label(variant: MeasuredVariant) -> str:
    is_rule = isinstance(variant.change.get("alpha"), str) and variant.alpha is not None
    return f"{variant.label} (alpha {variant.alpha:.3g})" if is_rule else variant.label


def _row(label: str, table: Table, x: str, y: str = "collateral", **more: Any) -> Row:
    try:
        found = estimates.estimate(Statistic(x=x, y=y, **more), table)
    except UndefinedError as error:
        return Row(label, math.nan, math.nan, math.nan, str(error))
    return Row(label, found.value, found.low, found.high)


def _divergence(id_: str, what: str, table: Table, suffixes: dict[str, tuple[str, str]]) -> Finding:
    """`suffixes` gives each variant's label, and the endings of its predictor and collateral."""
    rows, clauses = [], []
    for predictor in PREDICTORS:
        own = _row("", table, predictor)
        changes = {
            label: _row(
                f"{predictor}: {label}",
                table,
                predictor + x,
                "collateral" + y,
                minus={"x": predictor, "y": "collateral"},
            )
            for label, (x, y) in suffixes.items()
        }
        rows += [
            replace(row, note=row.note or f"rho {own.value + row.value:.2f}")
            for row in changes.values()
        ]
        moved = {label: row for label, row in changes.items() if row.low > 0 or row.high < 0}
        clause = f"the {predictor} correlation of {own.value:.2f}"
        if moved:
            label = max(moved, key=lambda label: abs(moved[label].value))
            clause += f" moves most with {label}, by {moved[label]}"
        else:
            clause += " shows no change that its intervals tell from 0"
        clauses.append(clause)
    sentence = f"With {what} varied, {clauses[0]}; {clauses[1]}."
    return Finding(id_, f"Does {what} move the correlations?", sentence, CHANGE, rows)


def _luck(evidence: Evidence, population: Table) -> Finding:
    question = f"How much of a verdict on {SAMPLE_SIZE} features is the luck of the sample?"
    axis = f"median and middle 95% of rho over {SAMPLES} samples of {SAMPLE_SIZE}"
    if len(population) <= SAMPLE_SIZE:
        sentence = f"Only {len(population)} features are eligible, so there is no sample to draw."
        return Finding("luck", question, sentence, axis, [])
    claims = [file for file in load_claims() if file.claim.group == "headline"]
    names = {name for file in claims for name in file.claim.statistic.columns}
    generator = np.random.default_rng(0)
    draws = (generator.choice(len(population), SAMPLE_SIZE, replace=False) for _ in range(SAMPLES))
    samples = [replace(evidence, table=population.sample(names, rows)) for rows in draws]
    rows, rates = [], []
    for file in claims:
        results = [judge(file, sample) for sample in samples]
        values = [result.estimate.value for result in results if result.estimate] or [math.nan]
        rate = sum(result.verdict == "pass" for result in results) / SAMPLES
        middle, low, high = np.quantile(values, [0.5, 0.025, 0.975]).tolist()
        rows.append(Row(file.id, middle, low, high, f"passes in {rate:.0%}"))
        rates.append(f"{file.id} in {rate:.0%}")
    sentence = (
        f"Over {SAMPLES} samples of {SAMPLE_SIZE} from all {len(population)} eligible features, "
        f"these shares pass: {', '.join(rates)}."
    )
    return Finding("luck", question, sentence, axis, rows)


def _robustness(table: Table, name: str, variant: MeasuredVariant) -> Finding:
    rows = [
        _row(f"crowding, threshold {value:g}", table, "crowding", f"collateral_at_{value:g}_{name}")
        for value in variant.change.get("other_thresholds", [])
    ] + [
        _row(f"crowding over {count} neighbours", table, f"crowding_over_{count}_{name}")
        for count in variant.change.get("other_neighbours", [])
    ]
    values = [row.value for row in rows if not math.isnan(row.value)] or [math.nan]
    agreement = _row(
        "one half of the contexts with the other", table, "collateral_even", "collateral_odd"
    )
    sentence = (
        f"Crowding's correlation runs from {min(values):.2f} to {max(values):.2f}, and its "
        f"interval lies above {FLOOR} in {sum(row.low > FLOOR for row in rows)} of {len(rows)} "
        f"settings; two disjoint halves of the contexts agree on collateral at {agreement}"
    )
    if agreement.value > 0:
        # Spearman-Brown gives the reliability of all the contexts; its root is the ceiling.
        ceiling = math.sqrt(2 * agreement.value / (1 + agreement.value))
        sentence += f", so a predictor that does not see the contexts can reach about {ceiling:.2f}"
    question = "Does the result depend on the threshold, the neighbours or the contexts drawn?"
    return Finding("robustness", question, f"{sentence}.", RHO, [*rows, agreement])


def _choose(row: Row, limit: float, above: str, below: str, unclear: str) -> str:
    return above if row.low > limit else below if row.high < limit else unclear


def _placebo(table: Table, name: str) -> Finding:
    real = _row("decoder rows", table, "crowding")
    placebo = _row("random directions", table, f"crowding_{name}", f"collateral_{name}")
    conclusion = _choose(
        placebo,
        FLOOR,
        "it predicts collateral even for directions that are not features",
        "it does not predict collateral for directions that are not features",
        f"the placebo's interval neither clears {FLOOR} nor rules it out",
    )
    sentence = (
        f"Crowding correlates with collateral at {placebo} for random directions and at {real} "
        f"for decoder rows: {conclusion}."
    )
    question = "Does crowding predict collateral for random directions too?"
    return Finding("placebo", question, sentence, RHO, [real, placebo])


def _mechanism(table: Table) -> Finding:
    raw = _row("crowding", table, "crowding")
    left = _row("crowding, direct_path held fixed", table, "crowding", controls=["direct_path"])
    names = [str(name) for name in table.cells if name in DIRECT_PATHS]
    direct = [_row(name, table, name) for name in names]
    sentence = (
        f"Collateral correlates with {' and '.join(f'{row.label} at {row}' for row in direct)}; "
        f"with direct_path held fixed, crowding's {raw.value:.2f} becomes {left}."
    )
    question = "Is crowding a stand-in for the direct path from the push to the downstream SAE?"
    return Finding("mechanism", question, sentence, RHO, [raw, left, *direct])
