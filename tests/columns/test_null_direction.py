"""Visible collateral and doses do not depend on anything that the model cannot see."""

import numpy as np
import pytest
import torch

import replication
from replication.load.sae import load_dictionary
from replication.steer.replay import Replay
from tests.builders import altered_sae, save_study
from tests.columns.test_damage import HOOK, options_of, oracle_in
from tests.oracle import PlainOracle, assert_damage_matches, assert_rows_match

ARCHITECTURES = ["standard", "jumprelu", "topk"]
ONE_COUNT = 1.01 / 48  # Rounding can move one change across the threshold in one context.


@pytest.fixture(scope="module", params=ARCHITECTURES)
def study(request, tmp_path_factory):
    return save_study(tmp_path_factory.mktemp("null"), sae=request.param, features=[3, 4, 5, 6])


def sae_of(study, role):
    return load_dictionary(str(study.parent / role), role, torch.device("cpu")).sae


def uncentred(study, folder):
    raw = {"model_from_pretrained_kwargs": {"center_writing_weights": False}}
    roles = ("steered", "downstream")
    return {role: altered_sae(study.parent / role, folder / role, raw) for role in roles}


def test_downstream_saes_that_agree_on_centred_streams_give_one_visible_count(study, measure):
    steered, downstream = sae_of(study, "steered"), sae_of(study, "downstream")
    steered.W_dec[3:7] += 0.1
    before = measure(study, steered=steered)

    streams = torch.randn(50, 32, generator=torch.Generator().manual_seed(0))
    streams -= streams.mean(1, keepdim=True)
    activations = downstream.encode(streams)
    downstream.W_enc += torch.linspace(0, 0.5, 96)
    torch.testing.assert_close(downstream.encode(streams), activations, atol=1e-4, rtol=0)

    after = measure(study, steered=steered, downstream=downstream)
    assert np.allclose(after["collateral_visible"], before["collateral_visible"], atol=ONE_COUNT)
    assert (after["collateral"] - before["collateral"]).abs().min() > 0.5


def test_steered_rows_that_differ_by_a_constant_give_one_visible_count(study, measure):
    steered = sae_of(study, "steered")
    before = measure(study)
    steered.W_dec[3:7] += 0.1
    after = measure(study, steered=steered)
    assert np.allclose(after["collateral_visible"], before["collateral_visible"], atol=ONE_COUNT)
    assert (after["collateral"] - before["collateral"]).abs().mean() > 10 * ONE_COUNT
    cosines = torch.cosine_similarity(steered.W_dec[3:7], torch.ones(1, 32))
    assert after["null_share"].tolist() == pytest.approx(cosines.abs().tolist())


def test_on_uncentred_saes_both_counts_are_those_of_plain_hooks(study, measure, tmp_path):
    saes = uncentred(study, tmp_path)
    shifted = load_dictionary(str(saes["steered"]), "steered", torch.device("cpu")).sae
    shifted.W_dec[3:7] += 0.1
    oracle = PlainOracle(PlainOracle.load(study.parent / "model"), [HOOK, "blocks.3.pre"])
    oracle.steered, oracle.downstream = shifted, sae_of(study, "downstream")
    table = measure(study, steered=shifted, downstream=saes["downstream"], measure="damage")
    assert not table.attrs["manifest"].study["centred"]
    assert (table["collateral"] != table["collateral_visible"]).any()
    assert_rows_match(oracle, table, table.attrs["folder"])
    assert_damage_matches(oracle_in(study.parent), table, table.attrs["folder"], centred=True)


def test_the_visible_count_takes_no_second_pass(tiny_study, measure, monkeypatch):
    steer, vectors = Replay.steer, []

    def counting(backend, records, contexts, batch, to_end):
        vectors.extend(batch.flatten(0, 1).tolist())
        return steer(backend, records, contexts, batch, to_end)

    monkeypatch.setattr(Replay, "steer", counting)
    assert "collateral_visible" in measure(tiny_study, features=[3])
    row = sae_of(tiny_study, "steered").W_dec[3]
    is_near = torch.cosine_similarity(torch.tensor(vectors[2 * 48 :]), row[None]) > 0.8
    assert is_near.tolist() == [True] * 48  # After the backends' comparison: its 48 contexts, once.


def test_a_model_that_sees_the_mean_has_neither_column(measure, tmp_path):
    table = measure(save_study(tmp_path, "llama", features=2))
    assert not {"null_share", "collateral_visible"} & set(table)


def test_a_direction_does_the_same_damage_whatever_its_mean(tiny_study):
    vector = np.random.default_rng(0).normal(size=32)
    shifted = [vector, vector + 10, vector - 1e4]
    found = replication.rank_directions(shifted, hook=HOOK, **options_of(tiny_study))
    assert found["damage"].tolist() == pytest.approx([found["damage"][0]] * 3, rel=1e-4)
    assert found["promotes"].nunique() == 1


def test_features_with_nothing_visible_are_ranked_last_in_every_order(tiny_study, measure):
    steered = sae_of(tiny_study, "steered")
    steered.W_dec[3], steered.W_dec[5] = 0.01, 0
    asked = ["damage", "damage_predicted"]
    table = measure(tiny_study, steered=steered, features=list(range(8)), measure=asked)
    assert table.loc[[3, 5], ["damage", "collateral_visible"]].to_numpy().max() < 1e-6
    for by in (None, "damage", "collateral_visible", "damage_predicted"):
        assert replication.rank(table.attrs["folder"], by=by)["feature"][-2:].tolist() == [3, 5]
    assert replication.rank(steered)["feature"][-2:].tolist() == [3, 5]


def test_a_run_is_ranked_by_the_visible_count(tiny_study, measure):
    steered = sae_of(tiny_study, "steered")
    steered.W_dec[:4] += 0.3
    table = measure(tiny_study, steered=steered, features=list(range(8)))
    ranked = replication.rank(table.attrs["folder"])
    assert ranked["collateral_visible"].is_monotonic_increasing
    assert not ranked["collateral"].is_monotonic_increasing
    assert np.allclose(ranked["low"] + ranked["high"], 2 * ranked["collateral_visible"])
