"""Renew `docs/calibration.md`: `python -m benchmarks.calibration`."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pages import markdown_table, renew
from replication.judge.claims import ClaimFile, Statistic, load_claims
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
    results = [judged(file, whole.sample(file.claim.statistic.columns, rows)) for rows in draws]
    shares = [
        np.mean([result.outcome == outcome for result in results])
        for outcome in ("supported", "inconclusive", "refuted")
    ]
    covers = np.mean([one.estimate.low <= truth <= one.estimate.high for one in results])
    return f"{' / '.join(f'{100 * share:.0f}' for share in shares)} ({100 * covers:.0f})"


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
