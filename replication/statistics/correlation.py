"""Spearman correlations, raw and partial, with 95% intervals and p-values."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc

from replication.statistics.bootstrap import bootstrap, percentile_interval
from replication.statistics.estimate import Z_95, Estimate, Floats, UndefinedError

Column = tuple[str, ArrayLike]
"""A name, for messages, and values."""

FIELLER = 1.06
# A residual with less than this share of its column's variance is rounding error.
NOTHING_LEFT = 1e-10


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
        # A value's level is its place among the column's distinct values.
        levels = [np.unique(values, return_inverse=True)[1] for _, values in columns]
        self.rows = np.ones(len(levels[0]), dtype=bool) if rows is None else rows
        self.n = int(self.rows.sum())
        if self.n < 4:
            raise UndefinedError(f"it has only {self.n} rows" if self.n else "it has no rows")
        varies = [bool(np.ptp(level[self.rows])) for level in levels]
        self.names = [name for name, _ in columns]
        if not all(varies[:2]):
            raise UndefinedError(f"{self.names[varies.index(False)]} is constant")
        self.constant_controls = tuple(
            name for name, kept in zip(self.names, varies, strict=True) if not kept
        )
        self.levels = np.stack([level for level, kept in zip(levels, varies, strict=True) if kept])

    def _centred_ranks(self, weights: Floats) -> Floats:
        """Each column's average ranks less their mean, with a row counted `weights` times."""
        ranks = np.empty(self.levels.shape)
        for row, level in zip(ranks, self.levels, strict=True):
            tied = np.bincount(level, weights)
            rank_of_level = np.cumsum(tied) - (tied + weights.sum()) / 2
            rank_of_level.take(level, out=row)
        return ranks

    def weighted(self, weights: Floats) -> float:
        """Rho, as if each row were repeated `weights` times."""
        weights = weights * self.rows
        ranks = self._centred_ranks(weights)
        products = np.einsum("in,jn->ij", ranks * weights, ranks)
        residual = products[:2, :2]
        if len(ranks) > 2:
            slopes = np.linalg.lstsq(products[2:, 2:], products[2:, :2], rcond=NOTHING_LEFT)[0]
            residual = residual - products[:2, 2:] @ slopes
        for side in (0, 1):
            if residual[side, side] <= NOTHING_LEFT * products[side, side]:
                raise UndefinedError(f"the controls leave nothing of {self.names[side]}")
        rho = float(residual[0, 1] / math.sqrt(residual[0, 0] * residual[1, 1]))
        return min(1.0, max(-1.0, rho))

    def residuals(self) -> Floats:
        """What the controls leave of the ranks of x and of y: two rows."""
        ranks = self._centred_ranks(self.rows.astype(np.float64))[:, self.rows].T
        slopes = np.linalg.lstsq(ranks[:, 2:], ranks[:, :2])[0]
        return np.asarray((ranks[:, :2] - ranks[:, 2:] @ slopes).T)

    def estimate(self) -> Estimate:
        """Rho, with Fieller's interval and the p of the t-test."""
        everything = np.ones(len(self.rows))
        control_ranks = self._centred_ranks(everything * self.rows)[2:, self.rows]
        controls = int(np.linalg.matrix_rank(control_ranks)) if len(control_ranks) else 0
        if self.n <= 3 + controls:
            raise UndefinedError(f"it has only {self.n} rows")
        rho = self.weighted(everything)
        low, high = _interval_around(rho, fisher_variance(self.n, controls))
        p = t_test(rho, self.n - 2 - controls)
        return Estimate(rho, low, high, self.n, p, controls, self.constant_controls)


def t_test(rho: float, degrees_of_freedom: int) -> float:
    """The two-sided p of t = rho * sqrt(df / (1 - rho^2)), as SciPy and pingouin give it.

    Student's two tails equal the incomplete beta function I(df / 2, 1 / 2) at 1 - rho^2.
    """
    return float(betainc(degrees_of_freedom / 2, 0.5, 1 - rho**2))


def fisher_variance(n: int, controls: int) -> float:
    """The variance of atanh(rho) for a rank correlation: 1.06 / (n - 3 - controls) (Fieller)."""
    return FIELLER / (n - 3 - controls)


def _interval_around(rho: float, variance: float) -> tuple[float, float]:
    """tanh(atanh(rho) +- 1.96 standard errors)."""
    if abs(rho) == 1:
        return rho, rho
    margin = Z_95 * math.sqrt(variance)
    return math.tanh(math.atanh(rho) - margin), math.tanh(math.atanh(rho) + margin)


def prediction_interval(reported: float, reported_n: int, ours: Estimate) -> tuple[float, float]:
    """Where 95% of replications of our size would fall (Patil, Peng and Leek 2016).

    On Fisher's z, around the reported value, with the sum of both samples' variances.
    """
    variances = (fisher_variance(n, ours.controls) for n in (reported_n, ours.n))
    return _interval_around(reported, sum(variances))


def mean_contrast(scores: Sequence[Correlation], baselines: Sequence[Correlation] = ()) -> Estimate:
    """The mean of some correlations, less the mean of their baselines if they have any.

    Its percentile interval is from resamples of the features that all share. With k of the B
    resamples on the rarer side of 0, p is 2 (k + 1) / (B + 1).
    """
    terms = [*scores, *baselines]
    factors = np.array([1] * len(scores) + [-1] * len(baselines)) / len(scores)
    alone = [term.estimate() for term in terms]
    draws = bootstrap(
        lambda weights: float(factors @ [term.weighted(weights) for term in terms]),
        np.vstack([term.levels for term in terms] + [term.rows for term in terms]),
    )
    on_rarer_side = int(min(np.sum(draws <= 0), np.sum(draws >= 0)))
    dropped = dict.fromkeys(name for one in alone for name in one.constant_controls)
    return Estimate(
        float(factors @ [one.value for one in alone]),
        *percentile_interval(draws),
        n=min(one.n for one in alone),
        p=min(1.0, 2 * (on_rarer_side + 1) / (len(draws) + 1)),
        constant_controls=tuple(dropped),
        p_is_bound=on_rarer_side == 0,
    )
