"""Ridge regression on a set of predictors. scikit-learn is imported only when one is fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replication.statistics.bootstrap import bootstrap, percentile_interval
from replication.statistics.correlation import Correlation
from replication.statistics.estimate import Estimate

FOLDS = 5


def ridge() -> Any:
    """Ridge with alpha 1, on predictors standardised by the rows that it is fitted on."""
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), Ridge(alpha=1.0))


def held_out_predictions(
    predictors: NDArray[np.float64], target: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each row's prediction by a model that never saw it, over five seeded, shuffled folds."""
    from sklearn.model_selection import KFold, cross_val_predict

    folds = KFold(FOLDS, shuffle=True, random_state=0)
    return np.asarray(cross_val_predict(ridge(), predictors, target, cv=folds))


def residuals(nuisances: NDArray[np.float64], target: NDArray[np.float64]) -> NDArray[np.float64]:
    """The target less its ridge fit on the nuisances, over all rows."""
    return np.asarray(target - ridge().fit(nuisances, target).predict(nuisances))


def mean_contrast(scores: Sequence[Correlation], baselines: Sequence[Correlation] = ()) -> Estimate:
    """The mean over several targets of a correlation, less that of its baseline if it has one.

    All share each resample of the features. With k of the B resamples on the rarer side of 0, p is
    2 (k + 1) / (B + 1).
    """
    terms = [*scores, *baselines]
    factors = np.array([1] * len(scores) + [-1] * len(baselines)) / len(scores)
    alone = [term.estimate() for term in terms]
    draws = bootstrap(
        lambda weights: float(factors @ [term.weighted(weights) for term in terms]),
        np.vstack([part for term in terms for part in (term.levels, term.rows)]),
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
