import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore
from sklearn.linear_model import Ridge

from replication.measure.columns import screening
from replication.study.load import resolve_study


def labelled_table(n=300):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(n, 5)), columns=screening.GEOMETRY)
    labels = generator.uniform(1, 2, size=(2, n))
    return table.assign(
        feature=3 * np.arange(n),
        collateral=np.exp(table["crowding"]),
        effect=labels[0] + table["decoder_norm"] / 5,
        stability_abs=labels[1],
    )


def cleanliness(table):
    return zscore(table["stability_abs"]) - zscore(
        np.log(1 + table["collateral"]) / table["effect"]
    )


def test_cleanliness_is_stability_less_collateral_for_the_effect():
    table = labelled_table()
    assert screening.cleanliness(table) == pytest.approx(cleanliness(table))
    steady = screening.cleanliness(table.assign(stability_abs=1))
    assert steady == pytest.approx(cleanliness(table) - zscore(table["stability_abs"]))


def test_screening_takes_the_outer_thirds_of_the_trimmed_held_out_features():
    table = labelled_table()
    shuffled = table.iloc[np.random.default_rng(4).permutation(300)]
    known, held_out = shuffled[:180], shuffled[180:].copy()
    geometry = known[screening.GEOMETRY]
    for name, target in (("clean", cleanliness(known)), ("size", known["effect"])):
        scaled = (held_out[screening.GEOMETRY] - geometry.mean()) / geometry.std(ddof=0)
        held_out[name] = Ridge().fit(zscore(geometry), target).predict(scaled.to_numpy())
    ranked = held_out.sort_values("size")[12:-12].sort_values("clean").index
    groups = screening.choose_groups(table, seed=4)
    assert set(np.flatnonzero(groups == -1)) == set(ranked[:32])
    assert set(np.flatnonzero(groups == 1)) == set(ranked[-32:])


def test_screening_reads_no_label_of_a_feature_that_it_picks():
    table = labelled_table()
    groups = screening.choose_groups(table, seed=0)
    table.loc[groups != 0, ["collateral", "effect", "stability_abs"]] = 1e6
    assert screening.choose_groups(table, seed=0).tolist() == groups.tolist()


@pytest.mark.parametrize(("n", "picked"), [(14, 0), (15, 2), (300, 64)])
def test_only_picked_features_are_measured_again(n, picked):
    table = labelled_table(n)
    fresh = table.set_index("feature").assign(stability_abs=np.arange(n))
    found = screening.measure_table(table, resolve_study().study, lambda ids: fresh.loc[ids])
    is_picked = found["screen"] != 0
    assert is_picked.sum() == picked
    assert np.isnan(found["fresh_cleanliness"]).tolist() == (~is_picked).tolist()
    if picked:
        assert found["fresh_cleanliness"][is_picked] == pytest.approx(cleanliness(fresh[is_picked]))
