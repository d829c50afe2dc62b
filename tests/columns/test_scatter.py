"""The scatter model's parts, where a model or an SAE is unlike GPT-2's."""

import pytest
import torch
from sae_lens import SAE

from replication.columns import scatter
from replication.load.model_files import ModelSource
from replication.load.sae import load_dictionary
from replication.load.sae_files import quiet_sae_lens
from tests.builders import final_streams, save_model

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


def test_an_sae_that_rescales_its_input_predicts_as_one_with_that_scale_in_its_weights(
    tiny_study, measure
):
    """The streams' norms differ by a few percent, so one mean scale stands for all of them."""
    plain = load_dictionary(str(tiny_study.parent / "downstream"), "", torch.device("cpu")).sae
    [stream], _ = final_streams(
        tiny_study.parent / "model", tiny_study.parent / "corpus.txt", ["blocks.3.hook_resid_pre"]
    )
    scale = (32**0.5 / stream.norm(dim=1)).mean()
    assert scale < 0.75
    with quiet_sae_lens():
        config = plain.cfg.to_dict() | {"normalize_activations": "constant_norm_rescale"}
        rescaling = SAE.from_dict(config)
    scaled = {
        "W_enc": plain.W_enc / scale,
        "W_dec": plain.W_dec * scale,
        "b_dec": plain.b_dec * scale,
    }
    rescaling.load_state_dict(plain.state_dict() | scaled)
    found, expected = (
        measure(tiny_study, downstream=sae, panel=96, threshold=0.5)["direct_path_scatter"].mean()
        for sae in (rescaling, plain)
    )
    assert found == pytest.approx(expected, rel=0.05)
