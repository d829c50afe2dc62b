"""Whether one group's values tend to lie above another's."""

import numpy as np

from replication.statistics.bootstrap import bootstrap, percentile_interval, weight_by_level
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
