"""Honest folders pass, and forged ones whose checksums were renewed do not."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sae_lens import SAE
from transformers import AutoModelForCausalLM, AutoTokenizer

import replication
from replication.device.digest import digest
from replication.run_folder.store import RunFolder, sha256
from replication.verification import passes, values
from replication.verification.values import Bounded
from tests.builders import measured, save_study
from tests.pretend_gpu import pretend_gpu

OLD_FOLDERS = Path(__file__).parents[1] / "run_folder"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return save_study(tmp_path_factory.mktemp("study"), features=12, measure=["damage"])


@pytest.fixture(scope="module")
def honest(study):
    measured(study, out=study.parent / "run")
    return study.parent / "run"


@pytest.fixture
def plain(monkeypatch):
    """Spares a test the third of a second that TransformerLens takes to wrap a model."""
    monkeypatch.setattr(passes, "LensHooks", None)


@pytest.fixture
def forge(honest, tmp_path):
    """Copies a run, lets `change` edit its table, arrays and manifest, and renews its checksums."""

    def forged(change, source=honest):
        folder = shutil.copytree(source, tmp_path / "forged")
        table, arrays = (
            pd.read_csv(folder / "features.csv"),
            dict(np.load(folder / "selection.npz")),
        )
        manifest = json.loads((folder / "manifest.json").read_text())
        change(table, arrays, manifest)
        table.dropna(how="all").to_csv(folder / "features.csv", index=False)
        np.savez(folder / "selection.npz", **arrays)
        manifest["files"] = {name: sha256(folder / name) for name in manifest["files"]}
        (folder / "manifest.json").write_text(json.dumps(manifest))
        RunFolder(folder).finished()
        return folder

    return forged


def ids_of(folder):
    return pd.read_csv(folder / "features.csv")["feature"].astype(int).tolist()


def in_one_line(printed):
    return " ".join(str(printed).split())


def test_an_honest_run_passes_with_both_values_and_is_left_as_it_was(honest, cli):
    before = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in honest.iterdir()}
    outcome = cli("verify", honest)
    assert (outcome.status, outcome.out[:22]) == (0, "PASS: 5 of the 12 rows")
    assert {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in honest.iterdir()
    } == before
    lines = outcome.out.splitlines()
    assert max(len(line) for line in lines if str(honest.parent) not in line) <= 80
    table = pd.read_csv(honest / "features.csv", index_col="feature")
    counts = [line.split() for line in lines if line.startswith("ok") and " collateral " in line]
    assert len(counts) == 5
    for _, feature, _, stated, recomputed, *_ in counts:
        expected = pytest.approx(table["collateral"][int(feature)], abs=0.03)
        assert (float(stated), float(recomputed)) == (expected, expected)
    assert "by hooked TransformerLens passes" in outcome.out
    assert "Not checked:\n- the other 7 rows" in outcome.out


@pytest.mark.usefixtures("plain")
def test_no_seed_foretells_the_rows():
    drawn = set()
    for _ in range(2):
        random.seed(0)
        np.random.seed(0)
        drawn.add(tuple(replication.verify(OLD_FOLDERS / "format-2").rows["feature"].unique()))
    assert len(drawn) == 2  # Two draws of 5 from 100 are the same once in 75 million.


@pytest.mark.parametrize(
    ("column", "by"),
    [
        ("collateral", 0.25),
        ("collateral_visible", -0.25),
        ("crowding", 1e-3),
        ("null_share", 1e-3),
        ("damage", 0.01),
        ("frequency", 0.8),
        ("act_mag", 5),
    ],
)
@pytest.mark.usefixtures("plain")
def test_a_forged_value_fails_by_name(column, by, forge):
    def change(table, *_):
        table.loc[3, column] += by

    folder = forge(change)
    found = replication.verify(folder, features=ids_of(folder)[2:4])
    assert (found.passed, bool(found), found.failures) == (False, False, [column])
    assert found.rows.loc[~found.rows["agrees"], "feature"].tolist() == [ids_of(folder)[3]]


def test_collateral_forged_to_follow_crowding_exits_1(forge, cli):
    def change(table, *_):
        table["collateral"] = 100 * table["crowding"]

    outcome = cli("verify", forge(change), "--rows", 1)
    assert (outcome.status, outcome.out[:22]) == (1, "FAIL: 1 of the 12 rows")


@pytest.mark.usefixtures("plain")
def test_crowding_is_checked_in_rows_that_were_not_drawn(forge):
    def change(table, *_):
        table.loc[7, "crowding"] += 0.01

    folder = forge(change)
    found = replication.verify(folder, features=ids_of(folder)[:1])
    assert found.failures == ["crowding"]
    assert f"11 of all 12 rows agree. Feature {ids_of(folder)[7]} has" in in_one_line(found)


def swap_groups(table, arrays, manifest):
    arrays["contexts"][0, [0, 40]] = arrays["contexts"][0, [40, 0]]


def swap_in_a_context(table, arrays, manifest):
    arrays["contexts"][0, 40] = arrays["contexts"][0, 41]


def change_tokens(table, arrays, manifest):
    arrays["tokens"][-1, 3] = arrays["tokens"][-1, 3] % 100 + 1


def change_tokens_and_hash(table, arrays, manifest):
    change_tokens(table, arrays, manifest)
    manifest["hashes"]["tokens"] = digest("tokens", {"tokens": torch.tensor(arrays["tokens"])})


def drop_a_row(table, arrays, manifest):
    table.loc[11] = np.nan  # Saved as no row at all.


def drop_a_feature(table, arrays, manifest):
    drop_a_row(table, arrays, manifest)
    arrays |= {name: arrays[name][:11] for name in ("features", "contexts")}


def state_another_alpha(table, arrays, manifest):
    manifest["study"]["alpha"] = 2


def state_other_weights(table, arrays, manifest):
    manifest["hashes"] |= {"whole model": "0", "downstream": "0"}


def watch_a_feature_twice(table, arrays, manifest):
    arrays["panel"][0] = arrays["panel"][1]


@pytest.mark.parametrize(
    ("change", "failures"),
    [
        (swap_groups, {"contexts"}),
        (swap_in_a_context, {"contexts"}),
        (change_tokens, {"tokens"}),
        (change_tokens_and_hash, {"tokens"}),
        (drop_a_row, {"features"}),
        (drop_a_feature, {"features"}),
        (state_another_alpha, {"collateral", "collateral_visible"}),
        (state_other_weights, {"model", "downstream"}),
        (watch_a_feature_twice, {"panel"}),
    ],
)
@pytest.mark.usefixtures("plain")
def test_a_forged_choice_fails_by_name(change, failures, forge):
    folder = forge(change)
    assert failures <= set(replication.verify(folder, features=ids_of(folder)[:1]).failures)


@pytest.mark.usefixtures("plain")
def test_all_contexts_decide_every_frequency_the_panel_and_the_seeds_draw(honest, forge):
    def change(table, arrays, _):
        table.loc[9, "frequency"] += 1 / 160
        arrays["panel"][0] = max(set(range(96)) - set(arrays["panel"]))
        arrays["contexts"][0, 16:32] = arrays["contexts"][0, 16:32][::-1].copy()

    found = replication.verify(honest, rows=2, all_contexts=True)
    assert found.passed, found
    assert found.rows["recomputed"].notna().all()
    folder = forge(change)
    found = replication.verify(folder, features=ids_of(folder)[:1], all_contexts=True)
    assert {"frequency", "panel", "contexts"} <= set(found.failures)


@pytest.mark.usefixtures("plain")
def test_a_rare_features_frequency_is_exact_from_its_own_contexts(study, forge, tmp_path):
    def change(table, *_):
        table["frequency"] += 1 / 96

    table, _ = measured(study, out=tmp_path / "rare", contexts=96, group_size=30, features=1)
    assert table["frequency"][0] < 30 / 96
    found = replication.verify(tmp_path / "rare")
    assert found.passed, found
    assert "the seed's whole draw was repeated" in in_one_line(found)
    assert replication.verify(forge(change, tmp_path / "rare")).failures == ["frequency"]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
@pytest.mark.usefixtures("plain")
def test_a_folder_of_an_earlier_release_is_verified(name, forge):
    def change(table, *_):
        table["collateral"] += 0.25

    found = replication.verify(OLD_FOLDERS / name, rows=2)
    assert found.passed, found
    assert "the corpus gives them" in in_one_line(found)
    if name == "format-1":
        assert sum(item.startswith("the hash of") for item in found.unchecked) == 3
    assert replication.verify(forge(change, OLD_FOLDERS / name), rows=1).failures == ["collateral"]


@pytest.mark.usefixtures("plain")
def test_damage_of_an_earlier_release_is_recomputed_from_its_own_vectors(forge):
    found = replication.verify(
        forge(lambda _, __, manifest: manifest.update(measurement=2)), rows=1
    )
    assert found.passed, found
    assert "damage" in set(found.rows["column"])
    assert any(item.startswith("the vectors of damage") for item in found.unchecked)


@pytest.mark.slow
def test_a_run_is_verified_on_another_kind_of_device(honest):
    with pretend_gpu(10**9):
        found = replication.verify(honest, rows=1, all_contexts=True, device="cuda")
    assert found.passed, found


@pytest.mark.parametrize(
    "keys",
    [
        {"sae": "topk", "hooks": ("0.hook_resid_mid", "2.hook_resid_mid"), "alpha": 1.5},
        {"sae": "jumprelu", "hooks": ("0.hook_resid_post", "3.hook_resid_post"), "cut": "padded"},
        {"directions": "random", "alpha": "feature-p95", "threshold": 0.1},
        pytest.param({"directions": "matched", "neighbours": 5}, marks=pytest.mark.slow),
        pytest.param({"model": "llama", "sae": "gated"}, marks=pytest.mark.sweep),
        pytest.param({"model": "gpt_neox"}, marks=pytest.mark.sweep),
        pytest.param(
            {"model": "gemma2", "hooks": ("0.hook_resid_mid", "2.hook_resid_mid")},
            marks=pytest.mark.sweep,
        ),
    ],
    ids=lambda keys: "-".join(map(str, keys.values()))[:30],
)
def test_other_settings_pass_through_transformer_lens_and_plain_hooks(keys, tmp_path, monkeypatch):
    measured(save_study(tmp_path, features=2, doses=[0.3], **keys), out=tmp_path / "run")
    found = replication.verify(tmp_path / "run")
    assert found.passed, found
    assert "by hooked TransformerLens passes" in found.notes[0]
    monkeypatch.setattr(passes, "LensHooks", None)
    found = replication.verify(tmp_path / "run")
    assert found.passed, found
    assert "plain hooks, since TransformerLens cannot run this model" in found.notes[0]


def test_plain_hooks_stand_in_where_transformer_lens_gives_other_logits(honest, monkeypatch):
    forward = passes.LensHooks._forward
    monkeypatch.setattr(passes.LensHooks, "_forward", lambda *given: 1.01 * forward(*given))
    found = replication.verify(honest, rows=1)
    assert found.passed, found
    assert "plain hooks, since TransformerLens does not give this model's logits" in found.notes[0]


@pytest.mark.usefixtures("plain")
def test_a_run_of_one_sae_has_its_damage_recomputed(study, forge, tmp_path):
    def change(table, *_):
        table["damage"] *= 1.02

    parts = {key: study.parent / key for key in ("model", "steered")}
    text = {"corpus": study.parent / "corpus.txt", "longer_than": 0, "context_tokens": 10}
    measured(out=tmp_path / "alone", contexts=160, features=2, **parts, **text)
    found = replication.verify(tmp_path / "alone")
    assert found.passed, found
    assert "collateral" not in set(found.rows["column"])
    assert replication.verify(forge(change, tmp_path / "alone")).failures == ["damage"]


@pytest.mark.filterwarnings(r"ignore:\s*This SAE has non-empty")
def test_loaded_objects_are_asked_for_and_left_as_they_were(study, tmp_path):
    loaded = {
        "model": AutoModelForCausalLM.from_pretrained(study.parent / "model"),
        "tokenizer": AutoTokenizer.from_pretrained(study.parent / "model"),
        "steered": SAE.load_from_disk(study.parent / "steered"),
        "downstream": SAE.load_from_disk(study.parent / "downstream"),
    }
    texts = (study.parent / "corpus.txt").read_text().splitlines()
    measured(study, out=tmp_path / "run", features=1, corpus=texts, **loaded)
    with pytest.raises(replication.ReplicationError, match=r"given in Python.*model=\.\.\."):
        replication.verify(tmp_path / "run")
    before = digest(repr(loaded["model"]), loaded["model"].state_dict())
    found = replication.verify(tmp_path / "run", **loaded)
    assert found.passed, found
    assert "pass it as corpus=" in in_one_line(found)
    assert digest(repr(loaded["model"]), loaded["model"].state_dict()) == before
    found = replication.verify(tmp_path / "run", corpus=texts, **loaded)
    assert "the corpus gives them" in in_one_line(found)
    loaded["steered"].W_dec.data[0, 0] += 1
    assert replication.verify(tmp_path / "run", **loaded).failures == ["steered"]


@pytest.mark.usefixtures("plain")
def test_what_has_moved_can_be_named(study, forge, cli):
    def change(table, arrays, manifest):
        manifest["study"]["steered"] = "/elsewhere/steered"
        manifest["study"]["corpus"]["file"] = "/elsewhere/corpus.txt"

    folder = forge(change)
    assert "give --steered" in cli("verify", folder).refusal()
    named = ("verify", folder, "--rows", 1, "--steered", study.parent / "steered")
    outcome = cli(*named)
    assert outcome.status == 0
    assert "- that the tokens are the corpus's" in outcome.out
    assert "the corpus gives them" in cli(*named, "--corpus", study.parent / "corpus.txt").out
    assert "no such file" in cli(*named, "--corpus", "missing.txt").refusal()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rows", 0], "a whole number from 1"),
        (["--rows", 2, "--feature-ids", 1], "not both"),
        (["--feature-ids", 999], "no row for feature 999"),
        (["--column", "a=b"], "goes with --against"),
        (["--against", ".", "--rows", 2], "no option but --column"),
    ],
)
def test_bad_options_are_refused(words, message, honest, cli):
    assert message in cli("verify", honest, *words).refusal()


def test_what_is_no_whole_run_is_refused(honest, forge, cli):
    def change(table, arrays, manifest):
        arrays["contexts"][0, 0] = 160

    assert "needs --against" in cli("verify", honest / "features.csv").refusal()
    assert "no such run folder" in cli("verify", "missing").refusal()
    assert "selection.npz: contexts: " in cli("verify", forge(change)).refusal()


def test_a_count_may_differ_only_by_changes_that_rounding_carries_over_the_threshold():
    clean = Bounded.around(torch.zeros(1, 4), 1e-4)
    steered = Bounded.around(torch.tensor([[0.0499, -0.0501, 0.0503, 0.0497]]), 1e-4)
    assert [part.item() for part in values.collateral(clean, steered, 0.05)] == [1, 2, 3]
