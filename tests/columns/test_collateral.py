"""Every column of counts, and the panel's shortcuts, against whole encodings."""

import numpy as np
import pytest
import torch
from sae_lens import SAE

from replication.device.budget import Budget
from replication.load.sae import Dictionary
from replication.steer import panel
from replication.steer.batches import SteeredPairs
from tests.builders import fitted_sae, oracle_of


def test_each_column_counts_its_own_contexts(tiny_study, measure):
    table = measure(tiny_study, features=3, other_thresholds=[0.1])
    oracle = oracle_of(*(tiny_study.parent / name for name in ("model", "steered", "downstream")))
    chosen = np.load(table.attrs["folder"] / "selection.npz")
    watched = chosen["panel"]
    for number, row in table.iterrows():
        feature, tokens = int(row["feature"]), chosen["tokens"][chosen["contexts"][number]]
        changes = oracle.steer(tokens, feature, watched)[0].numpy()
        counts = (changes > 0.05).sum(1)
        stream = oracle.bridge.run_with_cache(torch.tensor(tokens))[1][oracle.hooks[1]][:, -1]
        encode = oracle.downstream.encode
        direct = encode(stream + oracle.steered.W_dec[feature]) - encode(stream)
        expected = {
            "collateral_most_active": counts[:16].mean(),
            "collateral_least_active": counts[16:32].mean(),
            "collateral_random": counts[32:].mean(),
            "collateral_even": counts[::2].mean(),
            "collateral_odd": counts[1::2].mean(),
            "collateral_at_0.1": (changes > 0.1).sum() / 48,
            "direct_path": (direct[:, watched].abs() > 0.05).sum().item() / 48,
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, abs=0.065)
        error = np.sqrt((counts.reshape(3, 16).var(1, ddof=1) / 16).sum()) / 3
        assert row["collateral_se"] == pytest.approx(error, rel=0.02)
    assert (table["collateral_even"] - table["collateral_odd"]).abs().max() > 0.2


@pytest.mark.parametrize("size", [0, 0.02, 0.2, 3])
@pytest.mark.parametrize("normalization", ["none", "layer_norm"])
@pytest.mark.parametrize("architecture", ["standard", "jumprelu", "topk", "abstopk"])
def test_a_panels_changes_are_those_of_the_whole_dictionary(architecture, normalization, size):
    generator = torch.Generator().manual_seed(0)
    clean, vectors = torch.randn(2, 20, 16, generator=generator)
    fitted = fitted_sae(clean, architecture, d_sae=400, rate=0.02)
    sae = SAE.from_dict(fitted.cfg.to_dict() | {"normalize_activations": normalization})
    sae.load_state_dict(fitted.state_dict() | {"W_enc": fitted.W_enc * torch.linspace(0.5, 2, 400)})
    ids, vectors = torch.arange(399, 0, -2), size * vectors / 4
    watching = panel.panel_of(Dictionary(sae, ""), ids, Budget(tokens=4))
    watching.watch(clean, vectors)
    contexts, features = torch.arange(20).repeat_interleave(20), torch.arange(20).repeat(20)
    coefficients = torch.linspace(-1, 1.5, 400)[:, None]
    added = coefficients * vectors[features]
    steered, means = clean[contexts] + added, added.mean(1, keepdim=True)
    batch = SteeredPairs(torch.arange(400), features, contexts, coefficients, added, steered)
    changes = watching.changes(batch, with_visible=True)
    for found, stream in zip(changes, [steered, steered, steered - means], strict=True):
        expected = (sae.encode(stream) - sae.encode(clean[contexts]))[:, ids]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
