"""Spearman correlations, raw and partial, with 95% intervals."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Column = tuple[str, ArrayLike]
"""A name, for messages, and values."""

Z_95 = NormalDist().inv_cdf(0.975)
FIELLER = 1.06
# A residual with less than this share of its column's variance is rounding error.
NOTHING_LEFT = 1e-10
MOST_RESAMPLES, FEWEST_RESAMPLES, RESAMPLED_ROWS = 2000, 400, 10_000_000


class UndefinedError(Exception):
    """The data do not define the statistic. The message is the cause."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    n: int
    p: float
    """Two-sided, against 0."""
    controls: int = 0
    """How many independent controls were held fixed."""
    notes: tuple[str, ...] = ()


class Correlation:
    """Spearman's rho of x and y, with controls held fixed, over all rows or some.

    All columns are ranked, ties by their average. The controls and an intercept are regressed out
    of both sides, and rho is Pearson's r of the residuals. Rows can be weighted by how often a
    resample drew them, which re-ranks them without sorting again.
    """

    def __init__(
        self,
        x: Column,
        y: Column,
        controls: Mapping[str, ArrayLike] | None = None,
        rows: NDArray[np.bool_] | None = None,
    ) -> None:
        columns = [x, y, *(controls or {}).items()]
        levels = [np.unique(values, return_inverse=True)[1] for _, values in columns]
        self.rows = np.ones(len(levels[0]), dtype=bool) if rows is None else rows
        self.n = int(self.rows.sum())
        if self.n < 4:
            raise UndefinedError(f"it has only {self.n} rows" if self.n else "it has no rows")
        varies = [bool(np.ptp(level[self.rows])) for level in levels]
        self.names = [name for name, _ in columns]
        if not all(varies[:2]):
            raise UndefinedError(f"{self.names[varies.index(False)]} is constant")
        self.notes = tuple(
            f"The control {name} is constant and was dropped."
            for name, kept in zip(self.names, varies, strict=True)
            if not kept
        )
        self.levels = np.stack([level for level, kept in zip(levels, varies, strict=True) if kept])

    def _centred_ranks(self, weights: Floats) -> Floats:
        ranks = np.empty(self.levels.shape)
        for row, level in zip(ranks, self.levels, strict=True):
            tied = np.bincount(level, weights)
            (np.cumsum(tied) - (tied + weights.sum()) / 2).take(level, out=row)
        return ranks

    def weighted(self, weights: Floats) -> float:
        weights = weights * self.rows
        ranks = self._centred_ranks(weights)
        products = np.einsum("in,jn->ij", ranks * weights, ranks)
        left = products[:2, :2]
        if len(ranks) > 2:
            fit = np.linalg.lstsq(products[2:, 2:], products[2:, :2], rcond=NOTHING_LEFT)[0]
            left = left - products[:2, 2:] @ fit
        for side in (0, 1):
            if left[side, side] <= NOTHING_LEFT * products[side, side]:
                raise UndefinedError(f"the controls leave nothing of {self.names[side]}")
        return min(1.0, max(-1.0, float(left[0, 1] / math.sqrt(left[0, 0] * left[1, 1]))))

    def residuals(self) -> Floats:
        """What the controls leave of the ranks of x and of y: two rows."""
        ranks = self._centred_ranks(self.rows.astype(np.float64))[:, self.rows].T
        fit = np.linalg.lstsq(ranks[:, 2:], ranks[:, :2])[0]
        return np.asarray((ranks[:, :2] - ranks[:, 2:] @ fit).T)

    def estimate(self) -> Estimate:
        """With Fieller's interval: on Fisher's z, with variance 1.06 / (n - 3 - controls)."""
        everything = np.ones(len(self.rows))
        control_ranks = self._centred_ranks(everything * self.rows)[2:, self.rows]
        controls = int(np.linalg.matrix_rank(control_ranks)) if len(control_ranks) else 0
        if self.n <= 3 + controls:
            raise UndefinedError(f"it has only {self.n} rows")
        rho = self.weighted(everything)
        variance = fisher_variance(self.n, controls)
        p = 2 * NormalDist().cdf(-abs(_fisher(rho)) / math.sqrt(variance))
        return Estimate(rho, *_around(rho, variance), self.n, p, controls, self.notes)


def _fisher(rho: float) -> float:
    return math.atanh(rho) if abs(rho) < 1 else math.copysign(math.inf, rho)


def _around(rho: float, variance: float) -> tuple[float, float]:
    margin = Z_95 * math.sqrt(variance)
    return math.tanh(_fisher(rho) - margin), math.tanh(_fisher(rho) + margin)


def fisher_variance(n: int, controls: int) -> float:
    return FIELLER / (n - 3 - controls)


def prediction_interval(reported: float, reported_n: int, ours: Estimate) -> tuple[float, float]:
    """Where 95% of replications of our size would fall (Patil, Peng and Leek 2016).

    On Fisher's z, around the reported value, with the sum of both samples' variances.
    """
    variances = (fisher_variance(n, ours.controls) for n in (reported_n, ours.n))
    return _around(reported, sum(variances))


def difference(first: Correlation, second: Correlation) -> Estimate:
    """first - second, with a percentile interval from resamples that both share."""
    one, other = first.estimate(), second.estimate()
    draws = bootstrap(
        lambda weights: first.weighted(weights) - second.weighted(weights),
        np.vstack([first.levels, second.levels, first.rows, second.rows]),
    )
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    rarer_side = min(np.sum(draws <= 0), np.sum(draws >= 0))
    p = min(1.0, 2 * float(rarer_side + 1) / (len(draws) + 1))
    notes = tuple(dict.fromkeys(one.notes + other.notes))
    return Estimate(one.value - other.value, low, high, min(one.n, other.n), p, notes=notes)


def bootstrap(statistic: Callable[[Floats], float], levels: NDArray[np.int64]) -> Floats:
    """A statistic of row weights, over seeded resamples that do not depend on the rows' order."""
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
    if len(draws) < 0.975 * resamples:
        raise UndefinedError("too many of its resamples are constant")
    return np.array(draws)
