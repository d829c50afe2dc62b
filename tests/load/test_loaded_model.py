"""A loaded model is measured as the function that it computes, or refused with the cause."""

from functools import partial

import pandas as pd
import pytest
import torch
from accelerate import cpu_offload
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from sae_lens.analysis.sae_transformer_bridge import SAETransformerBridge
from torch import nn
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaForCausalLM

import replication
from replication import ReplicationError
from replication.load.model_files import ModelSource
from replication.load.sae import load_dictionary
from replication.load.user_model import LoadedModel
from replication.train.worlds import word_tokenizer
from tests.builders import VOCABULARY, altered_sae, save_study
from tests.oracle import Oracle, PlainOracle, assert_damage_matches, assert_rows_match
from tests.tables import assert_same_table

CPU, WORDS, ROLES = torch.device("cpu"), word_tokenizer(VOCABULARY), ("steered", "downstream")
HOOKS = ["blocks.1.hook_resid_pre", "blocks.3.hook_resid_pre"]
VECTOR = 0.5 * torch.arange(32.0).sin()
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_study(tmp_path_factory.mktemp("llama"), "llama", features=3)


def model_of(study):
    return PlainOracle.load(study.parent / "model")


def saes_of(study):
    return [load_dictionary(str(study.parent / role), role, CPU).sae for role in ROLES]


def digest_of(model):
    loaded = LoadedModel("given", model, WORDS).load(CPU)
    return loaded.digest(through=loaded.end)


class LowRank(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.base_layer, self.scaling, self.dropout = layer, 0.1, nn.Dropout(0.5).eval()
        self.down = nn.Parameter(torch.arange(2.0 * layer.in_features).cos().view(-1, 2))
        self.up = nn.Parameter(torch.arange(2.0 * layer.out_features).sin().view(2, -1))

    def forward(self, stream):
        return self.base_layer(stream) + self.scaling * self.dropout(stream) @ self.down @ self.up


class Wrapper(nn.Module):
    """As PEFT's, which may put a prompt before the tokens."""

    def __init__(self, model, prompt=0):
        super().__init__()
        self.base_model, self.prompt = model, prompt

    def forward(self, tokens, **keys):
        return self.base_model(nn.functional.pad(tokens, (self.prompt, 0), value=7), **keys)


def bias(model):
    model.model.layers[1].mlp.down_proj.bias = nn.Parameter(VECTOR.clone())


def adapter(model):
    for block in model.model.layers:
        block.mlp.up_proj = LowRank(block.mlp.up_proj)


def own_forward(model):
    mlp = model.model.layers[2].mlp
    mlp.forward = lambda stream, forward=mlp.forward: 0.5 * forward(stream)


def activation(model):
    model.model.layers[1].mlp.act_fn = nn.ReLU()


def attribute(model):
    model.model.layers[1].self_attn.scaling *= 2


def output_hook(model):
    model.model.layers[0].register_forward_hook(lambda _, __, stream: stream + VECTOR)


def input_hook(model):
    model.model.layers[1].register_forward_pre_hook(lambda _, args: (args[0] + VECTOR, *args[1:]))


def subclass(model):
    class Sharper(LlamaForCausalLM):
        def forward(self, input_ids, **keys):
            output = super().forward(input_ids, **keys)
            output.logits = 2 * output.logits
            return output

    model.__class__ = Sharper


@pytest.mark.parametrize(
    "change",
    [
        bias,
        adapter,
        input_hook,
        pytest.param(own_forward, marks=slow),
        pytest.param(activation, marks=slow),
        pytest.param(output_hook, marks=slow),
        pytest.param(subclass, marks=slow),
    ],
)
def test_a_changed_model_gives_the_numbers_of_its_own_forward_pass(change, llama, measure, capsys):
    model = model_of(llama)
    change(model)
    table = measure(llama, model=model, tokenizer=WORDS, measure=["labels", "damage"])
    assert "plain forward passes" not in capsys.readouterr().err
    oracle = PlainOracle(model.requires_grad_(False), HOOKS)
    oracle.steered, oracle.downstream = saes_of(llama)
    assert_rows_match(oracle, table, table.attrs["folder"])
    assert_damage_matches(oracle, table, table.attrs["folder"])


def test_every_change_has_its_own_digest_and_keeps_it(llama):
    def digest_after(change):
        change(model := model_of(llama))
        return digest_of(model)

    changes = [bias, adapter, own_forward, activation, attribute, output_hook, input_hook, subclass]
    digests = list(map(digest_after, changes))
    assert len({*digests, digest_of(model_of(llama))}) == len(changes) + 1
    assert digest_after(output_hook) == digests[changes.index(output_hook)]


def test_hooks_that_the_trial_tokens_do_not_set_off_are_told_apart(llama):
    def on_token(token, _, args, embedded):
        return embedded + (args[0] == token)[..., None] * VECTOR

    digests = {digest_of(model_of(llama))}
    for token in (1, 2):
        model = model_of(llama)
        model.model.embed_tokens.register_forward_hook(partial(on_token, token))
        digests.add(digest_of(model))
    assert len(digests) == 3


def test_a_change_to_no_weight_reuses_no_folder_and_no_clean_pass(llama, measure, empty_cache):
    model = model_of(llama)
    base = measure(llama, model=model, tokenizer=WORDS)
    attribute(model)
    changed = measure(llama, model=model, tokenizer=WORDS)
    assert len(list(empty_cache.iterdir())) == 2
    assert changed.attrs["manifest"].identity != base.attrs["manifest"].identity
    with pytest.raises(ReplicationError, match="not the same model"):
        replication.run(llama, model=model, tokenizer=WORDS, out=base.attrs["folder"])


def compile_blocks(model):
    model.model.layers[1] = torch.compile(model.model.layers[1])
    model.model.layers[2].compile()
    return model


def compile_forward(model):
    model.forward = torch.compile(model.forward)
    return model


def placed_by_accelerate(model):
    add_hook_to_module(model.model.layers[1], AlignDevicesHook("cpu"))
    return model


def after_reading_hidden_states(model):
    model(torch.ones(1, 2).long(), output_hidden_states=True)
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        torch.compile,
        compile_blocks,
        compile_forward,
        Wrapper,
        placed_by_accelerate,
        after_reading_hidden_states,
        nn.Module.train,
    ],
)
def test_a_wrapper_that_changes_nothing_gives_the_model_of_the_files(wrap, llama):
    files = ModelSource(str(llama.parent / "model")).load(CPU)
    model = AutoModelForCausalLM.from_pretrained(llama.parent / "model")
    assert digest_of(wrap(model)) == files.digest(through=files.end)


def test_a_model_cast_to_bfloat16_is_the_model_of_its_files(llama, tmp_path):
    model = model_of(llama).bfloat16()
    model.save_pretrained(tmp_path)
    files = ModelSource(str(tmp_path)).load(CPU, blocks=2)
    loaded = LoadedModel("given", model, WORDS).load(CPU, blocks=2)
    assert loaded.digest(through=loaded.end) == files.digest(through=files.end)


def test_an_adapted_model_in_training_is_copied_in_float32_and_left_as_it_was(llama):
    model = model_of(llama)
    adapter(model)
    given = Wrapper(model).bfloat16().train().requires_grad_()
    loaded = LoadedModel("given", given, WORDS).load(CPU)
    assert all(part.training and not part._forward_hooks for part in given.modules())
    assert {(w.dtype, w.requires_grad) for w in given.parameters()} == {(torch.bfloat16, True)}
    model.float().eval().requires_grad_(False)
    torch.testing.assert_close(loaded.all_logits(loaded.sample), model(loaded.sample).logits)
    layer = model.model.layers[1].mlp.up_proj
    merged = layer.base_layer.weight.T + layer.scaling * layer.down @ layer.up
    torch.testing.assert_close(loaded.mlp_inputs(1, 2), [merged])


def noisy(model):
    model.model.norm.register_forward_hook(lambda _, __, out: out + torch.randn_like(out))
    return model


def closure_over_dropout(model):
    adapter(model)
    own_forward(model)
    return model.train()


def closure_over_the_model(model):
    model.forward = lambda *args, forward=model.forward, **keys: forward(*args, **keys)
    return model


def quantised(model):
    model.config.quantization_config = BitsAndBytesConfig(load_in_8bit=True)
    return model


def with_int8_weight(model):
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.to(torch.int8), requires_grad=False)
    return model


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (partial(Wrapper, prompt=2), "gives other logits .* adds a prompt"),
        (noisy, "gives other logits .* random"),
        (closure_over_dropout, r"gives other logits .* call eval\(\)"),
        (closure_over_the_model, "do not run once each .* through `self`"),
        (quantised, "is quantised.*dequantize"),
        (with_int8_weight, "is quantised"),
        (partial(cpu_offload, execution_device=CPU), "offloaded.*without device_map"),
        (lambda model: model.model, "LlamaModel is not .* causal.*AutoModelForCausalLM"),
    ],
)
def test_what_cannot_be_copied_is_refused_by_name(spoil, cause, llama):
    with pytest.raises(ReplicationError, match=cause):
        LoadedModel("given", spoil(model_of(llama)), WORDS).load(CPU)


def bridge_of(study, kind=TransformerBridge, processed=False):
    bridge = kind.boot_transformers(str(study.parent / "model"), device="cpu")
    if processed:
        bridge.enable_compatibility_mode(disable_warnings=True)
    return bridge


@pytest.mark.parametrize(
    ("model", "hook", "kind", "processed"),
    [
        ("gpt2", "pre", SAETransformerBridge, True),
        pytest.param("gpt2", "mid", TransformerBridge, False, marks=pytest.mark.sweep),
        pytest.param("gpt_neox", "post", TransformerBridge, True, marks=pytest.mark.sweep),
        pytest.param("llama", "mid", TransformerBridge, True, marks=pytest.mark.sweep),
        pytest.param("gemma2", "post", SAETransformerBridge, True, marks=pytest.mark.sweep),
        pytest.param("qwen3", "pre", TransformerBridge, False, marks=pytest.mark.sweep),
    ],
)
def test_a_bridge_gives_the_table_of_its_files(model, hook, kind, processed, measure, tmp_path):
    study = save_study(tmp_path, model, hooks=(f"1.hook_resid_{hook}", "3.hook_resid_pre"))
    options = {"measure": ["labels", "logit", "damage"], "features": 3}
    bridge, expected = bridge_of(study, kind, processed), measure(study, **options)
    found = measure(study, model=bridge, **options)
    assert found.attrs["manifest"].findings.backend.name == "replay"
    # Folding the norms' gains into the MLPs changes the weights that this column reads.
    skipped = ["direct_path_scatter"] if processed else []
    assert_same_table(found.drop(columns=skipped), expected.drop(columns=skipped))
    texts = replication.generate(found.attrs["folder"], found["feature"][:1], model=bridge)
    pd.testing.assert_frame_equal(
        texts, replication.generate(expected.attrs["folder"], found["feature"][:1])
    )


@pytest.mark.parametrize("change", ["hook", pytest.param("SAE", marks=slow)])
def test_a_bridge_is_measured_with_its_hooks_and_spliced_saes(change, llama, measure):
    oracle = Oracle(llama.parent / "model", *saes_of(llama))
    oracle.bridge = bridge_of(llama, SAETransformerBridge, processed=True)
    if change == "hook":
        for name in ("blocks.1.hook_resid_pre", "blocks.2.hook_mlp_out"):
            oracle.bridge.add_perma_hook(name, lambda stream, hook: stream + VECTOR)
    else:
        spliced = saes_of(llama)[0]
        spliced.cfg.metadata.hook_name = "blocks.0.hook_resid_post"
        oracle.bridge.add_sae(spliced)
    table = measure(llama, model=oracle.bridge, measure="labels")
    assert_rows_match(oracle, table, table.attrs["folder"])


def test_a_centred_bridge_settles_centring_for_saes_that_do_not_say(tiny_study, measure, tmp_path):
    def saying(name, loaded_with):
        said, folder = {"model_from_pretrained_kwargs": loaded_with}, tiny_study.parent
        return {role: altered_sae(folder / role, tmp_path / name / role, said) for role in ROLES}

    silent, raw = saying("silent", None), saying("raw", {"center_writing_weights": False})
    bridge = bridge_of(tiny_study, processed=True)
    tables = measure(tiny_study, model=bridge, **silent), measure(tiny_study)
    # This predictor reads the blocks' matrices, into which the bridge has folded the norms.
    assert_same_table(*(table.drop(columns="direct_path_scatter") for table in tables))
    with pytest.raises(ReplicationError, match=r"not centred .* the model's centred weights"):
        measure(tiny_study, model=bridge, **raw)
    with pytest.raises(ReplicationError, match="does not say whether it reads a centred stream"):
        measure(tiny_study, model=bridge_of(tiny_study), **silent)
