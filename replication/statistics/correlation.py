"""Rank correlations, with 95% intervals and p-values: Spearman's, and that of two groups."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc

from replication.statistics.estimate import (
    Z_95,
    Estimate,
    Floats,
    UndefinedError,
    bootstrap,
    percentile_interval,
    weight_by_level,
)

Column = tuple[str, ArrayLike]
"""A name, for messages, and values."""

FIELLER = 1.06
# A residual with less than this share of its column's variance is rounding error.
NOTHING_LEFT = 1e-10
# In cross-validation any two rows meet twice: each is in the fit that predicts the other. On noise
# that doubles the variance of the held-out rho, and a real signal makes the factor smaller.
HELD_OUT_VARIANCE = 2


class Correlation:
    """Spearman's rho of x and y, with controls held fixed, over all rows or some.

    All columns are ranked, ties by their average. The controls and an intercept are regressed out
    of both sides, and rho is Pearson's r of the residuals. Rows can be weighted by how often a
    resample drew them, which re-ranks them without sorting again.

    `is_held_out` says that x is a cross-validated prediction of y, which makes rho less certain.
    """

    def __init__(
        self,
        x: Column,
        y: Column,
        controls: Mapping[str, ArrayLike] | None = None,
        rows: NDArray[np.bool_] | None = None,
        is_held_out: bool = False,
    ) -> None:
        self.variance_factor = HELD_OUT_VARIANCE if is_held_out else 1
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
        """Average ranks less their mean, by column, row and resample."""
        ranks = np.empty((len(self.levels), *weights.shape))
        for column, level in zip(ranks, self.levels, strict=True):
            tied = weight_by_level(level, weights)
            rank_of_level = tied.cumsum(0) - (tied + weights.sum(0)) / 2
            rank_of_level.take(level, axis=0, out=column)
        return ranks

    def _covariances(self, weights: Floats) -> Floats:
        """For each resample, the 2 x 2 sums of products of what the controls leave of x and y.

        Where they leave nothing of a side, its sum of squares is NaN.
        """
        weights = weights * self.rows[:, None]
        ranks = self._centred_ranks(weights)
        products = np.einsum("inb,jnb->bij", ranks * weights, ranks)
        left = products[:, :2, :2].copy()
        if len(ranks) > 2:
            inverse = np.linalg.pinv(products[:, 2:, 2:], NOTHING_LEFT, hermitian=True)
            left -= products[:, :2, 2:] @ inverse @ products[:, 2:, :2]
        for side in (0, 1):
            left[left[:, side, side] <= NOTHING_LEFT * products[:, side, side], side, side] = np.nan
        return np.asarray(left)

    def weighted(self, weights: Floats) -> Floats:
        """Rho in each resample, which is a column of how many times each row counts."""
        return _pearson(self._covariances(weights))

    def _own_ranks(self) -> Floats:
        """The centred ranks of the table itself, by row and column."""
        return self._centred_ranks(self.rows[:, None].astype(np.float64))[:, self.rows, 0].T

    def residuals(self) -> Floats:
        """What the controls leave of the ranks of x and of y: two rows."""
        ranks = self._own_ranks()
        slopes = np.linalg.lstsq(ranks[:, 2:], ranks[:, :2])[0]
        return np.asarray((ranks[:, :2] - ranks[:, 2:] @ slopes).T)

    def estimate(self) -> Estimate:
        """Rho, with Fieller's interval and the p of the t-test."""
        has_controls = len(self.levels) > 2
        controls = int(np.linalg.matrix_rank(self._own_ranks()[:, 2:])) if has_controls else 0
        if self.n <= 3 + controls:
            raise UndefinedError(f"it has only {self.n} rows")
        covariances = self._covariances(np.ones((len(self.rows), 1)))
        for side in (0, 1):
            if np.isnan(covariances[0, side, side]):
                raise UndefinedError(f"the controls leave nothing of {self.names[side]}")
        rho = _pearson(covariances).item()
        low, high = _interval_around(rho, self.variance_factor * fisher_variance(self.n, controls))
        p = t_test(rho, (self.n - 2 - controls) / self.variance_factor)
        return Estimate(rho, low, high, self.n, p, controls, self.constant_controls)


def _pearson(covariances: Floats) -> Floats:
    r = covariances[:, 0, 1] / np.sqrt(covariances[:, 0, 0] * covariances[:, 1, 1])
    return np.asarray(r.clip(-1, 1))


def t_test(rho: float, degrees_of_freedom: float) -> float:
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
    resamples on the rarer side of 0, p is 2 (k + 1) / (B + 1). Resampling fits no prediction again,
    so it misses a held-out rho's extra variance, and the draws are spread by that much.
    """
    terms = [*scores, *baselines]
    factors = np.array([1] * len(scores) + [-1] * len(baselines)) / len(scores)
    alone = [term.estimate() for term in terms]
    value = float(factors @ [one.value for one in alone])
    draws = bootstrap(
        lambda weights: factors @ [term.weighted(weights) for term in terms],
        np.vstack([term.levels for term in terms] + [term.rows for term in terms]),
    )
    if (factor := max(term.variance_factor for term in terms)) > 1:
        draws = value + math.sqrt(factor) * (draws - value)
    on_rarer_side = int(min(np.sum(draws <= 0), np.sum(draws >= 0)))
    dropped = dict.fromkeys(name for one in alone for name in one.constant_controls)
    return Estimate(
        value,
        *percentile_interval(draws),
        n=min(one.n for one in alone),
        p=min(1.0, 2 * (on_rarer_side + 1) / (len(draws) + 1)),
        constant_controls=tuple(dropped),
        p_is_bound=on_rarer_side == 0,
    )


def superiority(first: Floats, second: Floats) -> Estimate:
    """The rank-biserial correlation, P(first > second) - P(first < second).

    Its p is the two-sided Mann-Whitney test's, and its interval is a percentile bootstrap's.
    """
    from scipy.stats import mannwhitneyu

    if min(len(first), len(second)) < 2:
        raise UndefinedError("a group has under 2 features")
    levels = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    if not levels.any():
        raise UndefinedError("both groups hold one constant value")
    in_first = np.arange(len(levels)) < len(first)

    def weighted(weights: Floats) -> Floats:
        first_counts = weight_by_level(levels, weights * in_first[:, None])
        second_counts = weight_by_level(levels, weights * ~in_first[:, None])
        pairs = first_counts.sum(0) * second_counts.sum(0)
        second_below = second_counts.cumsum(0) - second_counts / 2  # A tie counts as half.
        with np.errstate(invalid="ignore"):  # A resample can leave a group empty.
            return np.asarray(2 * (first_counts * second_below).sum(0) / pairs - 1)

    low, high = percentile_interval(bootstrap(weighted, np.vstack([levels, in_first])))
    p = float(mannwhitneyu(first, second, alternative="two-sided").pvalue)
    return Estimate(weighted(np.ones((len(levels), 1))).item(), low, high, len(levels), p)
