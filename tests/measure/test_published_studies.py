"""The real loading code of the published studies, on stand-ins in a temporary Hub cache."""

import json
import os
import random
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub.errors import GatedRepoError

import replication
from replication.judge.table_files import read_table
from replication.load import model_files
from replication.study.resolve import resolve_study
from replication.train.worlds import word_tokenizer
from tests import stand_ins, test_claims
from tests.builders import VOCABULARY, hub_snapshot, oracle_of
from tests.oracle import assert_fresh_rows_match, assert_rows_match
from tests.stand_ins import use_hub_cache, use_own_known_values
from tests.tables import CONTROL, HEADLINE, verdicts

RELEASE = "jbloom/GPT2-Small-SAEs-Reformatted"
HOOKS = ("blocks.8.hook_resid_pre", "blocks.10.hook_resid_pre")
RIDGE = {
    "predictors-beat-frequency",
    "predictors-beat-magnitude",
    "predictors-survive-residualising",
}
SCREENING = {
    "screening-picks-cleaner-features",
    "screening-raises-stability",
    "screening-lowers-collateral",
}


@pytest.fixture(scope="module")
def gpt2_stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    stand_ins.save_gpt2(folder)
    return folder


@pytest.fixture
def hub(gpt2_stand_ins, monkeypatch):
    use_hub_cache(monkeypatch, gpt2_stand_ins)
    return gpt2_stand_ins


@pytest.fixture
def own_known_values(hub, tmp_path, monkeypatch):
    use_own_known_values("gpt2-small", tmp_path, monkeypatch)


@pytest.mark.parametrize("study", ["gpt2-small", "gpt2-small-notebook", "gpt2-small-unpadded"])
@pytest.mark.slow
def test_the_known_values_reject_stand_ins(study, hub, cli, tmp_path):
    assert "does not hold the published weights" in cli("run", study).refusal()
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "has_end_of_text"),
    [("gpt2-small", True), ("gpt2-small-notebook", True), ("gpt2-small-unpadded", False)],
)
def test_given_their_own_values_stand_ins_go_on_to_a_report(
    study, has_end_of_text, own_known_values, tmp_path
):
    assessment = replication.run(study, out=tmp_path / "run")
    manifest, tokens = (
        assessment.evidence.manifest,
        np.load(tmp_path / "run/selection.npz")["tokens"],
    )
    assert manifest.study["centred"] is True
    assert tokens.shape == (2048, 48)
    assert (manifest.findings.padded > 0) == has_end_of_text
    assert (tokens[:, 1:] == 0).any() == has_end_of_text
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert report["evidence"] == "published setting"
    compared = [claim["size_compared"] for claim in report["claims"][:2]]
    assert compared == [True, study == "gpt2-small"]
    assert ("notebook-crowding" in verdicts(assessment)) == (study == "gpt2-small-notebook")
    assert ("known value: 7469" in (tmp_path / "run/report.md").read_text()) == (
        "notebook" in study
    )
    ranking = replication.rank(tmp_path / "run")
    link = f"https://www.neuronpedia.org/gpt2-small/8-res-jb/{ranking['feature'][0]}"
    assert ranking["neuronpedia"][0] == link


@pytest.mark.slow
def test_a_downloaded_copy_is_refused_until_it_is_told_its_centring(own_known_values, hub, cli):
    copies = [hub_snapshot(hub, RELEASE) / hook for hook in HOOKS]
    small = ("run", "gpt2-small-unpadded", "--contexts", 64, "--features", 5)
    copy = (*small, "--steered", copies[0], "--downstream", copies[1], "--out", "copy")
    assert "--centred" in cli(*copy).refusal()
    assert cli(*copy, "--centred").status == cli(*small, "--out", "release").status == 0
    assert Path("copy/features.csv").read_text() == Path("release/features.csv").read_text()
    assert "contradicts the setting 'centred'" in cli(*small, "--no-centred").refusal()


@pytest.mark.slow
def test_an_sae_of_another_model_is_refused(own_known_values, hub, cli):
    other = hub_snapshot(hub, "distilbert/distilgpt2")
    shutil.copytree(hub_snapshot(hub, "openai-community/gpt2"), other, dirs_exist_ok=True)
    message = cli("run", "gpt2-small", "--model", "distilbert/distilgpt2").refusal()
    assert "was trained on model 'gpt2-small'" in message


def test_what_cannot_be_had_is_named(cli, tmp_path, monkeypatch):
    use_hub_cache(monkeypatch, tmp_path)
    message = cli("run", "gpt2-small").refusal()
    assert "gpt2-small-res-jb:blocks.8.hook_resid_pre" in message
    assert "Salesforce/wikitext" in message


def test_a_gated_model_says_what_to_do(monkeypatch):
    def refuse(*_, **__):
        raise OSError("cannot access") from GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(model_files.AutoConfig, "from_pretrained", refuse)
    with pytest.raises(replication.ReplicationError, match=r"gemma-2-2b' is gated.*hf auth login"):
        model_files.ModelSource("google/gemma-2-2b")


@pytest.mark.slow
def test_pytest_gpu_judges_the_papers_general_claims_on_the_validation_split(
    own_known_values, hub, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(test_claims, "kept_run", test_claims.kept_run.__wrapped__)
    whole, assessment = (test_claims.judged_on("gpt2-small", one) for one in ("headline", "paper"))
    tested = {case.values[1] for case in test_claims.cases("gpt2-small")}
    judged = [result.id for result in whole.results + assessment.results if result.outcome]
    assert sorted(judged) == sorted(tested)
    assert [result.id for result in whole.results][:6] == [*HEADLINE, CONTROL]
    assert len(whole.evidence.table) == whole.evidence.manifest.findings.eligible
    assert tested >= RIDGE | SCREENING | {"screening-beats-random-choice"}

    [file] = hub.glob("datasets--*/snapshots/*/*/validation-*")
    texts = [text.strip() for text in pd.read_parquet(file)["text"]]
    random.Random(123).shuffle(texts)
    tokenizer = word_tokenizer(VOCABULARY)
    stream = [
        id_ for text in texts for id_ in [*tokenizer.encode(text, add_special_tokens=False), 0]
    ]
    pool = np.reshape(stream[: 1024 * 47], (1024, 47))
    fresh = np.load(assessment.evidence.path / "selection.npz")["fresh_tokens"]
    assert not fresh[:, 0].any()
    assert (fresh[:, 1:] == pool[np.random.default_rng(123).choice(1024, 512, replace=False)]).all()


@pytest.mark.slow
def test_pytest_gpu_holds_the_unpadded_study_to_the_follow_ups_table(
    own_known_values, tmp_path, monkeypatch, capsys
):
    def compare_with(table):
        table.rename(columns={"collateral": "collateral_raw"}).to_csv("theirs.csv")
        monkeypatch.setattr(test_claims, "fetched", lambda *_: read_table(Path("theirs.csv")))
        test_claims.test_the_unpadded_study_agrees_with_the_follow_ups_table(capsys)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(test_claims, "kept_run", cache(test_claims.kept_run.__wrapped__))
    other_draw = replication.measure_features("gpt2-small-unpadded", seed=1)
    theirs = other_draw[["feature", "crowding", "frequency", "collateral"]]
    compare_with(theirs)
    with pytest.raises(pytest.fail.Exception, match="a fault, and not a finding"):
        compare_with(theirs.assign(collateral=2 * theirs["collateral"]))


def test_a_split_too_short_for_screening_is_refused(own_known_values, tmp_path):
    with pytest.raises(replication.ReplicationError, match=r"'validation', .* needs 5000"):
        replication.run("gpt2-small", measure="screening", fresh_contexts=5000, contexts=48)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "save", "smaller", "of_the_paper"),
    [
        (
            "pythia-70m",
            stand_ins.save_pythia,
            {"contexts": 512},
            RIDGE | SCREENING - {"screening-lowers-collateral"},
        ),
        pytest.param(
            "gemma-2-2b",
            stand_ins.save_gemma,
            {"contexts": 64, "fresh_contexts": 48},
            RIDGE - {"predictors-survive-residualising"} | {"screening-picks-cleaner-features"},
            marks=pytest.mark.sweep,
        ),
        (
            "llama-3.1-8b",
            stand_ins.save_llama,
            {"contexts": 512},
            {f"llama-{name}" for name in RIDGE} | SCREENING - {"screening-raises-stability"},
        ),
        pytest.param(
            "llama-3.1-8b-128k",
            partial(stand_ins.save_llama, study="llama-3.1-8b-128k"),
            {"contexts": 256, "fresh_contexts": 48},
            {f"llama-{name}" for name in RIDGE if "beat" in name}
            | {"screening-picks-cleaner-features"},
            marks=pytest.mark.sweep,
        ),
    ],
    ids=["pythia", "gemma", "llama", "llama-128k"],
)
def test_the_other_studies_load_their_releases_and_judge_all_their_claims(
    study, save, smaller, of_the_paper, tmp_path, monkeypatch
):
    use_hub_cache(monkeypatch, tmp_path)
    save(tmp_path)
    if "128k" not in study:
        with pytest.raises(replication.ReplicationError, match="not hold the published weights"):
            replication.run(study, out=tmp_path / "run")
    use_own_known_values(study, tmp_path, monkeypatch)
    assessment = replication.run(study, out=tmp_path / "run", features=100, **smaller)
    table, settings = pd.read_csv(tmp_path / "run/features.csv"), resolve_study(study).study
    chosen, is_llama = np.load(tmp_path / "run/selection.npz"), study.startswith("llama")
    assert assessment.evidence.manifest.study["centred"] is (study == "pythia-70m")
    assert chosen["tokens"][:, 0].all() if is_llama else not chosen["tokens"][:, 0].any()
    assert not chosen["fresh_tokens"][:, 0].any()
    judged = {result.id for result in assessment.results if result.outcome}
    tested = {case.values[1] for case in test_claims.cases(study)}
    assert tested == {result.id for result in assessment.results}
    assert set(HEADLINE) < judged
    assert (CONTROL in judged) == (study == "pythia-70m")
    assert {id_ for id_ in judged if "predictors" in id_ or "screening" in id_} == of_the_paper

    folder = hub_snapshot(tmp_path, settings.model)
    oracle = oracle_of(folder, settings.steered, settings.downstream, settings.process_unembedding)
    if is_llama:
        for sae in (oracle.steered, oracle.downstream):
            sae.threshold.fill_(torch.tensor(stand_ins.LLAMA_THRESHOLD).bfloat16().item())
    assert_rows_match(oracle, table[:3], tmp_path / "run", rounding=2e-3)
    assert_fresh_rows_match(oracle, table.dropna()[:2], tmp_path / "run", rounding=2e-3)


@pytest.mark.slow
def test_pytest_gpu_fails_and_names_what_is_missing(tmp_path):
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 2
    assert "Measuring gpt2-small on" in ended.stderr
    assert "cannot load steered SAE 'gpt2-small-res-jb" in ended.stdout
    assert "replication check --published" in ended.stdout
    assert max(map(len, ended.stdout.partition("did not run")[2].splitlines())) <= 100
    assert "passed" not in ended.stdout
