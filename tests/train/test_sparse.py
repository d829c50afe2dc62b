import pytest
import torch
from sae_lens import (
    StandardTrainingSAE,
    StandardTrainingSAEConfig,
    TopKTrainingSAE,
    TopKTrainingSAEConfig,
)
from sae_lens.saes.sae import TrainStepInput

from replication.train.sparse import sparse_forward_pass

RELU = StandardTrainingSAE, StandardTrainingSAEConfig(d_in=16, d_sae=80)
TOPK = TopKTrainingSAE, TopKTrainingSAEConfig(d_in=16, d_sae=80, k=4)


@pytest.mark.parametrize(
    ("kinds", "bias", "dead", "is_sparse"),
    [(RELU, -8, 3, True), (RELU, 0, 0, False), *((TOPK, 0, dead, True) for dead in (0, 3, 20))],
)
def test_a_step_has_the_loss_and_gradients_of_sae_lens(kinds, bias, dead, is_sparse):
    torch.manual_seed(0)
    kind, config = kinds
    ours, theirs = kind(config), kind(config)
    for weight in theirs.parameters():
        weight.data.normal_()
    theirs.b_enc.data += bias
    ours.load_state_dict(theirs.state_dict())
    step = TrainStepInput(torch.randn(50, 16), {"l1": 0.7}, torch.arange(80) < dead, 0, False)
    found, expected = sparse_forward_pass(ours, step), theirs.training_forward_pass(step)
    found.loss.backward()
    expected.loss.backward()

    assert found.feature_acts.requires_grad != is_sparse
    torch.testing.assert_close(found.loss, expected.loss)
    for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(one.grad, other.grad, rtol=1e-4, atol=1e-3)
