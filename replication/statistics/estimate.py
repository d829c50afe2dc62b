"""A statistic with its interval and p-value, and the seeded bootstrap that can give them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

Z_95 = NormalDist().inv_cdf(0.975)
MOST_RESAMPLES, FEWEST_RESAMPLES, RESAMPLED_ROWS = 2000, 400, 10_000_000
SMALLEST_DEFINED_SHARE = 0.975
# Resamples are taken several at a time: few enough that their weights stay in the CPU's cache.
WEIGHTS_AT_A_TIME = 50_000


class UndefinedError(Exception):
    """The data do not define the statistic. The message is the cause."""


@dataclass(frozen=True)
class Estimate:
    """A statistic of `n` features, with its 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float
    n: int
    p: float
    """Two-sided, against 0."""
    controls: int = 0
    """How many independent controls were held fixed."""
    constant_controls: tuple[str, ...] = ()
    """The controls that were dropped because they never vary."""
    p_is_bound: bool = False
    """Whether p is only the smallest value that its bootstrap can give."""

    def with_more_features(self, factor: float) -> "Estimate":
        """Roughly what a sample `factor` times as large would give, if its value were the same.

        Standard errors fall with the square root of n, so the interval narrows by that root and
        the z-score behind p grows by it.
        """
        root = math.sqrt(factor)
        z_score = -NormalDist().inv_cdf(self.p / 2) if self.p / 2 > 0 else math.inf
        return replace(
            self,
            low=self.value - (self.value - self.low) / root,
            high=self.value + (self.high - self.value) / root,
            n=round(self.n * factor),
            p=math.erfc(z_score * root / math.sqrt(2)),
        )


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
