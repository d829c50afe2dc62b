import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replication
from replication.report.ranking import as_csv
from tests.builders import SYNTHETIC
from tests.measure.test_oracle import oracle_of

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
    assert ranking["collateral"].is_monotonic_increasing
    assert set(ranking["feature"]) == {3, 11}
    assert {"effect", "stability"} <= set(ranking)

    row, chosen = ranking.set_index("feature").loc[3], np.load("run/selection.npz")
    oracle = oracle_of(SYNTHETIC / "model", WORLD / "steered", WORLD / "downstream")
    changes, _, _ = oracle.steer(chosen["tokens"][chosen["contexts"][0]], 3, slice(None))
    assert row["moves_most"].startswith(f"{changes.mean(0).argmax()} (")
    within = (changes > 0.05).sum(1).double().view(3, 16).var(1)
    assert row["high"] - row["collateral"] == pytest.approx(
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
    folder = shutil.copytree(Path(__file__).parents[1] / "folder" / "format-1", tmp_path / "run")
    before = replication.rank(folder)
    texts, table = folder / "contexts.json", folder / "features.csv"
    texts.write_text(texts.read_text() + "\n")
    table.write_text(table.read_text().removesuffix("\n"))
    assert replication.rank(folder).equals(before)
    texts.write_text(texts.read_text().replace("w1", "w2"))
    with pytest.raises(replication.ReplicationError, match="no longer matches"):
        replication.rank(folder)
