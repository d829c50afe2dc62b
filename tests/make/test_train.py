import pytest
import torch

from replication.measure.dictionary import load_dictionary
from tests.builders import SYNTHETIC

TINY = [
    *("train", "--model", SYNTHETIC / "model", "--corpus", SYNTHETIC / "corpus.txt"),
    *("--steered-hook", "blocks.1.hook_resid_pre", "--downstream-hook", "blocks.2.hook_resid_post"),
    *("--width", 128, "--l0", 24, "--steps", 300, "--learning-rate", 0.01, "--out", "pair"),
]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["relu", "topk"])
def test_a_trained_pair_is_healthy_and_can_be_studied(architecture, cli, tmp_path):
    assert cli(*TINY, "--architecture", architecture).status == 0
    dictionary = load_dictionary("pair/steered", "steered", torch.device("cpu"))
    assert dictionary.W_dec.norm(dim=1).tolist() == pytest.approx([1] * 128, abs=2e-3)
    assert dictionary.metadata.held_out["l0"] == pytest.approx(24, rel=0.3)
    assert dictionary.metadata.held_out["variance_explained"] > 0.6

    pair = ("--steered", "pair/steered", "--downstream", "pair/downstream")
    outcome = cli("run", "synthetic-null", *pair, "--features", "all")
    assert outcome.status == 0
    assert "poor dictionary" not in outcome.out
    assert "already holds an SAE" in cli(*TINY).refusal()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--l0", 128), "l0 must be below width"),
        (("--steered-hook", "blocks.3.hook_resid_post"), "wrong order"),
        (("--steered-hook", "blocks.1.hook_mlp_out"), "not on the residual stream"),
        (("--tokens", 100), "too short"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused_before_training(options, cause, cli, tmp_path):
    flags = dict(zip(TINY[1::2], TINY[2::2], strict=True)) | dict([options])
    assert cause in cli("train", *(word for pair in flags.items() for word in pair)).refusal()
    assert not (tmp_path / "pair").exists()
