import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, stats

from replication.measure import predictors, screening
from replication.measure.inputs.sae import Dictionary, Survey
from replication.study.load import resolve_study
from tests.builders import fitted_sae

EVERYTHING = resolve_study("synthetic-null", measure="all").study


def test_geometry_in_tiles_is_geometry_from_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(predictors, "TILE_ROWS", 3)
    monkeypatch.setattr(predictors, "TILE_COLUMNS", 17)
    sae = fitted_sae(torch.randn(300, 16, generator=torch.Generator().manual_seed(0)))
    sae.W_dec[5] = -2 * sae.W_dec[40]  # A twin is a neighbour; a row itself is not.
    features = np.array([0, 5, 16, 17, 40, 95, 50])
    found = predictors.geometry(Dictionary(sae, ""), features, sae.W_dec[features], EVERYTHING)

    decoder, encoder = sae.W_dec.double().numpy(), sae.W_enc.double().numpy().T
    lengths, encoder_lengths = np.linalg.norm(decoder, axis=1), np.linalg.norm(encoder, axis=1)
    cosines = abs(decoder @ decoder.T) / np.outer(lengths, lengths)
    np.fill_diagonal(cosines, 0)
    expected = {
        "crowding": np.sort(cosines)[:, -20:].mean(1),
        "max_cosine": cosines.max(1),
        "decoder_norm": lengths,
        "encoder_norm": encoder_lengths,
        "encoder_decoder_cosine": (decoder * encoder).sum(1) / lengths / encoder_lengths,
    }
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name] == pytest.approx(values[features], abs=1e-5), name


def test_activation_and_coactivation_follow_their_definitions():
    values = np.array([[2, 1, 1, 0], [6, 3, 0, 0], [0, 5, 0, 0], [0, 0, 0, 0]], np.float32)
    survey = Survey(sparse.csc_array(values), (values > 0).mean(0), None)
    found = predictors.activation(survey, np.array([0, 3]), EVERYTHING)
    assert {name: column[0] for name, column in found.items()} == pytest.approx(
        {
            "frequency": 0.5,
            "act_mag": 2,
            "act_std": 6**0.5,
            "act_max": 6,
            "act_kurtosis": stats.kurtosis([2, 6, 0, 0]),
            "act_entropy": stats.entropy([2, 6]),
            "coactive_mean": 1.5,
            "coactive_entropy": stats.entropy([2, 1]),
        }
    )
    assert all(np.isfinite(column[1]) for column in found.values())


def labelled_table():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(300, 5)), columns=screening.GEOMETRY)
    labels = generator.uniform(1, 2, size=(2, 300))
    return table.assign(
        collateral=np.exp(table["crowding"]), effect=labels[0], stability_abs=labels[1]
    )


def test_screening_takes_thirds_of_the_trimmed_held_out_features():
    table = labelled_table()
    groups = screening.choose_groups(table, seed=0)
    assert (groups == 1).sum() == (groups == -1).sum() == 32
    assert (
        table["crowding"][groups == 1].mean() < -0.5 < 0.5 < table["crowding"][groups == -1].mean()
    )


def test_screening_reads_no_label_of_a_feature_that_it_picks():
    table = labelled_table()
    groups = screening.choose_groups(table, seed=0)
    table.loc[groups != 0, ["collateral", "effect", "stability_abs"]] = 1e6
    assert screening.choose_groups(table, seed=0).tolist() == groups.tolist()
