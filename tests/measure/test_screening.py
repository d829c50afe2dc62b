import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore
from sklearn.linear_model import Ridge

from replication.errors import ReplicationError
from replication.measure import screening
from replication.study.resolve import resolve_study
from replication.study.screening_keys import GEOMETRY, SELECTORS, Screening
from tests.builders import oracle_of
from tests.oracle import assert_fresh_rows_match

COLUMNS = sorted({name for selector in SELECTORS.values() for name in selector.columns})


def labelled_table(n=300):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(n, len(COLUMNS))), columns=COLUMNS)
    labels = generator.uniform(1, 2, size=(2, n))
    return table.assign(
        feature=3 * np.arange(n),
        collateral=np.exp(table["crowding"]),
        effect=labels[0] + table["decoder_norm"] / 5,
        stability_abs=labels[1],
    )


def cleanliness(table, log_of="count"):
    count, effect = table["collateral"], table["effect"]
    mess = np.log(1 + count) / effect if log_of == "count" else np.log(1 + count / effect)
    return zscore(table["stability_abs"]) - zscore(mess)


def test_a_constant_part_of_cleanliness_counts_for_nothing():
    table = labelled_table()
    steady = screening.cleanliness(table.assign(stability_abs=1), Screening())
    assert steady == pytest.approx(cleanliness(table) - zscore(table["stability_abs"]))


@pytest.mark.parametrize(
    ("study", "predictors", "training", "trimmed", "size", "log_of"),
    [
        ("gpt2-small", 5, 180, 12, 32, "count"),
        ("pythia-70m", 20, 180, 6, 30, "count"),
        ("gemma-2-2b", 20, 180, 6, 25, "count"),
        ("llama-3.1-8b", 18, 210, 5, 25, "ratio"),
    ],
)
def test_each_model_takes_both_ends_and_a_control_from_its_trimmed_held_out_features(
    study, predictors, training, trimmed, size, log_of
):
    table, protocol = labelled_table(), resolve_study(study).study.screening
    columns = SELECTORS[protocol.selector].columns
    assert len(columns) == predictors
    assert set(GEOMETRY) <= set(columns)
    shuffled = table.iloc[np.random.default_rng(4).permutation(300)]
    known, held_out = shuffled[:training], shuffled[training:].copy()
    seen = known[columns].to_numpy()
    scaled = (held_out[columns].to_numpy() - seen.mean(0)) / seen.std(0)
    for name, target in (("clean", cleanliness(known, log_of)), ("size", known["effect"])):
        held_out[name] = Ridge().fit(zscore(seen), target).predict(scaled)
    ranked = held_out.sort_values("size")[trimmed:-trimmed].sort_values("clean").index
    cleanest, messiest, control = map(set, screening.choose_groups(table, protocol, seed=4))
    assert (messiest, cleanest) == (set(ranked[:size]), set(ranked[-size:]))
    assert len(control) == size
    assert control <= set(ranked[size:-size])


def test_screening_reads_no_label_of_a_feature_that_it_picks():
    table = labelled_table()
    picked = np.concatenate(screening.choose_groups(table, Screening(), seed=0))
    table.loc[picked, ["collateral", "effect", "stability_abs"]] = 1e6
    again = np.concatenate(screening.choose_groups(table, Screening(), seed=0))
    assert again.tolist() == picked.tolist()


@pytest.mark.parametrize(("n", "size"), [(14, 0), (15, 1), (60, 6)])
def test_only_picked_features_are_measured_again(n, size, tiny_study, measure):
    table = measure(tiny_study, measure="screening", features=n, contexts=140, fresh_contexts=48)
    marks = list(zip(table["screen"], table["screen_vs_random"], strict=True))
    assert [marks.count(group) for group in ((1, 1), (-1, 0), (0, -1))] == [size] * 3
    picked = table[[mark != (0, 0) for mark in marks]]
    assert set(picked.index) == set(np.concatenate(screening.choose_groups(table, Screening(), 0)))
    assert table.filter(like="fresh_").dropna(how="all").index.equals(picked.index)
    if size:
        fresh = picked.filter(like="fresh_").rename(
            columns=lambda name: name.removeprefix("fresh_")
        )
        assert fresh["cleanliness"].tolist() == pytest.approx(cleanliness(fresh), abs=1e-4)


@pytest.mark.parametrize(
    ("selector", "panel_by"),
    [
        ("all-positions", "frequency"),
        pytest.param("final-token", "activation", marks=pytest.mark.slow),
    ],
)
def test_picked_features_are_steered_on_all_fresh_contexts_against_a_new_panel(
    selector, panel_by, tiny_study, measure
):
    protocol = {"selector": selector, "panel": 30, "panel_by": panel_by}
    options = {"features": 20, "contexts": 140, "fresh_contexts": 50, "alpha": "feature-p95"}
    table = measure(tiny_study, measure="screening", screening=protocol, **options)
    oracle = oracle_of(*(tiny_study.parent / name for name in ("model", "steered", "downstream")))
    chosen = np.load(table.attrs["folder"] / "selection.npz")
    assert chosen["fresh_tokens"].shape == (50, 10)
    watched = oracle.forward(chosen["fresh_tokens"])[1]
    scores = (watched > 1e-6 if panel_by == "frequency" else watched).sum(0).tolist()
    assert chosen["fresh_panel"].tolist() == sorted(range(96), key=lambda id_: -scores[id_])[:30]
    assert_fresh_rows_match(oracle, table.dropna(), table.attrs["folder"])


@pytest.mark.parametrize(
    ("corpus", "cause"),
    [
        ({"file": "texts.txt", "fresh": {}}, "fresh goes with dataset"),
        ({"dataset": "lab/texts", "fresh": {"split": "train"}}, "another split"),
    ],
)
def test_fresh_text_must_be_another_split(corpus, cause):
    with pytest.raises(ReplicationError, match=cause):
        resolve_study("gpt2-small", corpus=corpus)


def test_a_users_corpus_replaces_the_fresh_text_too():
    assert resolve_study("gpt2-small").study.corpus.fresh_corpus.split == "validation"
    assert resolve_study("gpt2-small", corpus="mine.txt").study.corpus.fresh_corpus is None
