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
TRUE_VALUES, SIZES = (0, 0.1, 0.15, 0.2, 0.25, 0.466), (100, 300, 3000)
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
GAPS = (0, 0.5, 1)  # Between the two groups, in standard deviations.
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


def judged(file: ClaimFile, table: Table) -> Result:
    return judge(file, Evidence("", Path(), table, None))


def truth_of(file: ClaimFile, whole: Table) -> float:
    terms = file.claim.statistic.terms
    values = [estimate(Statistic(**dict(term)), whole).value for term in terms]
    return values[0] - sum(values[1:])


def simulate(file: ClaimFile, whole: Table, size: int, truth: float) -> str:
    """The percentages supported, inconclusive and refuted, then that of intervals that cover."""
    repeats = BOOTSTRAPPED_REPEATS if file.claim.statistic.minus else REPEATS
    draws = np.random.default_rng(1).integers(POPULATION, size=(repeats, size))
    names = {name: name for name in file.claim.statistic.columns}
    results = [judged(file, whole.part(names, rows)) for rows in draws]
    covers = np.mean([one.estimate.low <= truth <= one.estimate.high for one in results])
    return f"{percentages([one.outcome for one in results])} ({100 * covers:.0f})"


def percentages(outcomes: list[str]) -> str:
    shares = [outcomes.count(one) / len(outcomes) for one in get_args(Outcome)]
    supported, refuted, inconclusive = (f"{100 * share:.0f}" for share in shares)
    return f"{supported} / {inconclusive} / {refuted}"


def outcome_on(frame: pd.DataFrame, statistic: Statistic, holds: Holds) -> str:
    found = estimate(statistic, Table(Path(), frame))
    return combined(direction_criteria(holds, found, None))


def predictor_sets() -> str:
    """The paper's statistics: 21 predictors, of which the first 2 or 7 are the baseline's."""
    predictors = [f"x{number}" for number in range(21)]
    rows = []
    for baseline, count, floor in PREDICTOR_SETS:
        targets = [f"y{number}" for number in range(count)]
        keys = {"targets": targets} if count > 1 else {"y": targets[0]}
        if baseline:
            keys["minus"] = {"predictors": predictors[:baseline]}
        statistic, holds = Statistic(predictors=predictors, **keys), Holds(above=floor)
        row = [f"21 against {baseline}" if baseline else "21 alone", str(count), f"{floor:g}"]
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
    return markdown_table(["predictors", "targets", "floor", "noise", "a real gain"], rows)


def two_groups() -> str:
    statistic, holds = Statistic(groups="screen", y="fresh"), Holds(p_below=0.05)
    marks, generator, cells = np.repeat([1, -1], 32), np.random.default_rng(3), []
    for gap in GAPS:
        values = generator.normal(size=(NOISE_REPEATS, 64)) + gap * (marks == 1)
        frames = [pd.DataFrame({"screen": marks, "fresh": one}) for one in values]
        cells.append(percentages([outcome_on(frame, statistic, holds) for frame in frames]))
    return markdown_table(["gap", *(f"{gap:g}" for gap in GAPS)], [["32 against 32", *cells]])


def by_true_value(file: ClaimFile) -> str:
    rows = []
    for rho in TRUE_VALUES:
        weight = 2 * math.sin(math.pi * rho / 6)  # Pearson's r of normal scores with this rho.
        if file.claim.statistic.x == "crowding":
            whole = population(0, weight, 0)
        else:
            whole = population(0, 0, weight)
        truth = truth_of(file, whole)
        rows.append([f"{abs(truth):.2f}", *(simulate(file, whole, n, truth) for n in SIZES)])
    return markdown_table(["true rho", *(f"{size:,} features" for size in SIZES)], rows)


def by_world() -> str:
    wholes = [population(*weights) for weights in WORLDS.values()]
    rows = []
    for file in [*HEADLINE, CLAIMS["crowding-beats-frequency"]]:
        row = [f"`{file.id}`"]
        for whole in wholes:
            truth = truth_of(file, whole)
            row.append(f"{round(truth, 2) + 0:.2f}: {simulate(file, whole, 300, truth)}")
        rows.append(row)
    return markdown_table(["claim", *WORLDS], rows)


if __name__ == "__main__":
    crowding, frequency = map(by_true_value, HEADLINE[:2])
    renew(PAGE, {"crowding": crowding, "frequency": frequency, "worlds": by_world()})
    renew(PAGE, {"predictor-sets": predictor_sets(), "two-groups": two_groups()})
