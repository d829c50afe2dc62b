"""Pick held-out features that geometry alone predicts to steer cleanly, or messily."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replication.measure.group import Columns, Ids
from replication.statistics.prediction import ridge
from replication.study.schema import Study

GEOMETRY = ["crowding", "max_cosine", "decoder_norm", "encoder_norm", "encoder_decoder_cosine"]
TRAINING_SHARE = 0.6
TRIMMED_SHARE = 0.1
FEWEST_FEATURES = 15
CLEANEST, MESSIEST = 1, -1


def measure_table(
    table: pd.DataFrame, study: Study, measure_fresh: Callable[[Ids], pd.DataFrame]
) -> Columns:
    """Each feature's group, and the cleanliness of both groups on contexts not seen before."""
    groups = choose_groups(table, study.seed)
    picked = groups != 0
    fresh = np.full(len(groups), np.nan)
    if picked.any():
        fresh[picked] = cleanliness(measure_fresh(table["feature"].to_numpy()[picked]))
    return {"screen": groups, "fresh_cleanliness": fresh}


def cleanliness(labels: pd.DataFrame) -> NDArray[np.float64]:
    """z(absolute stability) - z(log1p(collateral) / effect), standardised over these rows alone."""
    mess = labels["collateral"].transform(np.log1p) / labels["effect"]
    stable, messy = (
        ((column - column.mean()) / (column.std(ddof=0) or 1)).fillna(0)
        for column in (labels["stability_abs"], mess)
    )
    return np.asarray(stable - messy, dtype=np.float64)


def choose_groups(table: pd.DataFrame, seed: int) -> NDArray[np.int64]:
    """CLEANEST, MESSIEST or 0 for each row. No label of a held-out feature is read."""
    groups = np.zeros(len(table), dtype=np.int64)
    if len(table) < FEWEST_FEATURES:
        return groups
    shuffled = np.random.default_rng(seed).permutation(len(table))
    training, held_out = np.split(shuffled, [round(TRAINING_SHARE * len(table))])
    known, geometry = table.iloc[training], table[GEOMETRY].to_numpy()
    targets = np.column_stack([cleanliness(known), known["effect"]])
    clean, effect = ridge().fit(geometry[training], targets).predict(geometry[held_out]).T

    trimmed = round(TRIMMED_SHARE * len(held_out))
    middle = np.argsort(effect, kind="stable")[trimmed : len(held_out) - trimmed]
    ranked = held_out[middle[np.argsort(clean[middle], kind="stable")]]
    third = len(ranked) // 3
    groups[ranked[:third]], groups[ranked[-third:]] = MESSIEST, CLEANEST
    return groups
