from types import SimpleNamespace

import pytest
import torch
from transformers.activations import NewGELUActivation

from replication.device import kernels, settings
from replication.load import model
from tests.tables import assert_same_table

pytestmark = pytest.mark.unabridged
has_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@has_onednn
@pytest.mark.parametrize("rows", [0, 1, 70])
def test_onednn_products_are_as_exact_as_float32(rows):
    generator = torch.Generator().manual_seed(0)
    shapes = [(rows, 1024), (512, 512), (512,)]
    wide, weight, bias = (torch.randn(shape, generator=generator) for shape in shapes)
    inputs = wide[:, ::2]
    with kernels.OneDnnProducts():
        found = [inputs @ weight.T + bias, torch.nn.functional.linear(inputs, weight, bias)]
        found.append(torch.addmm(bias, inputs, weight.T.contiguous()))
        found.append(torch.mm(inputs, weight.T, out=torch.empty(rows, 512)) + bias)
    for product in found:
        exact = inputs.double() @ weight.double().T + bias
        torch.testing.assert_close(product.double(), exact, atol=2e-4, rtol=0)


@has_onednn
def test_either_choice_of_kernels_gives_the_same_table(tiny_study, measure, monkeypatch):
    monkeypatch.setattr(kernels, "SMALLEST_ONEDNN_MATRIX", 1)
    tables = []
    for chosen in (False, True):
        for module in (settings, model):
            monkeypatch.setattr(module, "uses_onednn", lambda _, chosen=chosen: chosen)
        tables.append(measure(tiny_study, cache=False, measure="labels"))
        assert tables[-1].attrs["manifest"].findings.backend.name == "replay"
    assert_same_table(*tables)


def test_a_fused_gelu_is_transformers_own():
    x, mlp = torch.linspace(-12, 12, 999), torch.nn.Sequential(NewGELUActivation())
    expected = mlp(x)
    kernels.fuse_gelus(mlp)
    assert type(mlp[0]) is torch.nn.GELU
    torch.testing.assert_close(mlp(x), expected)


def timed_at(seconds, monkeypatch):
    monkeypatch.setattr(kernels, "TIMED_ROUNDS", 1)
    monkeypatch.setattr(
        kernels, "timeit", lambda work, number: seconds if work.__name__ == "onednn" else 1
    )


@has_onednn
@pytest.mark.parametrize(("seconds", "wins"), [(0.5, True), (0.9, False), (1.6, False)])
def test_onednn_must_win_clearly(seconds, wins, monkeypatch):
    timed_at(seconds, monkeypatch)
    assert kernels.onednn_wins() == wins


@pytest.mark.parametrize(
    "library",
    [object(), SimpleNamespace(_linear_pointwise=lambda x, w, *_: x.new_zeros(len(x), len(w)))],
)
def test_a_torch_whose_private_product_is_missing_or_wrong_uses_its_own(library, monkeypatch):
    timed_at(0.1, monkeypatch)
    monkeypatch.setattr(torch.ops, "mkldnn", library)
    assert not kernels.onednn_wins()


def test_a_machine_keeps_its_choice(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLICATION_CACHE_DIR", str(tmp_path))
    for wins in (True, False):
        monkeypatch.setattr(kernels, "onednn_wins", lambda wins=wins: wins)
        kernels._remembered.cache_clear()
        assert kernels.uses_onednn(torch.device("cpu"))
