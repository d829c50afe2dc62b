import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import replication
from replication.columns import damage_predicted
from replication.load.sae import load_dictionary
from tests.builders import save_study


def test_no_feature_is_predicted_from_its_own_damage():
    generator = np.random.default_rng(0)
    terms, fitted, targets = generator.normal(size=(30, 3)), np.arange(5, 25), generator.random(20)
    terms[:, 2] = -69  # A model with no MLP.
    found = damage_predicted.held_out_fit(terms, fitted, targets)
    held_out = cross_val_predict(LinearRegression(), terms[fitted], targets, cv=LeaveOneOut())
    assert found[fitted] == pytest.approx(held_out)
    assert found[:5] == pytest.approx(
        LinearRegression().fit(terms[fitted], targets).predict(terms[:5])
    )


@pytest.mark.parametrize("hook", ["pre", pytest.param("mid", marks=pytest.mark.slow)])
def test_a_small_dose_is_predicted_from_other_text_and_few_features(
    hook, measure, tmp_path, monkeypatch
):
    """The Fisher form is then the damage itself, but for the noise of so few gradients."""
    study, steered = save_study(tmp_path, hooks=(f"1.hook_resid_{hook}", "3.hook_resid_pre")), []

    def watched(subject, directions, stage):
        steered.append((subject.contexts, directions))
        return measure_damage(subject, directions, stage)

    measure_damage = damage_predicted.measure_damage
    monkeypatch.setattr(damage_predicted, "measure_damage", watched)
    table = measure(study, measure="damage_predicted", doses=0.05, features="all")
    assert table["damage_predicted"].corr(table["damage"], "spearman") > 0.6
    # Its level is that of four contexts.
    assert 0.5 < (table["damage_predicted"] / table["damage"]).median() < 2
    ((tokens, directions),) = steered
    assert len(directions) == 24
    own = np.load(table.attrs["folder"] / "selection.npz")["damage_tokens"]
    assert not set(map(tuple, own.tolist())) & set(map(tuple, tokens.tolist()))


def test_the_whole_dictionary_is_ranked_by_its_prediction(cli, tmp_path):
    study = save_study(tmp_path)
    dictionary = load_dictionary(str(tmp_path / "steered"), "", torch.device("cpu"))
    dictionary.W_dec[7] = 0
    dictionary.sae.save_model(tmp_path / "steered")
    table = replication.measure_features(study, measure="damage_predicted", out="run")
    printed = cli("rank", "run", "--by", "damage_predicted", "--out", "ranks.csv").out
    assert printed.startswith("20 of 96 features, lowest damage_predicted first.")
    assert "a dose of 40%" in printed
    ranking = pd.read_csv("ranks.csv", index_col="feature")
    assert (ranking.index[-1], ranking["damage_predicted"][7]) == (7, 0)
    assert ranking["collateral"].count() == len(table)
    shared = ["damage_predicted", "collateral"]
    assert ranking.loc[table["feature"], shared].to_numpy() == pytest.approx(
        table[shared].to_numpy()
    )
