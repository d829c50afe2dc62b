"""Renew `docs/calibration.md`: `python -m benchmarks.calibration`."""

import math
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from benchmarks.pages import markdown_table, renew
from replication.judge.claims import ClaimFile, Holds, Statistic, load_claims
from replication.judge.criteria import Outcome, combined, direction_criteria
from replication.judge.estimates import estimate
from replication.judge.evidence import Evidence
from replication.judge.tables import Table
from replication.judge.verdicts import Result, judge

PAGE = Path(__file__).parents[1] / "docs" / "calibration.md"
POPULATION, REPEATS = 400_000, 1000
BOOTSTRAPPED_REPEATS = 200  # Each of these takes 2,000 resamples of its own.
TRUE_VALUES, SIZES = (0, 0.1, 0.15, 0.2, 0.25, 0.466), (300, 3000)
# How much of crowding is frequency; then how much of collateral is crowding, and frequency.
WORLDS = {
    "crowding matters": (0.0, 0.5, 0.0),
    "a weak effect": (0.0, 0.25, 0.0),
    "frequency in disguise": (0.7, 0.0, 0.7),
    "nothing matters": (0.0, 0.0, 0.0),
}
# The size of the baseline, if there is one; the number of targets; the floor.
PREDICTOR_SETS = [(2, 1, 0), (2, 8, 0), (7, 1, 0), (7, 8, 0), (0, 1, 0), (0, 4, 0.1)]
NOISE_REPEATS, GAIN_REPEATS = 200, 30
GAIN = 0.577  # That predictor's Pearson correlation with each target is then 0.5.
GAPS = (0, 1)  # Between the two groups, in standard deviations.
CLAIMS = {file.id: file for file in load_claims()}
HEADLINE = [file for file in CLAIMS.values() if file.claim.group == "headline"]


def population(shared: float, by_crowding: float, by_frequency: float) -> Table:
    """Normal scores, made into skewed and tied columns like those of a run."""
    rate, own, size, noise = np.random.default_rng(0).normal(size=(4, POPULATION))
    crowding = shared * rate + (1 - shared**2) ** 0.5 * own
    signal = by_crowding * crowding + by_frequency * rate
    collateral = signal + (1 - signal.var()) ** 0.5 * noise
    frequency = np.ceil(4 + np.exp(1.8 + 1.2 * rate)) / 2048
    columns = {
        "crowding": crowding,
        "frequency": frequency,
        "act_mag": frequency * np.exp(size / 2),
        "collateral": np.round(48 * np.exp(2 + collateral / 2)) / 48,
    }
    return Table(Path(), pd.DataFrame(columns))


def simulate(file: ClaimFile, whole: Table, size: int) -> list[Result]:
    repeats = BOOTSTRAPPED_REPEATS if file.claim.statistic.minus else REPEATS
    draws = np.random.default_rng(1).integers(POPULATION, size=(repeats, size))
    names = {name: name for name in file.claim.statistic.columns}
    return [judge(file, Evidence("", Path(), whole.part(names, rows), None)) for rows in draws]


def percentages(outcomes: list[str]) -> str:
    shares = [outcomes.count(one) / len(outcomes) for one in get_args(Outcome)]
    supported, refuted, inconclusive = (f"{100 * share:.0f}" for share in shares)
    return f"{supported}/{inconclusive}/{refuted}"


def outcome_on(frame: pd.DataFrame, statistic: Statistic, holds: Holds) -> str:
    found = estimate(statistic, Table(Path(), frame))
    return combined(direction_criteria(holds, found, None))


def predictor_sets() -> list[list[str]]:
    """The paper's statistics: 21 predictors, of which the first 2 or 7 are the baseline's."""
    predictors = [f"x{number}" for number in range(21)]
    rows = []
    for baseline, count, floor in PREDICTOR_SETS:
        targets = [f"y{number}" for number in range(count)]
        keys = {"targets": targets} if count > 1 else {"y": targets[0]}
        if baseline:
            keys["minus"] = {"predictors": predictors[:baseline]}
        statistic, holds = Statistic(predictors=predictors, **keys), Holds(above=floor)
        label = f"21 predictors against {baseline}" if baseline else "21 predictors alone"
        if count > 1:
            label = f"the same, {count} targets" + (f", above {floor:g}" if floor else "")
        row = [label]
        on_noise = REPEATS if count == 1 else NOISE_REPEATS
        for repeats, driver in ((on_noise, None), (GAIN_REPEATS, "x20")):
            generator, outcomes = np.random.default_rng(2), []
            for _ in range(repeats):
                noise = generator.normal(size=(300, 21 + count))
                frame = pd.DataFrame(noise, columns=predictors + targets)
                if driver:
                    frame[targets] = frame[targets].add(GAIN * frame[driver], axis="index")
                outcomes.append(outcome_on(frame, statistic, holds))
            row.append(percentages(outcomes))
        rows.append(row)
    return rows


def two_groups() -> list[str]:
    statistic, holds = Statistic(groups="screen", y="fresh"), Holds(p_below=0.05)
    marks, generator, cells = np.repeat([1, -1], 32), np.random.default_rng(3), []
    for gap in GAPS:
        values = generator.normal(size=(NOISE_REPEATS, 64)) + gap * (marks == 1)
        frames = [pd.DataFrame({"screen": marks, "fresh": one}) for one in values]
        cells.append(percentages([outcome_on(frame, statistic, holds) for frame in frames]))
    return ["two groups of 32", *cells]


def by_true_value() -> str:
    """The claims on crowding and on frequency, and how often their intervals cover the truth."""
    rows, coverage = [], []
    for rho in TRUE_VALUES:
        weight = 2 * math.sin(math.pi * rho / 6)  # Pearson's r of normal scores with this rho.
        row = [f"{rho:.2f}"]
        wholes = population(0, weight, 0), population(0, 0, weight)
        for file, whole in zip(HEADLINE[:2], wholes, strict=True):
            truth = estimate(file.claim.statistic, whole).value
            for size in SIZES:
                results = simulate(file, whole, size)
                row.append(percentages([one.outcome for one in results]))
                intervals = [one.estimate for one in results]
                coverage.append(np.mean([one.low <= truth <= one.high for one in intervals]))
        rows.append(row)
    header = [
        "true rho",
        "crowding, 300 features",
        "crowding, 3,000",
        "frequency, 300",
        "frequency, 3,000",
    ]
    span = f"{min(coverage):.0%} to {max(coverage):.0%}"
    note = f"The intervals cover the true value in {span} of samples."
    return f"{markdown_table(header, rows)}\n\n{note}"


def by_world() -> str:
    wholes = [population(*weights) for weights in WORLDS.values()]
    rows = []
    for file in [*HEADLINE, CLAIMS["crowding-beats-frequency"]]:
        row = [f"`{file.id}`"]
        for whole in wholes:
            row.append(percentages([one.outcome for one in simulate(file, whole, 300)]))
        rows.append(row)
    return markdown_table(["claim", *WORLDS], rows)


if __name__ == "__main__":
    further = markdown_table(
        ["statistic", "noise", "a real gain"], [*predictor_sets(), two_groups()]
    )
    renew(PAGE, {"by-true-value": by_true_value(), "worlds": by_world(), "further": further})
