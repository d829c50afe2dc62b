"""Each column that needs no steered pass, against its definition worked out another way."""

import numpy as np
import pytest
import torch
from sae_lens import SAE
from safetensors.torch import load_file
from scipy import sparse, stats

from replication.columns import firing
from replication.device import largest
from replication.device.budget import Budget
from replication.load import vectors
from replication.load.sae import Dictionary
from replication.steer.activations import FeatureActivations, encode_streams
from tests.builders import fitted_sae, oracle_of, save_study
from tests.tables import assert_same_table

STREAM = torch.randn(300, 16, generator=torch.Generator().manual_seed(0))


def all_cosines(decoder):
    units = decoder.double().numpy() / np.linalg.norm(decoder.double(), axis=1, keepdims=True)
    found = abs(units @ units.T)
    np.fill_diagonal(found, 0)
    return np.sort(found)[:, ::-1]


@pytest.mark.parametrize("count", [1, 3, 20, 200])
def test_cosines_in_tiles_are_those_of_the_whole_matrix(count, monkeypatch):
    monkeypatch.setattr(vectors, "TILE", 28)
    monkeypatch.setattr(largest, "BUNDLE", 2)
    decoder = fitted_sae(STREAM).W_dec.data
    decoder[5] = -2 * decoder[40]  # A twin is a neighbour; a row itself is not.
    expected = all_cosines(decoder)[:, : min(count, 95)]
    assert vectors.largest_cosines_of_all(decoder, count) == pytest.approx(expected, abs=1e-5)
    ids = np.arange(96)[::-2].copy()
    found = vectors.largest_cosines(decoder[ids], decoder, count, ids)
    assert found == pytest.approx(expected[ids], abs=1e-5)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_largest_of_long_rows_are_those_of_topk(transposed):
    values = torch.randn(1024, 1024, generator=torch.Generator().manual_seed(0))
    values = values.T if transposed else values
    values[0, 5::64] = 9 + torch.arange(16)  # All in one bundle.
    found, columns = largest.largest(values, 12)
    assert found.equal(values.gather(1, columns))
    assert found.sort(descending=True).values.equal(values.topk(12).values)


def test_activation_and_coactivation_follow_their_definitions(monkeypatch):
    monkeypatch.setattr(firing, "TOP_PARTNERS", 1)
    values = np.array([[2, 1, 1, 0], [6, 3, 0, 0], [0, 5, 0, 0], [0, 0, 0, 0]], np.float32)
    activations, features = FeatureActivations(sparse.csc_array(values)), np.array([0, 2, 3])
    found = firing.distribution(activations.of(features))
    found |= firing.partners(activations, features)
    assert activations.frequency.tolist() == [0.5, 0.75, 0.25, 0]
    assert {name: column[0] for name, column in found.items()} == pytest.approx(
        {
            "act_std": 6**0.5,
            "act_max": 6,
            "act_p95": 2 + 0.85 * 4,
            "act_kurtosis": stats.kurtosis([2, 6, 0, 0]),
            "act_entropy": stats.entropy([2, 6]),
            "coactive_mean": 1.5,
            "coactive_entropy": stats.entropy([2, 1]),
            "coactive_top20_mass": 2 / 3,
        }
    )
    assert found["coactive_mean"][1] == 2
    silent = {name: column[2] for name, column in found.items()}
    assert silent == dict.fromkeys(found, 0) | {"act_kurtosis": -3}


@pytest.mark.parametrize("normalization", ["none", "layer_norm", "constant_norm_rescale"])
@pytest.mark.parametrize("architecture", ["standard", "jumprelu", "gated", "topk"])
def test_encoding_and_health_are_those_of_sae_lens(architecture, normalization):
    fitted = fitted_sae(STREAM, architecture)
    sae = SAE.from_dict(fitted.cfg.to_dict() | {"normalize_activations": normalization})
    sae.load_state_dict(
        {name: w + 0.1 * torch.randn_like(w) for name, w in fitted.state_dict().items()}
    )
    expected, rebuilt = sae.encode(STREAM).detach(), sae(STREAM).detach()
    found, health = encode_streams(Dictionary(sae, ""), STREAM, Budget(tokens=3))
    assert found.values.toarray() == pytest.approx(expected.numpy(), abs=1e-5)
    assert health.l0 == pytest.approx((expected > 1e-6).sum().item() / 300)
    unexplained = (rebuilt - STREAM).square().sum() / (STREAM - STREAM.mean(0)).square().sum()
    assert health.variance_explained == pytest.approx(1 - unexplained.item(), abs=1e-4)


def test_geometry_and_the_scatter_model_follow_their_definitions(tiny_study, measure):
    table = measure(tiny_study, measure="geometry", alpha=1.5, other_neighbours=[3])
    oracle = oracle_of(*(tiny_study.parent / name for name in ("model", "steered", "downstream")))
    chosen, ids = np.load(table.attrs["folder"] / "selection.npz"), table["feature"].tolist()
    decoder, encoder = oracle.steered.W_dec[ids].numpy(), oracle.steered.W_enc.T[ids].numpy()
    nearest, norm = all_cosines(oracle.steered.W_dec)[ids], np.linalg.norm
    expected = {
        "crowding": nearest[:, :20].mean(1),
        "crowding_over_3": nearest[:, :3].mean(1),
        "max_cosine": nearest[:, 0],
        "decoder_norm": norm(decoder, axis=1),
        "encoder_norm": norm(encoder, axis=1),
        "encoder_decoder_cosine": [
            a @ b / norm(a) / norm(b) for a, b in zip(encoder, decoder, strict=True)
        ],
        "direct_path_scatter": [],
    }

    _, cache = oracle.bridge.run_with_cache(torch.tensor(chosen["tokens"]))
    before, after = (cache[hook][:, -1].detach() for hook in oracle.hooks)
    written = ((after - before).norm(dim=1) / before.norm(dim=1)).numpy()
    fires = oracle.downstream.encode(after)[:, chosen["panel"]].numpy() > 1e-6
    readers = oracle.downstream.W_enc[:, chosen["panel"]].numpy()
    stored = load_file(tiny_study.parent / "model" / "model.safetensors")
    mlps = np.hstack([stored[f"transformer.h.{layer}.mlp.c_fc.weight"] for layer in (1, 2)])
    for vector, contexts in zip(1.5 * decoder, chosen["contexts"], strict=True):
        size = norm(vector @ mlps) / (norm(mlps) / 32**0.5)
        deviation = 0.8 * size * written[contexts].mean() * norm(readers, axis=0) / 32**0.5
        change = stats.norm(vector @ readers, deviation)
        crosses = change.sf(0.05) + change.cdf(-0.05)
        expected["direct_path_scatter"].append(fires[contexts].mean(0) @ crosses)
    for name, values in expected.items():
        assert table[name].tolist() == pytest.approx(values, rel=1e-3), name


def _rescaled_topk(sae, scale):
    twin = SAE.from_dict(sae.cfg.to_dict() | {"rescale_acts_by_decoder_norm": True})
    weights = {"W_dec": sae.W_dec * scale[:, None], "W_enc": sae.W_enc / scale}
    twin.load_state_dict(sae.state_dict() | weights | {"b_enc": sae.b_enc / scale})
    return twin


def _gated(sae, scale):
    twin = SAE.from_dict(sae.cfg.to_dict() | {"architecture": "gated"})
    weights = {"W_enc": sae.W_enc / scale, "r_mag": scale.log(), "b_gate": sae.b_enc / scale}
    twin.load_state_dict(weights | {"b_mag": sae.b_enc, "W_dec": sae.W_dec, "b_dec": sae.b_dec})
    return twin


@pytest.mark.filterwarnings("ignore:.*\n?This SAE has non-empty")
@pytest.mark.parametrize(("kind", "twin_of"), [("topk", _rescaled_topk), ("standard", _gated)])
def test_two_saes_that_compute_one_function_give_one_table(kind, twin_of, measure, tmp_path):
    study, saes, twins = save_study(tmp_path, sae=kind), {}, {}
    for role in ("steered", "downstream"):
        sae = saes[role] = SAE.load_from_disk(tmp_path / role).requires_grad_(False)
        size = sae.W_dec.norm(dim=1).mean()
        sae.W_dec /= sae.W_dec.norm(dim=1, keepdim=True)
        sae.W_enc *= size
        sae.b_enc *= size
        twins[role] = twin_of(sae, torch.linspace(0.5, 4, 96))
        stream = torch.randn(9, 32)
        torch.testing.assert_close(twins[role](stream), sae(stream), atol=1e-3, rtol=0)
    asked = ["geometry", "activation", "coactivation", "logit"]
    tables = [measure(study, measure=asked, **pair) for pair in (saes, twins)]
    assert_same_table(*tables)
