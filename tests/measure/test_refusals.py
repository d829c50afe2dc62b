"""Bad input to `replication run`: one line, status 2, and nothing that looks like a result."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.builders import SYNTHETIC, altered_sae, fitted_sae

STEERED, DOWNSTREAM = SYNTHETIC / "null" / "steered", SYNTHETIC / "null" / "downstream"


@pytest.fixture
def refusal(cli, tmp_path):
    def run(*options, study="synthetic-null"):
        message = cli("run", study, "--out", "run", *options).refusal()
        assert [path.name for path in tmp_path.glob("run/*")] in ([], [".lock"])
        return message

    return run


def scaled_decoder(tmp_path, factor):
    folder = shutil.copytree(DOWNSTREAM, tmp_path / "scaled")
    weights = {name: w.clone() for name, w in load_file(folder / "sae_weights.safetensors").items()}
    save_file(weights | {"W_dec": weights["W_dec"] * factor}, folder / "sae_weights.safetensors")
    return folder


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--steered", DOWNSTREAM, "--downstream", STEERED), "wrong order"),
        (("--downstream", STEERED), "wrong order"),
        (("--steered", "nowhere"), "neither a folder nor of the form RELEASE:ID"),
        (("--steered", SYNTHETIC), "cannot load steered SAE"),
        (("--steered", "no-release:id"), "not found"),
        (("--model", "./nowhere"), "no such folder"),
        (("--corpus", "nowhere.txt"), "nowhere.txt: no such file"),
        (("--contexts", 5000), "is too short"),
        (
            ("--contexts", 1400, "--measure", "all"),
            "256 fresh_contexts after the study's own, and corpus",
        ),
        (("--contexts", 47), "each feature needs 48"),
        (("--features", 4801), "only 4800 are eligible"),
        (("--features", 0), "features: expected a number"),
        (("--features", "many"), "features: expected a number"),
        (("--feature-ids", "3,4800"), "no feature 4800"),
        (("--alpha", "nan"), "alpha: expected a number"),
        (("--alpha", 0), "moves nothing"),
        (("--seed", -1), "seed"),
        (("--measure", "label"), "'labels'"),
        (("--device", "cuda:99"), "no 'cuda:99'"),
        (("--revision", "step1"), "only a model that is named on the Hub"),
        (("--threshold", 0), "threshold"),
        (("--context-tokens", 65), "reads at most 64 tokens"),
        (("--no-centred",), "contradicts the setting 'centred'"),
    ],
)
def test_a_bad_option_is_refused(options, cause, refusal):
    assert cause in refusal(*options)


def test_an_unknown_study_gets_the_nearest_name(refusal):
    assert "did you mean 'gpt2-small'" in refusal(study="gpt2-smal")


@pytest.mark.parametrize(
    ("metadata", "keys", "cause"),
    [
        ({"hook_name": "blocks.3.hook_mlp_out"}, {}, "not on the residual stream"),
        ({"hook_name": None}, {}, "not on the residual stream"),
        ({"hook_name": "blocks.4.hook_resid_post"}, {}, "beyond the model's 4 blocks"),
        ({"prepend_bos": False}, {}, "the SAEs disagree on BOS"),
        ({"model_from_pretrained_kwargs": None}, {}, "--centred"),
        ({"model_from_pretrained_kwargs": {}}, {}, "contradicts steered SAE"),
        ({}, {"normalize_activations": "expected_average_only_in"}, "scale is not stored"),
    ],
)
def test_an_sae_that_does_not_belong_is_refused(metadata, keys, cause, refusal, tmp_path):
    assert cause in refusal(
        "--downstream", altered_sae(DOWNSTREAM, tmp_path / "sae", metadata, **keys)
    )


def test_an_sae_of_the_wrong_width_is_refused(refusal, tmp_path):
    fitted_sae(torch.randn(50, 16), hook_name="blocks.3.hook_resid_pre").save_model(
        tmp_path / "sae"
    )
    assert "d_in is 16, and the stream" in refusal("--downstream", "sae")


@pytest.mark.parametrize(("factor", "cause"), [(-1, "explains no variance"), (torch.nan, "NaN")])
def test_an_sae_that_explains_nothing_gives_no_verdicts(factor, cause, refusal, tmp_path):
    assert cause in refusal("--downstream", scaled_decoder(tmp_path, factor))


def test_a_poor_sae_is_flagged_in_every_report(cli, tmp_path):
    poor = scaled_decoder(tmp_path, 0.25)
    outcome = cli("run", "synthetic-null", "--downstream", poor, "--features", 5, "--out", "run")
    pages = [page.read_text() for page in tmp_path.glob("run/report.*")]
    assert len(pages) == 3
    assert all("The downstream SAE explains only" in text for text in [outcome.out, *pages])


@pytest.mark.parametrize("removed", ["tokenizer*", "model.safetensors"])
def test_a_model_folder_needs_a_tokenizer_and_safetensors(removed, refusal, tmp_path):
    folder = shutil.copytree(SYNTHETIC / "model", tmp_path / "model")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    for file in folder.glob(removed):
        file.unlink()
    assert removed.rstrip("*") in refusal("--model", folder)


def test_a_clean_pass_that_would_fill_the_disk_is_refused(refusal, monkeypatch, empty_cache):
    nearly_full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert re.search(r"needs [1-9][\d.]* MB .* room for 1.0 kB; free some space", refusal())


def test_a_refused_run_leaves_its_folder_free(refusal, cli):
    refusal("--features", 4801)
    assert cli("run", "synthetic-null", "--features", 5, "--out", "run").status == 0


def test_a_probe_whose_other_cuts_are_too_short_is_refused(cli, tiny_study):
    message = cli("probe", tiny_study, "--cut", "packed", "--contexts", 250).refusal()
    assert "give 200 padded contexts and the run needs 250" in message
