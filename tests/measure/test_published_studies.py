"""The real loading code of the published studies, on stand-ins in a temporary Hub cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import torch
from huggingface_hub.errors import GatedRepoError

import replication
from replication import bundled
from replication.measure.inputs import model_files
from replication.measure.inputs.sae import load_dictionary
from replication.study.load import resolve_study
from tests import stand_ins
from tests.builders import hub_snapshot
from tests.measure.test_oracle import oracle_of
from tests.oracle import assert_rows_match
from tests.tables import verdicts

RELEASE = "jbloom/GPT2-Small-SAEs-Reformatted"
HOOKS = ("blocks.8.hook_resid_pre", "blocks.10.hook_resid_pre")


def use_hub_cache(patch, folder):
    patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder))
    patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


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
    """The built-in studies, with the stand-ins' crowding in place of the published values."""
    source = resolve_study("gpt2-small").study.steered
    rows = torch.nn.functional.normalize(load_dictionary(source, "", torch.device("cpu")).W_dec)
    studies = shutil.copytree(bundled.STUDIES, tmp_path / "studies")
    for feature, published in ((49, "0.460620"), (126, "0.433990")):
        own = (rows @ rows[feature]).abs().sort().values[-21:-1].mean()
        for file in studies.iterdir():
            file.write_text(file.read_text().replace(published, f"{own:.6f}"))
    monkeypatch.setattr(bundled, "STUDIES", studies)


@pytest.mark.parametrize("study", ["gpt2-small", "gpt2-small-notebook", "gpt2-small-unpadded"])
def test_the_known_values_reject_stand_ins(study, hub, cli, tmp_path):
    assert "does not hold the published weights" in cli("run", study).refusal()
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("study", "has_end_of_text"),
    [
        pytest.param("gpt2-small", True, marks=pytest.mark.slow),
        ("gpt2-small-notebook", True),
        pytest.param("gpt2-small-unpadded", False, marks=pytest.mark.slow),
    ],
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
    assert all(claim["size_compared"] for claim in report["claims"][:2])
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
@pytest.mark.parametrize(
    ("study", "save", "smaller", "centred", "opens_with_bos"),
    [
        ("pythia-70m", stand_ins.save_pythia, {}, True, True),
        ("gemma-2-2b", stand_ins.save_gemma, {"contexts": 64, "fresh_contexts": 48}, False, True),
        ("llama-3.1-8b", stand_ins.save_llama, {"contexts": 512}, False, False),
    ],
)
def test_the_other_studies_load_their_releases_and_judge_all_their_claims(
    study, save, smaller, centred, opens_with_bos, tmp_path, monkeypatch
):
    use_hub_cache(monkeypatch, tmp_path)
    save(tmp_path)
    table = replication.measure_features(study, out=tmp_path / "run", features=100, **smaller)
    assessment, settings = replication.check(tmp_path / "run"), resolve_study(study).study
    assert assessment.evidence.manifest.study["centred"] is centred
    assert (np.load(tmp_path / "run/selection.npz")["tokens"][0, 0] == 0) == opens_with_bos
    assert len(assessment.results) == (12 if study == "pythia-70m" else 11)
    assert "not run" not in verdicts(assessment).values()
    folder = hub_snapshot(tmp_path, settings.model)
    oracle = oracle_of(folder, settings.steered, settings.downstream, settings.process_unembedding)
    assert_rows_match(oracle, table[:3], tmp_path / "run", rounding=2e-3)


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
