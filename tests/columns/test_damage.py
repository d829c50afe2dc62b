"""Steering at every position, against plain hooks."""

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
from scipy import sparse
from transformers import AutoTokenizer

import replication
from replication.columns import damage as product
from replication.device.budget import Budget
from replication.load.sae import load_dictionary
from replication.ranking.directions import _as_rows
from replication.steer.all_positions import SkippingPasses
from tests.builders import save_study
from tests.oracle import PlainOracle, assert_damage_matches, damage
from tests.tables import assert_same_table

HOOK = "blocks.1.hook_resid_pre"
PLAIN = "Measuring damage by plain forward passes"
slow = pytest.mark.slow


def oracle_in(folder, hook=HOOK, middle=None):
    oracle = PlainOracle(PlainOracle.load(folder / "model"), [hook, "blocks.3.post"], middle)
    oracle.steered = load_dictionary(str(folder / "steered"), "", torch.device("cpu")).sae
    return oracle


def options_of(study):
    return {"model": study.parent / "model", "corpus": study.parent / "corpus.txt"} | {
        "contexts": 160,
        "context_tokens": 10,
    }


@pytest.fixture(autouse=True)
def several_tiles(monkeypatch):
    monkeypatch.setattr(product, "VOCABULARY_TILE", 64)


@pytest.mark.parametrize(
    ("model", "hook", "middle"),
    [
        ("gpt2", "1.hook_resid_pre", None),
        ("gemma2", "0.hook_resid_post", None),
        pytest.param("gpt2", "0.hook_resid_pre", None, marks=pytest.mark.sweep),
        pytest.param("gpt2", "2.hook_resid_mid", ("attn", 1, "ln_2"), marks=pytest.mark.sweep),
        pytest.param("gpt_neox", "2.hook_resid_post", None, marks=pytest.mark.sweep),
        pytest.param("llama", "2.hook_resid_pre", None, marks=pytest.mark.sweep),
        pytest.param("cohere", "1.hook_resid_pre", None, marks=pytest.mark.sweep),
        pytest.param("bloom", "1.hook_resid_post", None, marks=pytest.mark.sweep),
    ],
)
def test_every_column_is_the_oracles_at_every_dose(model, hook, middle, measure, tmp_path, capsys):
    study = save_study(tmp_path, model, hooks=(hook, "3.hook_resid_post"), features=3)
    table = measure(study, doses=[0.8, 0.05, 0.3], damage_tokens=7)
    assert PLAIN not in capsys.readouterr().err
    oracle, folder = oracle_in(tmp_path, f"blocks.{hook}", middle), table.attrs["folder"]
    centred = table.attrs["manifest"].study["centred"]
    assert np.load(folder / "selection.npz")["damage_tokens"].shape == (12, 7)
    assert set(table["dose"]) == {0.3}
    for dose, suffix in [(0.3, ""), (0.05, "_at_0.05"), (0.8, "_at_0.8")]:
        assert_damage_matches(oracle, table, folder, dose, suffix, centred)


def test_the_promoted_tokens_are_those_that_the_models_own_head_raises_most(tiny_study, measure):
    table, oracle = measure(tiny_study, measure="damage"), oracle_in(tiny_study.parent)
    model, rows = oracle.model, oracle.steered.W_dec[table["feature"].tolist()]
    raised = model.lm_head(model.transformer.ln_f(rows) - model.transformer.ln_f(-rows))
    details = np.load(table.attrs["folder"] / "details.npz")
    assert details["promoted"].tolist() == raised.topk(20).indices.tolist()
    assert details["promoted_texts"][0, 0] == f"w{details['promoted'][0, 0]}"


def test_a_fast_way_that_is_wrong_gives_way_to_plain_passes(
    tiny_study, measure, monkeypatch, capsys
):
    expected, logits = measure(tiny_study, measure="damage"), SkippingPasses.logits
    monkeypatch.setattr(SkippingPasses, "logits", lambda *given: 1.01 * logits(*given))
    assert_same_table(measure(tiny_study, measure="damage"), expected)
    assert PLAIN in capsys.readouterr().err


def test_a_features_damage_depends_on_no_budget_and_no_other_feature(
    tiny_study, measure, monkeypatch
):
    expected = measure(tiny_study, measure="damage").iloc[[2, 5]].reset_index(drop=True)
    monkeypatch.setattr(Budget, "of", lambda *_: Budget(55))
    found = measure(tiny_study, measure="damage", features=expected["feature"].tolist())
    assert_same_table(found, expected)


def test_damage_reuses_the_clean_pass_and_changes_no_other_column(tiny_study, measure, empty_cache):
    without = measure(tiny_study)
    pd.testing.assert_frame_equal(measure(tiny_study, measure="damage")[list(without)], without)
    assert len(list(empty_cache.iterdir())) == 1


@pytest.mark.parametrize(
    "hook", ["1.hook_resid_pre", pytest.param("3.hook_resid_post", marks=slow)]
)
def test_a_steered_sae_alone_gives_all_that_needs_no_other(hook, cli, tmp_path):
    study = save_study(tmp_path, hooks=(hook, "3.hook_resid_post"))
    alone = options_of(study) | {"steered": tmp_path / "steered", "features": 8}
    assessment = replication.run(**alone, measure="all", out="alone")
    table = pd.read_csv("alone/features.csv")
    assert {"crowding", "frequency", "effect", "logit_l2", "token_frequency"} < set(table)
    assert not [name for name in table if "collateral" in name]
    oracle = oracle_in(tmp_path, f"blocks.{hook}")
    assert_damage_matches(oracle, table, tmp_path / "alone", centred=True)
    run = {result.id for result in assessment.results if result.outcome}
    assert run == {"crowding-predicts-damage", "damage-survives-controls"}
    assert "needs a downstream SAE" in cli("check", "alone").out
    assert "promotes" in cli("rank", "alone").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("run", "--doses", "40"), "doses: expected shares of the stream's norm"),
        (("run", "--doses", "0,4"), "0.4 is 40%"),
        (("run", "--doses", "0.4", "--context-tokens", 2), "damage needs 3 or more"),
        (("run", "--steered", "x", "--measure", "screening"), "needs a downstream SAE"),
        (("probe", "--steered", "x"), "needs --downstream"),
    ],
)
def test_what_cannot_be_measured_is_refused(words, cause, cli):
    assert cause in cli(*words).refusal()


def test_runs_at_different_doses_are_not_pooled(tiny_study, measure):
    folders = [measure(tiny_study, doses=dose).attrs["folder"] for dose in (0.2, 0.4)]
    with pytest.raises(replication.ReplicationError, match="different doses"):
        replication.check(folders, pool=True)


def test_own_directions_get_the_numbers_of_a_run(tiny_study, measure):
    table, oracle = measure(tiny_study, measure="damage"), oracle_in(tiny_study.parent)
    named = {f"f{id_}": 7 * oracle.steered.W_dec[id_].numpy() for id_ in table["feature"]}
    found = replication.rank_directions(named, hook=HOOK, **options_of(tiny_study))
    ranked = replication.rank(table.attrs["folder"])
    assert found["direction"].tolist() == [f"f{id_}" for id_ in ranked["feature"]]
    shared = ["on_target_per_damage", "damage", "loss_rise", "dose", "beats_random", "promotes"]
    pd.testing.assert_frame_equal(found[shared], ranked[shared], rtol=1e-3)
    random = pd.read_csv(table.attrs["folder"] / "random.csv")
    assert found.attrs["random"]["damage"] == pytest.approx(random["damage"].tolist())
    assert random["damage"].nunique() == 32


def test_one_direction_on_a_loaded_model_and_a_few_texts(tiny_study):
    oracle = oracle_in(tiny_study.parent)
    texts = (tiny_study.parent / "corpus.txt").read_text().splitlines()[:12]
    loaded = {"model": oracle.model, "corpus": texts, "context_tokens": 10, "doses": 0.7}
    loaded["tokenizer"] = AutoTokenizer.from_pretrained(tiny_study.parent / "model")
    direction = torch.arange(32.0, requires_grad=True).cos()
    found = replication.rank_directions(direction, hook=HOOK, **loaded)
    tokens = [[0, *(int(word[1:]) for word in text.split()[:9])] for text in texts]
    expected = damage(oracle, tokens, tokens, direction.detach(), [0], 0.7, centred=True)
    assert found["damage"].tolist() == pytest.approx([expected["damage"]], rel=1e-3)


ROWS, NAMES = np.array([[3.0, 0, 4], [0, 2, 0]]), ["formal", "French"]


@pytest.mark.parametrize(
    ("directions", "names"),
    [
        (pd.DataFrame(ROWS, index=NAMES), NAMES),
        (pd.DataFrame(ROWS, index=["same", "same"]), ["same", "same"]),
        (pd.DataFrame(ROWS.T, columns=NAMES), NAMES),
        (pyarrow.table(dict(zip(NAMES, ROWS, strict=True))), NAMES),
        (pd.Series(list(ROWS), index=NAMES), NAMES),
        (pd.Series(ROWS[0], index=[7, 8, 9], name="formal"), ["formal"]),
        (ROWS[:, ::-1].copy()[:, ::-1], [0, 1]),
        (ROWS.astype(">f4"), [0, 1]),
        (ROWS.astype(object), [0, 1]),
        (sparse.csr_array(ROWS), [0, 1]),
        (torch.tensor(ROWS, dtype=torch.bfloat16, requires_grad=True), [0, 1]),
        (dict(zip(NAMES, ROWS, strict=True)).values(), [0, 1]),
    ],
)
def test_directions_in_any_container_keep_their_names_and_values(directions, names):
    found, rows = _as_rows(directions, width=3)
    assert found == names
    assert rows.tolist() == [[0.6, 0, 0.8], [0, 1, 0]][: len(names)]


def test_a_blocks_module_names_its_output(tiny_study):
    named = pd.Series({"wave": np.cos(np.arange(32)), "ramp": np.arange(32)})
    found, expected = (
        replication.rank_directions(directions, hook=hook, **options_of(tiny_study))
        for directions, hook in [(named, "transformer.h.0"), (dict(named), HOOK)]
    )
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    ("directions", "options", "cause"),
    [
        (np.ones((2, 31)), {}, r"direction 0: its shape is \(31,\), and the stream is 32 wide"),
        ({"calm": [0] * 32}, {}, "direction calm: it is all zeros"),
        ({"flat": [0.1] * 32}, {}, "direction flat: all its entries are equal"),
        ("vector.pt", {}, "not numbers"),
        ({}, {}, "none is given"),
        (np.ones(32), {"hook": "blocks.9.hook_resid_pre"}, "beyond the model's 4 blocks"),
        (np.ones(32), {"revision": "step1"}, "only a model that is named on the Hub has revisions"),
        (np.ones(32), {"hook": "transformer.h.1.mlp"}, "not on the residual stream"),
        (np.ones(32), {"corpus": ["w1 w2 w3"]}, "too short"),
    ],
)
def test_wrong_directions_are_refused(directions, options, cause, tiny_study):
    with pytest.raises(replication.ReplicationError, match=cause):
        replication.rank_directions(directions, **options_of(tiny_study) | {"hook": HOOK} | options)


@pytest.mark.parametrize("model", ["gpt2", pytest.param("llama", marks=slow)])
def test_generated_text_is_what_hooked_passes_would_sample(model, measure, tmp_path):
    study = save_study(tmp_path, model, features=[4, 9], seed=3)
    folder = measure(study, doses=1.0, device="cpu").attrs["folder"]
    found = replication.generate(folder, [9], device="cpu")
    oracle, vector = oracle_in(tmp_path), np.load(folder / "details.npz")["steering_vector"][1]
    assert np.corrcoef(vector, oracle.steered.W_dec[9].detach())[0, 1] > 0.9999
    for column, push in (("unsteered", 0), ("steered", torch.tensor(vector))):
        tokens = torch.tensor(np.load(folder / "selection.npz")["damage_tokens"][:3, :6])
        torch.manual_seed(3)
        for _ in range(24):
            logits = oracle.streams(tokens, push, slice(1, None))[-1][:, -1]
            logits[logits < logits.topk(50).values[:, -1:]] = -torch.inf
            tokens = torch.cat([tokens, torch.multinomial(logits.softmax(-1), 1)], dim=1)
        words = AutoTokenizer.from_pretrained(tmp_path / "model").batch_decode(tokens[:, 6:])
        assert found[column].tolist() == words
    assert (found["steered"] != found["unsteered"]).all()


def test_text_is_generated_only_by_the_model_that_was_measured(tiny_study, measure):
    model = PlainOracle.load(tiny_study.parent / "model")
    loaded = {
        "model": model,
        "tokenizer": AutoTokenizer.from_pretrained(tiny_study.parent / "model"),
    }
    folder = measure(tiny_study, features=[4], measure="damage", **loaded).attrs["folder"]
    assert len(replication.generate(folder, [4], **loaded)) == 3
    with pytest.raises(replication.ReplicationError, match="was given in Python"):
        replication.generate(folder, [4])
    model.transformer.h[3].mlp.c_fc.bias += 1
    with pytest.raises(replication.ReplicationError, match="is not the one that"):
        replication.generate(folder, [4], **loaded)


def test_damage_reads_no_padding_and_no_opening_twice(tiny_study, measure):
    texts = (tiny_study.parent / "corpus.txt").read_text().splitlines()
    corpus = [*texts[:12], *["w5 w6"] * 60, *(f"w1 w2 w3 w4 w5 {text}" for text in texts[:88])]
    options = {"corpus": corpus, "cut": "padded", "doses": 0.4, "damage_tokens": 6}
    folder = measure(tiny_study, **options, damage_contexts=13).attrs["folder"]
    tokens = np.load(folder / "selection.npz")["damage_tokens"]
    assert len(np.unique(tokens, axis=0)) == 13
    assert tokens[:, 1:].all()
    with pytest.raises(replication.ReplicationError, match=r"needs 14 contexts .* it has 13"):
        measure(tiny_study, **options, damage_contexts=14)
