"""Seeded percentile bootstraps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from replication.statistics.estimate import Floats, UndefinedError

MOST_RESAMPLES, FEWEST_RESAMPLES, RESAMPLED_ROWS = 2000, 400, 10_000_000
SMALLEST_DEFINED_SHARE = 0.975


def bootstrap(statistic: Callable[[Floats], float], levels: NDArray[np.int64]) -> Floats:
    """A statistic's value on each resample of the features.

    The statistic is given how often each feature was drawn. `levels` has a row for each variable
    and a column for each feature; sorting by it makes the draws independent of the table's order.
    """
    n = levels.shape[1]
    place = np.argsort(np.lexsort(levels))
    resamples = max(FEWEST_RESAMPLES, min(MOST_RESAMPLES, RESAMPLED_ROWS // n))
    generator = np.random.default_rng(0)
    draws = []
    for _ in range(resamples):
        counts = np.bincount(generator.integers(n, size=n), minlength=n)
        try:
            draws.append(statistic(counts[place].astype(np.float64)))
        except UndefinedError:
            continue
    if len(draws) < SMALLEST_DEFINED_SHARE * resamples:
        raise UndefinedError("too many of its resamples are constant")
    return np.array(draws)


def percentile_interval(draws: Floats) -> tuple[float, float]:
    """The middle 95% of the draws."""
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return low, high
