"""Seeded percentile bootstraps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from replication.statistics.estimate import Floats, UndefinedError

MOST_RESAMPLES, FEWEST_RESAMPLES, RESAMPLED_ROWS = 2000, 400, 10_000_000
SMALLEST_DEFINED_SHARE = 0.975
# Resamples are taken several at a time: few enough that their weights stay in the CPU's cache.
WEIGHTS_AT_A_TIME = 50_000


def bootstrap(statistic: Callable[[Floats], Floats], levels: NDArray[np.int64]) -> Floats:
    """A statistic's value on each resample of the features.

    The statistic is given *weights*: how often each feature (a row) was drawn in each resample (a
    column). It gives NaN where it is undefined. `levels` has a row for each variable and a column
    for each feature; sorting by it makes the draws independent of the table's order.
    """
    n = levels.shape[1]
    place = np.argsort(np.lexsort(levels))
    resamples = max(FEWEST_RESAMPLES, min(MOST_RESAMPLES, RESAMPLED_ROWS // n))
    generator, step = np.random.default_rng(0), max(1, WEIGHTS_AT_A_TIME // n)
    parts = []
    for start in range(0, resamples, step):
        drawn = generator.integers(n, size=(min(step, resamples - start), n))
        counts = np.column_stack([np.bincount(one, minlength=n) for one in drawn])
        parts.append(statistic(counts[place].astype(np.float64)))
    draws = np.concatenate(parts)
    if np.isfinite(draws).mean() < SMALLEST_DEFINED_SHARE:
        raise UndefinedError("too many of its resamples are constant")
    return draws[np.isfinite(draws)]


def weight_by_level(levels: NDArray[np.int64], weights: Floats) -> Floats:
    """The total weight of the features at each level (a row), in each resample (a column)."""
    resamples = weights.shape[1]
    bins = levels[:, None] * resamples + np.arange(resamples)
    return np.asarray(np.bincount(bins.ravel(), weights.ravel()), float).reshape(-1, resamples)


def percentile_interval(draws: Floats) -> tuple[float, float]:
    """The middle 95% of the draws."""
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return low, high
