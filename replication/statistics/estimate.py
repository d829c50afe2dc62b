"""A statistic with its interval and p-value."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

Z_95 = NormalDist().inv_cdf(0.975)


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
