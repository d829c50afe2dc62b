"""Ridge regression on a set of predictors. scikit-learn is imported only when one is fitted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDS = 5


def ridge() -> Any:
    """Ridge with alpha 1, on predictors standardised by the rows that it is fitted on."""
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), Ridge(alpha=1.0))


def held_out_predictions(
    predictors: NDArray[np.float64], target: NDArray[np.float64], with_intercept: bool = False
) -> NDArray[np.float64]:
    """Each row's prediction by a model that never saw it, over five seeded, shuffled folds.

    The intercept is left out. It is the mean of the other folds, which is low just where the
    held-out fold's is high, so with it a model that knows nothing scores below 0.
    """
    from sklearn.model_selection import KFold

    predicted = np.empty(len(target))
    for seen, unseen in KFold(FOLDS, shuffle=True, random_state=0).split(target):
        intercept = 0 if with_intercept else target[seen].mean()
        model = ridge().fit(predictors[seen], target[seen])
        predicted[unseen] = model.predict(predictors[unseen]) - intercept
    return predicted


def residuals(nuisances: NDArray[np.float64], target: NDArray[np.float64]) -> NDArray[np.float64]:
    """The target less its ridge fit on the nuisances, over all rows."""
    return np.asarray(target - ridge().fit(nuisances, target).predict(nuisances))
