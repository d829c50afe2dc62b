"""A claim's statistic, computed on a table."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from replication.judge.claims import Half, Statistic, Term
from replication.judge.tables import Table
from replication.statistics.correlation import Correlation, mean_contrast, superiority
from replication.statistics.estimate import Estimate, Floats, UndefinedError
from replication.statistics.prediction import FOLDS, held_out_predictions, residuals


@dataclass(frozen=True)
class Points:
    """The pairs that a correlation is taken over: values or, with controls, residual ranks."""

    x: Floats
    y: Floats


def estimate(statistic: Statistic, table: Table) -> Estimate:
    """Raises UndefinedError if the table does not define the statistic."""
    if statistic.kind == "groups":
        marks, target = table.numbers(str(statistic.groups)), str(statistic.y)
        return superiority(table.numbers(target, marks == 1), table.numbers(target, marks == -1))
    correlations = _correlations(statistic, table)
    if statistic.kind == "difference":
        return mean_contrast(correlations[::2], correlations[1::2])
    if statistic.kind == "mean":
        return mean_contrast(correlations)
    return correlations[0].estimate()


def papers_estimate(statistic: Statistic, table: Table) -> float | None:
    """A statistic of predictor sets as the paper computes it, with each fold's intercept."""
    if not any(term.predictors for term in statistic.terms):
        return None
    values = np.array([one.estimate().value for one in _correlations(statistic, table, True)])
    return float(np.mean(values[::2] - values[1::2] if statistic.minus else values))


def points(statistic: Statistic, table: Table) -> Points | None:
    """The data behind a defined correlation of two columns. Other statistics have none to show."""
    if statistic.x is None or statistic.kind != "correlation" or statistic.regressed_out:
        return None
    (correlation,) = _correlations(statistic, table)
    if statistic.controls:
        return Points(*correlation.residuals())
    rows = correlation.rows
    return Points(table.numbers(statistic.x, rows), table.numbers(str(statistic.y), rows))


def _correlations(
    statistic: Statistic, table: Table, with_intercept: bool = False
) -> list[Correlation]:
    # Folds are dealt in an order that the values fix, so that the order of rows cannot matter.
    order = None
    if any(term.predictors for term in statistic.terms):
        order = np.lexsort([table.numbers(name) for name in statistic.columns])
    return [_correlation(term, table, order, with_intercept) for term in statistic.terms]


def _correlation(
    term: Term, table: Table, order: NDArray[np.int64] | None, with_intercept: bool
) -> Correlation:
    values = {name: table.numbers(name) for name in term.columns}
    rows = _half_rows(term.half, table) if term.half else np.ones(len(table), dtype=bool)
    if term.half and not rows.any():
        raise UndefinedError(f"the {term.half.side} half of {term.half.column} is empty")
    y = values[str(term.y)]
    if term.regressed_out and len(y):
        y = residuals(np.column_stack([values[name] for name in term.regressed_out]), y)
    if term.predictors:
        assert order is not None
        predictors = np.column_stack([values[name] for name in term.predictors])
        x = ("the prediction", _predicted(predictors, y, order[rows[order]], with_intercept))
    else:
        x = (str(term.x), values[str(term.x)])
    controls = {name: values[name] for name in term.controls}
    return Correlation(x, (str(term.y), y), controls, rows, is_held_out=bool(term.predictors))


def _half_rows(half: Half, table: Table) -> NDArray[np.bool_]:
    values = table.numbers(half.column)
    is_low = values <= np.quantile(values, 0.5, method="lower")
    return np.asarray(is_low if half.side == "low" else ~is_low)


def _predicted(
    predictors: Floats, target: Floats, rows: NDArray[np.int64], with_intercept: bool
) -> Floats:
    if len(rows) < FOLDS:
        raise UndefinedError(f"it has only {len(rows)} rows")
    if not np.ptp(predictors[rows], axis=0).any():
        raise UndefinedError("its predictors are constant")
    predicted = np.zeros(len(target))
    predicted[rows] = held_out_predictions(predictors[rows], target[rows], with_intercept)
    return predicted
