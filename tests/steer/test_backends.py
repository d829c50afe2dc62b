"""Any architecture gives the oracle's numbers, by replay or else by plain passes, or is refused.

`python -m benchmarks.architectures` does the same for every architecture.
"""

from collections import Counter
from functools import wraps

import pytest
import torch
from transformers import AutoModelForCausalLM
from transformers.models.mpt.modeling_mpt import MptBlock

from replication import ReplicationError
from replication.load.model import Model
from replication.load.model_files import ModelSource
from replication.steer import replay
from tests.architectures import MID, TinyStudy, save_tiny_model
from tests.builders import save_model
from tests.tables import assert_same_table

CPU = torch.device("cpu")


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def tiny(folder, kind, config=None, **keys):
    return TinyStudy.save(folder, save_tiny_model(folder / "model", kind, **config or {}), **keys)


@pytest.mark.parametrize(
    ("kind", "config", "backend"),
    [
        ("gpt2", {"scale_attn_weights": False}, "replay"),
        ("cohere", {"logit_scale": 0.125}, "replay"),
        ("mpt", {}, "plain"),  # ALiBi.
        ("gpt_neo", {}, "plain"),  # A local window that counts places, and reads no mask.
        sweep("opt", {"word_embed_proj_dim": 16, "do_layer_norm_before": False}, "replay"),
        sweep("qwen3_5_text", {}, "plain"),  # Recurrent blocks among the others.
        sweep("mamba", {}, "plain"),
        sweep("rwkv", {"rescale_every": 2}, "plain"),  # It halves the stream between blocks.
        sweep("mixtral", {}, "replay"),
        sweep("gemma3", {}, "replay"),  # With a list of vision blocks too.
        sweep("bert", {"is_decoder": False}, "plain"),  # Earlier tokens see the final one.
    ],
)
def test_an_architecture_gives_the_oracles_counts_and_labels(kind, config, backend, tmp_path):
    assert tiny(tmp_path, kind, config).measure(measure="labels").name == backend


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["phi", "mistral"])  # With LayerNorm, and with RMSNorm.
def test_an_architecture_gives_the_oracles_damage(kind, tmp_path):
    assert tiny(tmp_path, kind).measure(measure="damage").name == "replay"


@pytest.mark.parametrize(
    ("kind", "config", "middle"),
    [
        ("granite", {"residual_multiplier": 0.22}, ("self_attn", 0.22, "post_attention_layernorm")),
        sweep("olmo2", {}, ("post_attention_layernorm", 1, "mlp")),
        sweep("opt", {}, ("self_attn", 1, "final_layer_norm")),
        sweep("mpt", {}, ("attn", 1, "norm_2")),
    ],
)
def test_a_vector_at_resid_mid_reaches_the_mlp_and_the_skip(kind, config, middle, tmp_path):
    tiny(tmp_path, kind, config, hooks=MID, middle=middle).measure()


@pytest.mark.parametrize(
    ("kind", "keys", "options", "cause"),
    [
        ("gpt_neox", {"hooks": MID}, {}, "has no hook_resid_mid in block 0"),
        sweep("xlm", {}, {}, "one block's output is not the next one's input"),
        sweep("xlnet", {}, {}, r"for 3 contexts of 2 tokens, a block gets \(2, 3, 32\)"),
        sweep("mllama", {}, {"measure": "damage_predicted"}, "does not run block 3 on text"),
        sweep("bert", {}, {"measure": "logit"}, "more than a norm and one matrix"),
    ],
)
def test_what_a_model_does_not_have_is_refused(kind, keys, options, cause, tmp_path):
    with pytest.raises(ReplicationError, match=cause):
        tiny(tmp_path, kind, **keys).measure(**options)


def _leaky_mask(name, value, queries, correct=replay._for_final_token):
    """Right for rows of up to 40 vectors."""
    found = correct(name, value, queries)
    return found * 0 if name == "attention_mask" and queries > 40 else found


def _vector_never_lands(self, records, contexts, vectors, to_end, correct=replay.Replay.steer):
    return correct(self, records, contexts, 0 * vectors, to_end)


def _scaled_logits(self, streams, correct=replay.Replay.logits):
    return 1.01 * correct(self, streams)


@pytest.mark.parametrize(
    ("holder", "name", "fault"),
    [
        (replay, "_for_final_token", _leaky_mask),
        (replay.Replay, "steer", _vector_never_lands),
        (replay.Replay, "logits", _scaled_logits),
    ],
)
def test_where_replay_disagrees_the_run_goes_on_with_plain_and_says_so(
    holder, name, fault, tiny_study, measure, monkeypatch, capsys
):
    options = {"measure": "labels", "features": 3}
    expected = measure(tiny_study, **options)
    assert expected.attrs["manifest"].findings.backend.error < 1e-5
    monkeypatch.setattr(holder, name, fault)
    found = measure(tiny_study, **options)
    assert_same_table(found, expected)
    assert "misses a plain forward pass" in found.attrs["manifest"].findings.backend.reason
    said = capsys.readouterr().err
    assert "Going on with plain forward passes" in said


@pytest.mark.parametrize("skipping", ["works", "is wrong"])
def test_plain_passes_run_the_lower_blocks_once_unless_skipping_them_is_wrong(
    skipping, tmp_path, monkeypatch
):
    study, rows = tiny(tmp_path, "mpt"), Counter()
    forward, skip = MptBlock.forward, Model.skipping

    @wraps(forward)
    def counted(block, hidden_states, *arguments, **keywords):
        if block not in study.oracle.model.modules():
            rows[block] += len(hidden_states)
        return forward(block, hidden_states, *arguments, **keywords)

    monkeypatch.setattr(MptBlock, "forward", counted)
    if skipping == "is wrong":
        monkeypatch.setattr(Model, "skipping", lambda own, n, stream: skip(own, n, 2 * stream))
    reason = study.measure().reason
    below, steered, _ = rows.values()
    assert steered > 40 * 12
    assert (below < 100) == ("skipping the lower blocks" not in reason) == (skipping == "works")


def test_a_model_loads_in_float32_and_only_as_deep_as_asked(tmp_path):
    save_model(tmp_path, "llama")
    AutoModelForCausalLM.from_pretrained(tmp_path).bfloat16().save_pretrained(tmp_path)
    weights = dict(ModelSource(str(tmp_path)).load(CPU, blocks=2).module.named_parameters())
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    assert {name.split(".")[2] for name in weights if ".layers." in name} == {"0", "1"}
