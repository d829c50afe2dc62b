"""The scatter model's parts, where a model or an SAE is unlike GPT-2's."""

from types import SimpleNamespace as Holder

import pytest
import torch
from sae_lens import SAE

from replication.columns import scatter
from replication.load.model_files import ModelSource
from tests.builders import save_model

VECTORS = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("kind", "path"), [("llama", "mlp.up_proj"), ("opt", "fc1")])
def test_the_mlps_of_some_blocks_are_found(kind, path, tmp_path):
    shape = {"ffn_dim": 48, "word_embed_proj_dim": 32} if kind == "opt" else {}
    model = ModelSource(str(save_model(tmp_path, kind, **shape))).load(torch.device("cpu"))
    found = model.mlp_inputs(1, 3)
    expected = [model.blocks[block].get_submodule(path).weight.T for block in (1, 2)]
    assert torch.stack(found).equal(torch.stack(expected))


def test_with_no_known_mlp_a_vector_keeps_its_norm():
    torch.testing.assert_close(scatter._read_size(VECTORS, []), VECTORS.norm(dim=1))


def test_an_sae_that_doubles_its_input_predicts_as_under_half_the_threshold(
    tiny_study, measure, monkeypatch
):
    config = {"architecture": "standard", "d_in": 32, "d_sae": 4}
    sae = SAE.from_dict(config | {"normalize_activations": "constant_norm_rescale"})
    unsteered = Holder(clean=Holder(downstream=VECTORS))
    group = Holder(
        unsteered=unsteered,
        watched=Holder(panel=Holder(dictionary=Holder(sae=sae))),
        vectors=VECTORS,
    )
    torch.testing.assert_close(scatter._input_scale(group), (32**0.5 / VECTORS.norm(dim=1)).mean())

    halved = measure(tiny_study, threshold=0.025)["direct_path_scatter"]
    monkeypatch.setattr(scatter, "_input_scale", lambda _: 2)
    assert measure(tiny_study)["direct_path_scatter"].tolist() == pytest.approx(halved, rel=1e-5)
