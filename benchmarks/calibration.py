"""Do the intervals cover, and do claims pass when true? `python -m benchmarks.calibration`"""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import header, row
from replication.judge.claims import load_claims
from replication.judge.evidence import Evidence
from replication.judge.tables import Table
from replication.judge.verdicts import judge

POPULATION, SAMPLE, REPEATS = 200_000, 300, 1000
# How much of crowding is frequency; then how much of collateral is crowding, and frequency.
WORLDS = {
    "crowding matters": (0.0, 0.5, 0.0),
    "a weak effect": (0.0, 0.25, 0.0),
    "at the floor": (0.0, 0.105, 0.0),
    "frequency in disguise": (0.7, 0.0, 0.7),
    "nothing matters": (0.0, 0.0, 0.0),
}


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


def simulate(weights: tuple[float, float, float]) -> dict[str, str]:
    """A cell of the table for each claim, in one world."""
    whole = population(*weights)
    draws = np.random.default_rng(1).integers(POPULATION, size=(REPEATS, SAMPLE))
    tables = [whole, *(whole.sample(list(whole.cells), rows) for rows in draws)]
    cells = {}
    for file in load_claims():
        if file.claim.group == "headline" or file.id == "crowding-beats-frequency":
            first, *results = (judge(file, Evidence("", Path(), table, None)) for table in tables)
            truth = first.estimate.value
            passes = np.mean([result.verdict == "pass" for result in results])
            covers = np.mean([one.estimate.low <= truth <= one.estimate.high for one in results])
            cells[file.id] = f"{round(truth, 2) + 0:.2f}: {passes:.1%}, {covers:.1%}"
    return cells


def main() -> None:
    with ProcessPoolExecutor() as pool:
        worlds = list(pool.map(simulate, WORLDS.values()))
    header("true value: passes, covers", *WORLDS)
    for claim in worlds[0]:
        row(f"`{claim}`", *(cells[claim] for cells in worlds))


if __name__ == "__main__":
    main()
