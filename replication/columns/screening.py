"""Pick held-out features that are predicted to steer cleanly or messily, and steer them afresh."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replication.columns import downstream, labels
from replication.columns.chunk import Columns, FeatureGroup, Ids, joined, on_host
from replication.statistics.prediction import ridge
from replication.study.schema import Study
from replication.study.screening_keys import SELECTORS, Screening

FEWEST_FEATURES = 15
PER_EFFECT = ("collateral", "kl", "downstream_l2")
METRICS = (
    *("stability", "stability_abs", "effect", "effect_cv", "downstream_effective_count"),
    *PER_EFFECT,
    *(f"{name}_per_effect" for name in PER_EFFECT),
)


def measure_table(
    table: pd.DataFrame, study: Study, measure_fresh: Callable[[Ids], pd.DataFrame]
) -> Columns:
    """Each feature's group, and the metrics of the three groups on contexts not seen before."""
    cleanest, messiest, control = choose_groups(table, study.screening, study.seed)
    columns: Columns = {}
    for name, others in (("screen", messiest), ("screen_vs_random", control)):
        columns[name] = np.zeros(len(table), dtype=np.int64)
        columns[name][cleanest], columns[name][others] = 1, -1

    picked = np.sort(np.concatenate([cleanest, messiest, control]))
    fresh = pd.DataFrame(np.nan, index=range(len(table)), columns=["cleanliness", *METRICS])
    if len(picked):
        found = measure_fresh(picked)
        found["cleanliness"] = cleanliness(found, study.screening)
        fresh.iloc[picked] = found[fresh.columns].to_numpy()
    return columns | {f"fresh_{name}": fresh[name].to_numpy() for name in fresh}


def measure(group: FeatureGroup) -> Columns:
    """The metrics of picked features, each of which is steered on all the fresh contexts."""
    parts = [on_host(labels.describe(*part)) for part in labels.changes_in_logits(group)]
    columns = joined(parts) | downstream.describe(group)
    with np.errstate(invalid="ignore"):  # A row of zeros has no effect to divide by.
        ratios = {f"{name}_per_effect": columns[name] / columns["effect"] for name in PER_EFFECT}
    return columns | ratios


def cleanliness(found: pd.DataFrame, protocol: Screening) -> NDArray[np.float64]:
    """z(absolute stability) - z(collateral for the effect), standardised over these rows alone."""
    if protocol.log_of == "count":
        mess = found["collateral"].transform(np.log1p) / found["effect"]
    else:
        mess = (found["collateral"] / found["effect"]).transform(np.log1p)
    stable, messy = (
        ((column - column.mean()) / (column.std(ddof=0) or 1)).fillna(0)
        for column in (found["stability_abs"], mess)
    )
    return np.asarray(stable - messy, dtype=np.float64)


def choose_groups(table: pd.DataFrame, protocol: Screening, seed: int) -> tuple[Ids, Ids, Ids]:
    """The rows predicted to be cleanest, those predicted to be messiest, and a draw of the rest.

    No label of a held-out feature is read.
    """
    generator = np.random.default_rng(seed)
    shuffled = generator.permutation(len(table))
    if len(table) < FEWEST_FEATURES:
        return shuffled[:0], shuffled[:0], shuffled[:0]
    training, held_out = np.split(shuffled, [round(protocol.training_share * len(table))])
    known, predictors = table.iloc[training], table[SELECTORS[protocol.selector].columns].to_numpy()
    targets = np.column_stack([cleanliness(known, protocol), known["effect"]])
    clean, effect = ridge().fit(predictors[training], targets).predict(predictors[held_out]).T

    lowest, highest = np.quantile(effect, [protocol.trim, 1 - protocol.trim])
    is_kept = (effect >= lowest) & (effect <= highest)
    ranked = held_out[is_kept][np.argsort(-clean[is_kept], kind="stable")]
    size = min(protocol.group_size, len(ranked) // 3)
    cleanest, rest, messiest = np.split(ranked, [size, len(ranked) - size])
    return cleanest, messiest, generator.choice(rest, size, replace=False)
