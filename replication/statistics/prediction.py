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
    predictors: NDArray[np.float64], target: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each row's prediction by a model that never saw it, over five seeded, shuffled folds."""
    from sklearn.model_selection import KFold, cross_val_predict

    folds = KFold(FOLDS, shuffle=True, random_state=0)
    return np.asarray(cross_val_predict(ridge(), predictors, target, cv=folds))


def residuals(nuisances: NDArray[np.float64], target: NDArray[np.float64]) -> NDArray[np.float64]:
    """The target less its ridge fit on the nuisances, over all rows."""
    return np.asarray(target - ridge().fit(nuisances, target).predict(nuisances))
