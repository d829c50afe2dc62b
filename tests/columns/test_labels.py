import pytest
import torch
from scipy import special, stats

from replication.columns.logits import divergence


def test_kl_is_right_where_float32_would_round_it_away():
    clean, noise = torch.randn(2, 1, 4, 500, generator=torch.Generator().manual_seed(0))
    steered = 5 * clean + 1e-4 * noise
    p, q = (special.softmax(logits.double().numpy(), axis=-1) for logits in (5 * clean, steered))
    expected = stats.entropy(p, q, axis=-1).mean()
    assert expected < 1e-8
    found = divergence(5 * clean, steered).mean().item()
    assert found == pytest.approx(expected, rel=1e-4, abs=0)
