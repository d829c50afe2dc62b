import pytest
import torch
from transformers.activations import NewGELUActivation

from replication.device import kernels
from replication.device.kernels import Kernels
from tests.measure.conftest import assert_same_table

CPU = torch.device("cpu")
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


def test_the_sigmoid_gelu_is_transformers_own():
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e20, 1e20])])
    torch.testing.assert_close(
        kernels.SigmoidGELU()(x.clone()), NewGELUActivation()(x.double()).float()
    )


@has_onednn
def test_either_choice_of_kernels_gives_the_same_table(tiny_study, measure, monkeypatch):
    monkeypatch.setattr(kernels, "SMALLEST_ONEDNN_MATRIX", 1)
    tables = []
    for chosen in (Kernels(), Kernels(onednn_products=True, sigmoid_gelu=True)):
        monkeypatch.setattr(Kernels, "of", lambda _, chosen=chosen: chosen)
        tables.append(measure(tiny_study, cache=False, measure="labels"))
        assert tables[-1].attrs["manifest"].findings.backend.name == "replay"
    assert_same_table(*tables)


@pytest.mark.parametrize(("seconds", "wins"), [(0.5, True), (0.9, False), (1.6, False)])
def test_a_kernel_must_win_clearly(seconds, wins, monkeypatch):
    def challenger():
        return torch.ones(1)

    monkeypatch.setattr(kernels, "_seconds", lambda work: seconds if work is challenger else 1)
    assert kernels._wins(challenger, lambda: torch.ones(1)) == wins
    assert not kernels._wins(challenger, lambda: torch.zeros(1))


def test_a_torch_without_the_private_product_uses_its_own(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(kernels, "_seconds", lambda work: 1 + (work.__name__ == "<lambda>"))
    assert not kernels.time_kernels().onednn_products


def test_a_machine_keeps_its_choice(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLICATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernels, "time_kernels", lambda: Kernels(sigmoid_gelu=True))
    first = Kernels.of(CPU)
    kernels._remembered.cache_clear()
    monkeypatch.setattr(kernels, "time_kernels", Kernels)
    assert Kernels.of(CPU) == first == Kernels(sigmoid_gelu=True)
