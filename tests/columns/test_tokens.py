"""The predictors over all positions, against dense activations from TransformerLens."""

import numpy as np
import pytest
import torch
from sae_lens import SAE
from scipy import stats

from replication.columns import tokens
from replication.device.budget import Budget
from replication.load.model import Model
from tests.builders import oracle_of, save_study
from tests.oracle import PlainOracle


def assert_columns_follow(table, activations, partners):
    """`activations` has a row for each position."""
    fires = activations > 1e-6
    frequent = sorted(range(96), key=lambda id_: -fires[:, id_].sum())[:partners]
    for row in table.itertuples():
        own, fired = activations[:, row.feature], fires[:, row.feature]
        together = fires[fired][:, frequent]
        expected = {
            "token_frequency": fired.mean(),
            "token_mean": own.mean(),
            "token_std": own.std(),
            "token_max": own.max(),
            "token_kurtosis": stats.kurtosis(own),
            "token_entropy": stats.entropy(own),
            "token_binary_entropy": stats.bernoulli(fired.mean()).entropy(),
            "token_coactive_mean": together.sum(1).mean(),
            "token_coactive_entropy": stats.entropy(together.sum(0)),
        }
        assert {name: getattr(row, name) for name in expected} == pytest.approx(expected, rel=1e-3)


def test_the_columns_follow_their_definitions_from_one_pass_for_all_groups(
    tiny_study, measure, monkeypatch
):
    read, streams = [], Model.streams
    monkeypatch.setattr(Model, "streams", lambda *a: read.append(len(a[1])) or streams(*a))
    monkeypatch.setattr(tokens, "PARTNERS", 30)
    monkeypatch.setattr(Budget, "of", lambda *_: Budget(tokens=700, features=3))
    assert "token_mean" not in measure(tiny_study, features=2)
    assert read == [6]  # The plain backend, for comparing the backends.
    table = measure(tiny_study, measure="tokens")
    assert read == [6, 6, 70, 70, 20]

    oracle = oracle_of(*(tiny_study.parent / name for name in ("model", "steered", "downstream")))
    contexts = torch.tensor(np.load(table.attrs["folder"] / "selection.npz")["tokens"])
    stream = oracle.bridge.run_with_cache(contexts)[1][oracle.hooks[0]].detach()
    assert_columns_follow(table, oracle.steered.encode(stream).flatten(0, 1).double().numpy(), 30)


@pytest.mark.slow
def test_the_plain_backend_gives_them_too(measure, tmp_path):
    table = measure(save_study(tmp_path, "bloom", "topk"), measure="tokens", features=3)
    assert table.attrs["manifest"].findings.backend.name == "plain"
    contexts = torch.tensor(np.load(table.attrs["folder"] / "selection.npz")["tokens"])
    stream = PlainOracle.load(tmp_path / "model")(
        contexts, output_hidden_states=True
    ).hidden_states[1]
    with pytest.warns(UserWarning, match="model_from_pretrained_kwargs"):
        sae = SAE.load_from_disk(tmp_path / "steered").requires_grad_(False)
    activations = sae.encode(stream - stream.mean(-1, keepdim=True))
    assert_columns_follow(table, activations.flatten(0, 1).double().numpy(), 96)
