import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from rich.cells import cell_len

import replication
from replication.ranking.listing import as_csv, render
from replication.ranking.order import Ranking, rank_measured
from tests.builders import SYNTHETIC, oracle_of, save_study
from tests.oracle import PlainOracle

WORLD = SYNTHETIC / "causal"


def test_an_sae_alone_is_ranked_by_crowding_with_a_caveat(cli, run_of):
    outcome = cli("rank", WORLD / "steered", "--top", 3, "--out", "ranks.csv")
    assert outcome.out.startswith("3 of 480 features, lowest crowding first.")
    assert "on some dictionaries only" in outcome.out
    ranking, table = pd.read_csv("ranks.csv"), run_of("synthetic-causal").evidence.table
    assert ranking["crowding"].is_monotonic_increasing
    by_id = ranking.set_index("feature")["crowding"]
    assert by_id[table.numbers("feature").astype(int)].tolist() == pytest.approx(
        table.numbers("crowding")
    )
    assert "exists" in cli("rank", WORLD / "steered", "--out", "ranks.csv").refusal()
    assert "no feature 480" in cli("rank", WORLD / "steered", "--feature-ids", 480).refusal()


def test_a_run_is_ranked_by_collateral_with_what_each_feature_moves(cli, tmp_path):
    cli("run", "synthetic-causal", "--feature-ids", "3,7,11", "--measure", "labels", "--out", "run")
    assert "moves most" in cli("rank", "run", "--feature-ids", "11,3", "--out", "ranks.csv").out
    ranking = pd.read_csv("ranks.csv")
    assert ranking["collateral_visible"].is_monotonic_increasing
    assert set(ranking["feature"]) == {3, 11}
    assert {"effect", "stability"} <= set(ranking)

    row, chosen = ranking.set_index("feature").loc[3], np.load("run/selection.npz")
    oracle = oracle_of(SYNTHETIC / "model", WORLD / "steered", WORLD / "downstream")
    changes, _, _ = oracle.steer(chosen["tokens"][chosen["contexts"][0]], 3, slice(None))
    within = (changes > 0.05).sum(1).double().view(3, 16).var(1)
    assert row["high"] - row["collateral_visible"] == pytest.approx(
        1.96 * (within / 16).sum().sqrt().item() / 3, rel=0.05
    )
    top = chosen["tokens"][oracle.forward(chosen["tokens"])[0][:, 3].argmax()]
    assert row["context_1"].endswith(") " + " ".join(f"w{token}" for token in top[1:]))


def test_a_feature_that_the_run_did_not_steer_is_not_made_up(run_of):
    with pytest.raises(replication.ReplicationError, match="--feature-ids 9999"):
        replication.rank(run_of("synthetic-causal").evidence.path, features=[9999])


def test_a_carriage_return_in_a_context_stays_in_its_cell():
    contexts = ["(1) a\r=1+1", '(2) "b"\r\nc']
    text = as_csv(pd.DataFrame({"feature": [1, 2], "context_1": contexts}))
    assert list(csv.reader(io.StringIO(text, newline="")))[1:] == [
        ["1", contexts[0]],
        ["2", contexts[1]],
    ]


def test_a_final_newline_added_or_removed_by_an_editor_does_not_void_a_run(tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "run_folder" / "format-1", tmp_path / "run"
    )
    before = replication.rank(folder)
    texts, table = folder / "contexts.json", folder / "features.csv"
    texts.write_text(texts.read_text() + "\n")
    table.write_text(table.read_text().removesuffix("\n"))
    assert replication.rank(folder).equals(before)
    texts.write_text(texts.read_text().replace("w1", "w2"))
    with pytest.raises(replication.ReplicationError, match="no longer matches"):
        replication.rank(folder)


@pytest.fixture
def damaged(run_of):
    return run_of("synthetic-causal", measure="damage", features=12).evidence.path


def test_a_run_with_damage_is_ranked_by_it_beside_random(damaged, cli):
    printed = " ".join(cli("rank", damaged, "--out", "ranks.csv").out.split())
    ranking, random = pd.read_csv("ranks.csv"), pd.read_csv(damaged / "random.csv")
    scores, theirs = ranking["damage"], random["damage"]
    assert scores.is_monotonic_increasing
    assert ranking["beats_random"].tolist() == [(score < theirs).mean() for score in scores]
    assert f"come before it: {(scores < theirs.median()).sum()} of 12" in printed
    assert "a dose of 40% of the stream's norm" in printed
    assert set(ranking["dose"]) == {0.4}
    assert ranking["moves_most"].str.match(r'\d+ \([+-][\d.]+\) "w\d+"').all()


def test_any_other_column_can_give_the_order(damaged, cli):
    assert replication.rank(damaged, by="ACT_MAG")["act_mag"].is_monotonic_increasing
    name = "broad_per_damage"
    assert replication.rank(damaged, by=name)[name].is_monotonic_decreasing
    assert "did you mean 'damage'" in cli("rank", damaged, "--by", "damge").refusal()
    assert "only crowding" in cli("rank", WORLD / "steered", "--by", "damage").refusal()


def test_the_best_comes_first_whichever_end_that_is():
    pinned = max((Path(__file__).parents[1] / "measure" / "measurements").iterdir())
    table = pd.DataFrame(json.loads(pinned.read_text())["columns"])  # A run of every column.
    columns = {name: table[name].to_numpy() for name in table}
    columns["promoted_texts"] = np.full((len(table), 1), "a")
    highest_first = {
        *("on_target", "on_target_per_damage", "effect", "stability", "stability_abs"),
        *("pairwise_cosine", "pairwise_cosine_abs", "screen", "screen_vs_random"),
        *("fresh_cleanliness", "fresh_stability", "fresh_stability_abs", "fresh_effect"),
    }
    assert highest_first < set(table)
    highest_first.add("broad_per_damage")
    for name in table:
        best = table[name].max() if name in highest_first else table[name].min()
        assert rank_measured(columns, pd.DataFrame(), name).table[name][0] == best, name


def test_a_column_of_another_dose_puts_the_whole_ranking_at_that_dose(run_of, cli):
    path = run_of("synthetic-causal", doses=(0.4, 0.8), features=4).evidence.path
    printed = " ".join(cli("rank", path, "--by", "damage_at_0.8", "--out", "ranks.csv").out.split())
    assert "a dose of 80%" in printed
    assert "40%" not in printed
    random = pd.read_csv(path / "random.csv")["damage_at_0.8"].median()
    assert f"random {random:.3f}" in printed
    ranking = pd.read_csv("ranks.csv", index_col="feature")
    measured = pd.read_csv(path / "features.csv", index_col="feature").loc[ranking.index]
    assert set(ranking["dose"]) == {0.8}
    for name in ("damage", "on_target", "loss_rise"):
        assert ranking[name].tolist() == pytest.approx(measured[f"{name}_at_0.8"].tolist())


def test_each_feature_has_one_line_and_only_those_named_have_details(damaged, cli):
    ids = replication.rank(damaged)["feature"].tolist()
    lines = cli("rank", damaged).out.splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("feature "))
    assert [line.split()[0] for line in lines[start + 1 :][:13]] == [*map(str, ids), "random"]
    assert not [line for line in lines if "moves most" in line or "fires (" in line]
    named = cli("rank", damaged, "--feature-ids", ids[1]).out
    assert all(words in named for words in ("promotes:", "moves most", "fires (", "loss_rise"))
    assert max(map(len, [*lines, *named.splitlines()])) <= 80


def test_long_names_and_wide_tokens_stay_within_80_columns():
    by = "fresh_downstream_l2_per_effect"
    numbers = dict.fromkeys([by, "collateral_visible", "low", "high", "collateral"], 1000.0)
    texts = {"promotes": [['"漢字"'] * 20], "context_1": "(1) " + "漢字" * 50}
    rows = pd.DataFrame({"feature": 1, **numbers, **texts})
    lines = [line for line in render(Ranking(rows, by), 1, True) if "1000" in line or "漢" in line]
    assert 75 < max(map(cell_len, lines)) <= 80


def test_named_features_get_generated_text_or_the_reason_why_not(cli, tmp_path):
    model = shutil.copytree(SYNTHETIC / "model", tmp_path / "model")
    chosen = ("--model", model, "--feature-ids", 3, "--doses", 0.5)
    cli("run", "synthetic-causal", *chosen, "--out", "run")
    assert cli("rank", "run", "--feature-ids", 3).out.count(" steered: ") == 3
    assert "steered:" not in cli("rank", "run").out
    shutil.rmtree(model)
    outcome = cli("rank", "run", "--feature-ids", 3)
    assert (outcome.status, "promotes" in outcome.out) == (0, True)
    assert "No text was generated: model: no such folder" in outcome.err


def test_without_damage_a_ranking_names_its_push_and_a_placebo_says_what_it_is(cli):
    replication.run("synthetic-causal", directions="random", features=3, alpha=2, out="run")
    printed = " ".join(cli("rank", "run").out.split())
    tokens = np.load("run/selection.npz")["tokens"]
    oracle = PlainOracle(PlainOracle.load(SYNTHETIC / "model"), ["blocks.1.pre", "blocks.3.pre"])
    share = 2 / oracle.streams(torch.tensor(tokens))[0].norm(dim=1).mean().item()
    assert float(re.search(r"adds ([\d.]+)%", printed)[1]) == pytest.approx(100 * share, rel=0.05)
    assert "This run is a placebo" in printed
    assert "clean" not in printed
    assert set(replication.rank("run")["placebo"]) == {"random"}


def test_side_effects_are_signed_and_leave_out_the_twin(tmp_path):
    study = save_study(tmp_path)
    oracle = oracle_of(tmp_path / "model", tmp_path / "steered", tmp_path / "downstream")
    steered, downstream = oracle.steered, oracle.downstream

    def side_effects(out):
        replication.run(study, features=[5], out=out)
        return replication.rank(out).iloc[0], np.load(out / "selection.npz")

    row, chosen = side_effects(tmp_path / "one")
    tokens = chosen["tokens"][chosen["contexts"][0]]
    visible = (steered.W_dec[5] - steered.W_dec[5].mean()).detach()
    change = oracle.forward(tokens, visible)[1] - oracle.forward(tokens)[1]
    means = sorted(
        zip(chosen["panel"], change.mean(0)[chosen["panel"]].tolist(), strict=True),
        key=lambda p: -abs(p[1]),
    )
    means = [pair for pair in means if str(pair[0]) != row["twin"]]
    assert row["moves_most"] == ", ".join(f"{id_} ({mean:+.2g})" for id_, mean in means[:5])

    twin = means[0][0]
    downstream.W_dec.data[twin] = 1e-3 * steered.W_dec.data[5]
    downstream.save_model(tmp_path / "downstream")
    row, _ = side_effects(tmp_path / "other")
    assert row["twin"] == str(twin)
    assert not re.search(rf"\b{twin} \(", row["moves_most"])
