"""Whether one group's values tend to lie above another's."""

import numpy as np

from replication.statistics.correlation import Estimate, Floats, UndefinedError, bootstrap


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

    def weighted(weights: Floats) -> float:
        ours, theirs = (np.bincount(levels, weights * side) for side in (in_first, ~in_first))
        if not (pairs := ours.sum() * theirs.sum()):
            raise UndefinedError("a group is empty")
        return float(2 * ours @ (np.cumsum(theirs) - theirs / 2) / pairs - 1)

    draws = bootstrap(weighted, np.vstack([levels, in_first]))
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    p = float(mannwhitneyu(first, second, alternative="two-sided").pvalue)
    return Estimate(weighted(np.ones(len(levels))), low, high, len(levels), p)
