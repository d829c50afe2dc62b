"""Whole runs against the plain hooked forward, on a model whose weights really are centred."""

from importlib.metadata import version

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import replication
from replication.load.sae import load_dictionary
from tests.builders import measured, oracle_of, save_study
from tests.device.test_settings import precision
from tests.oracle import assert_rows_match

PRE = ("1.hook_resid_pre", "3.hook_resid_pre")
TO_THE_END = ("0.hook_resid_post", "3.hook_resid_post")
MID = ("0.hook_resid_mid", "2.hook_resid_mid")


@pytest.mark.parametrize(
    ("model", "sae", "hooks", "processed"),
    [
        ("gpt2", "standard", PRE, True),
        ("gpt2", "topk", MID, True),
        ("gpt2", "gated", ("0.hook_resid_pre", "0.hook_resid_post"), True),
        pytest.param("gpt_neox", "topk", TO_THE_END, True, marks=pytest.mark.sweep),
        pytest.param("gpt_neox", "jumprelu", PRE, True, marks=pytest.mark.sweep),
        pytest.param("llama", "standard", PRE, False, marks=pytest.mark.sweep),
        pytest.param("llama", "topk", TO_THE_END, True, marks=pytest.mark.sweep),
        pytest.param("gemma2", "jumprelu", TO_THE_END, True, marks=pytest.mark.sweep),
        pytest.param("gemma2", "standard", MID, True, marks=pytest.mark.sweep),
        pytest.param("qwen3", "standard", PRE, True, marks=pytest.mark.sweep),
    ],
)
def test_every_count_and_label_is_the_oracles(model, sae, hooks, processed, tmp_path):
    if model == "gemma2" and version("transformer_lens") < "4":
        pytest.skip("this TransformerLens does not compute what Gemma-2 does")
    study = save_study(tmp_path, model, sae, hooks, process_unembedding=processed, features=5)
    asked = ["activation", "labels", "downstream", "logit"]
    table, _ = measured(study, out=tmp_path / "run", alpha=1.5, measure=asked)
    assert {"pairwise_cosine", "effect_cv", "downstream_effective_count"} < set(table)
    oracle = oracle_of(tmp_path / "model", tmp_path / "steered", tmp_path / "downstream", processed)
    assert_rows_match(oracle, table, tmp_path / "run", alpha=1.5)

    chosen = np.load(tmp_path / "run" / "selection.npz")
    steered, downstream, _ = oracle.forward(chosen["tokens"])
    own = steered[:, table["feature"].tolist()]
    assert table["frequency"].tolist() == pytest.approx((own > 1e-6).double().mean(0).tolist())
    assert table["act_mag"].tolist() == pytest.approx(own.mean(0).tolist(), rel=1e-4)
    firings = (downstream > 1e-6).sum(0).tolist()
    assert chosen["panel"].tolist() == sorted(range(96), key=lambda id_: -firings[id_])[:40]

    sizes = (oracle.steered.W_dec[table["feature"].tolist()] @ oracle.bridge.W_U.detach()).abs()
    shares = sizes / sizes.sum(1, keepdim=True)
    for name, expected in {
        "logit_l2": sizes.norm(dim=1),
        "logit_max": sizes.amax(1),
        "logit_entropy": -(shares * shares.log()).sum(1),
        "logit_effective_vocab": 1 / (shares.double() ** shares).prod(1),
        **{f"logit_top{k}_mass": shares.sort(1).values[:, -k:].sum(1) for k in (10, 50, 100, 500)},
        "act_context_mean": own.T.gather(1, torch.tensor(chosen["contexts"])).mean(1),
        "act_p95": own.quantile(0.95, dim=0),
        "act_binary_entropy": torch.distributions.Bernoulli((own > 1e-6).float().mean(0)).entropy(),
    }.items():
        assert table[name].tolist() == pytest.approx(expected.tolist(), rel=1e-3), name


def test_a_centred_stream_keeps_the_mean_of_a_push(tmp_path):
    study = save_study(tmp_path, features=4)
    dictionary = load_dictionary(str(tmp_path / "steered"), "", torch.device("cpu"))
    dictionary.W_dec[:4] += 0.3
    dictionary.sae.save_model(tmp_path / "steered")
    table = replication.measure_features(study, out=tmp_path / "run", features=[0, 1, 2, 3])
    oracle = oracle_of(tmp_path / "model", tmp_path / "steered", tmp_path / "downstream")
    assert_rows_match(oracle, table, tmp_path / "run")


def test_the_direct_path_is_the_measurement_when_the_blocks_between_do_nothing(tmp_path):
    study = save_study(tmp_path, hooks=("1.hook_resid_pre", "2.hook_resid_pre"))
    weights = load_file(tmp_path / "model" / "model.safetensors")
    silenced = {name: weight * 0 if ".h.1." in name else weight for name, weight in weights.items()}
    save_file(silenced, tmp_path / "model" / "model.safetensors")
    # The downstream stream is now the steered one.
    (tmp_path / "downstream" / "sae_weights.safetensors").write_bytes(
        (tmp_path / "steered" / "sae_weights.safetensors").read_bytes()
    )
    table = replication.measure_features(study, out=tmp_path / "run")
    assert table["direct_path"].tolist() == pytest.approx(table["collateral"].tolist(), abs=0.03)
    assert table["collateral"].min() > 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_the_oracles_counts_even_if_the_caller_allows_tf32(tmp_path):
    study = save_study(tmp_path)
    with precision("high"):
        table = replication.measure_features(
            study, out=tmp_path / "run", device="cuda", measure="labels"
        )
    oracle = oracle_of(tmp_path / "model", tmp_path / "steered", tmp_path / "downstream")
    assert_rows_match(oracle, table, tmp_path / "run")
