import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from sae_lens import SAE
from safetensors import SafetensorError
from safetensors.torch import load_file

from replication.load.sae import load_dictionary
from replication.train import pairs as train
from tests.builders import SYNTHETIC

TINY = {
    "--model": SYNTHETIC / "model",
    "--corpus": SYNTHETIC / "corpus.txt",
    "--steered-hook": "blocks.1.hook_resid_pre",
    "--downstream-hook": "blocks.2.hook_resid_post",
    "--width": 128,
    "--l0": 24,
    "--steps": 300,
    "--learning-rate": 0.01,
    "--out": "pair",
}
BRIEF = TINY | {"--steps": 10, "--tokens": 3100}


def command(base, *changes):
    options = base | dict(zip(changes[::2], changes[1::2], strict=True))
    return ["train", *(word for pair in options.items() for word in pair)]


def files_in(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["relu", "topk"])
def test_a_trained_pair_is_healthy_and_can_be_studied(architecture, cli, tmp_path):
    assert cli(*command(TINY, "--architecture", architecture)).status == 0
    dictionary = load_dictionary("pair/steered", "steered", torch.device("cpu"))
    assert dictionary.W_dec.norm(dim=1).tolist() == pytest.approx([1] * 128, abs=2e-3)
    assert dictionary.metadata.held_out["l0"] == pytest.approx(24, rel=0.3)
    assert dictionary.metadata.held_out["variance_explained"] > 0.6
    for role in ("steered", "downstream"):
        weights = load_file(f"pair/{role}/sae_weights.safetensors")
        rows = torch.vstack([weights["W_enc"].T, weights["W_dec"], weights["b_dec"]]).double()
        assert (rows.sum(1).abs() / rows.norm(dim=1) / rows.shape[1] ** 0.5).max() < 0.001

    pair = ("--steered", "pair/steered", "--downstream", "pair/downstream")
    outcome = cli("run", "synthetic-null", *pair, "--features", "all")
    assert outcome.status == 0
    assert "poor dictionary" not in outcome.out
    assert "already holds an SAE" in cli(*command(TINY)).refusal()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--l0", 128), "l0 must be below width"),
        (("--steered-hook", "blocks.3.hook_resid_post"), "wrong order"),
        (("--steered-hook", "blocks.1.hook_mlp_out"), "not on the residual stream"),
        (("--tokens", 100), "too short"),
        (("--width", 10**12), "--width: training 1,000,000,000,000 features takes at least"),
        (("--corpus", SYNTHETIC), "Is a directory"),
        (("--field", "body"), "no field 'body'"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused_before_training(options, cause, cli, tmp_path):
    assert cause in cli(*command(TINY, *options)).refusal()
    assert not (tmp_path / "pair").exists()


@pytest.mark.parametrize(("architecture", "rate"), [("relu", 1e30), ("topk", 1e30), ("relu", 1e3)])
@pytest.mark.slow
def test_training_that_diverges_is_an_error_and_saves_nothing(architecture, rate, cli, tmp_path):
    outcome = cli(*command(BRIEF, "--architecture", architecture, "--learning-rate", rate))
    assert "diverged" in outcome.refusal()
    assert not list((tmp_path / "pair").iterdir())


@pytest.mark.slow
def test_interrupted_training_goes_on_to_the_same_pair(cli, tmp_path, monkeypatch):
    whole = cli(*command(BRIEF, "--out", "whole"))
    fit, stages = train.fit, []

    def interrupted_once(*arguments):
        stages.append(Path(arguments[-1]).name)
        if len(stages) == 2:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(train, "fit", interrupted_once)
    assert cli(*command(BRIEF)).status != 0
    (tmp_path / "other.txt").write_text("w1 " + (SYNTHETIC / "corpus.txt").read_text())
    assert "trained with another seed" in cli(*command(BRIEF, "--seed", 1)).refusal()
    assert "trained on other tokens" in cli(*command(BRIEF, "--corpus", "other.txt")).refusal()
    assert cli(*command(BRIEF)).out == whole.out.replace("whole", "pair")
    assert stages == ["steered", "downstream", "downstream"]
    assert len(files_in("pair")) == 4
    assert files_in("pair") == files_in("whole")


def test_a_full_disk_is_named_before_training(cli, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert "the SAEs take 49.7 kB and 1.0 kB is free" in cli(*command(TINY)).refusal()
    assert not (tmp_path / "pair").exists()


@pytest.mark.slow
def test_a_disk_that_fills_during_training_is_named(cli, tmp_path, monkeypatch):
    def fail(_, folder):
        folder.mkdir()
        raise SafetensorError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(SAE, "save_model", fail)
    assert "cannot save pair/steered: I/O error: No space left" in cli(*command(BRIEF)).refusal()
    assert not list((tmp_path / "pair").iterdir())


@pytest.mark.slow
def test_training_expands_the_home_folder_and_keeps_the_random_state(cli, tmp_path, monkeypatch):
    home = shutil.copytree(SYNTHETIC, tmp_path / "home")
    monkeypatch.setenv("HOME", str(home))
    before = torch.get_rng_state()
    outcome = cli(
        *command(BRIEF, "--model", "~/model", "--corpus", "~/corpus.txt", "--out", "~/pair")
    )
    assert outcome.status == 0
    assert (home / "pair" / "downstream" / "cfg.json").is_file()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_a_grid_reads_the_corpus_once_and_gives_each_pair_its_own_weights(cli, monkeypatch):
    cli(*command(BRIEF, "--seed", 1, "--width", 64))
    Path("grid.yaml").write_text("base:\nother: {seed: 1, width: 64}\n")
    collect = Mock(wraps=train.collect_streams)
    monkeypatch.setattr(train, "collect_streams", collect)
    assert cli(*command(BRIEF, "--grid", "grid.yaml", "--out", "grid")).status == 0
    assert collect.call_count == 1
    assert files_in("grid/other") == files_in("pair") != files_in("grid/base")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {tokens: 5}", "grid.yaml: a: a grid cannot change 'tokens'"),
        ("a: {width: 8}", "grid.yaml: a: l0 must be below width"),
        ("seed: 1", "grid.yaml: seed: expected a name, then keys"),
        ("../a: {seed: 1}", "a folder's name takes"),
        ("{}", "names no pair"),
    ],
)
def test_a_wrong_grid_is_refused(text, cause, cli):
    Path("grid.yaml").write_text(text)
    assert cause in cli(*command(TINY, "--grid", "grid.yaml")).refusal()
