"""Whether one group's values tend to lie above another's."""

import numpy as np

from replication.statistics.bootstrap import bootstrap, percentile_interval
from replication.statistics.estimate import Estimate, Floats, UndefinedError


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
        first_counts = np.bincount(levels, weights * in_first)
        second_counts = np.bincount(levels, weights * ~in_first)
        pairs = first_counts.sum() * second_counts.sum()
        if not pairs:
            raise UndefinedError("a group is empty")
        second_below = np.cumsum(second_counts) - second_counts / 2  # A tie counts as half.
        return float(2 * first_counts @ second_below / pairs - 1)

    low, high = percentile_interval(bootstrap(weighted, np.vstack([levels, in_first])))
    p = float(mannwhitneyu(first, second, alternative="two-sided").pvalue)
    return Estimate(weighted(np.ones(len(levels))), low, high, len(levels), p)
