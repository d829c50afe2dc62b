"""Each published layout, on a stand-in, against its encoder worked out here."""

import json
from collections import Counter
from copy import deepcopy
from pathlib import Path

import huggingface_hub.constants
import pytest
import torch
from sae_lens import SAE, StandardSAE, TrainingSAE
from sae_lens.loading import pretrained_sae_loaders
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory
from safetensors.torch import save_file

from replication import ReplicationError
from replication.load.sae_files import read_sae, recorded_revision
from replication.load.sites import Site
from tests.builders import fitted_sae, hub_snapshot

D_IN, D_SAE, K = 8, 24, 4
RAW = {"center_writing_weights": False}
_random = torch.Generator().manual_seed(0)
STREAM, ENCODER, DECODER, B_ENC, B_DEC = (
    torch.randn(shape, generator=_random)
    for shape in ((30, D_IN), (D_SAE, D_IN), (D_SAE, D_IN), (D_SAE,), (D_IN,))
)
PLAIN, SHIFTED = STREAM @ ENCODER.T + B_ENC, (STREAM - B_DEC) @ ENCODER.T + B_ENC
LINEAR = {"encoder.weight": ENCODER, "encoder.bias": B_ENC, "decoder.weight": DECODER.T}


def read(source):
    source = str(source) if isinstance(source, Path) else source
    return read_sae(source, "the SAE", torch.device("cpu"))


def top(values, k=K):
    return values.relu() * (values >= values.topk(k).values[:, -1:])


def assert_is_read(sae, activations, layer):
    torch.testing.assert_close(sae.encode(STREAM), activations)
    assert torch.equal(sae.W_dec, DECODER)
    assert sae.cfg.metadata.hook_name == f"blocks.{layer}.hook_resid_post"
    assert sae.cfg.metadata.model_from_pretrained_kwargs.items() >= RAW.items()
    assert sae.cfg.metadata.prepend_bos is None


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def save_sparsify(folder, **keys):
    folder.mkdir(parents=True)
    config = {"d_in": D_IN, "expansion_factor": 3, "num_latents": 0, "k": K}
    (folder / "cfg.json").write_text(json.dumps(config | keys))
    weights = {"encoder.weight": ENCODER, "encoder.bias": B_ENC, "W_dec": DECODER, "b_dec": B_DEC}
    save_file(weights, folder / "sae.safetensors")
    return folder


@pytest.mark.parametrize("name", ["layers.3", "h.3"])
def test_a_sparsify_folder_is_read_in_full_precision(name, tmp_path):
    folder = save_sparsify(tmp_path / name)
    assert_is_read(read(folder), top(SHIFTED), 3)
    (tmp_path / "config.json").write_text(json.dumps({"model": "lab/m", "revision": "step8"}))
    sae = read(folder)
    assert (sae.cfg.metadata.model_name, recorded_revision(sae)) == ("lab/m", "step8")


def test_a_hub_repository_outside_the_registry_is_read_in_either_layout(hub):
    snapshot = hub_snapshot(hub, "lab/saes")
    save_sparsify(snapshot / "layers.3")
    assert_is_read(read("lab/saes:layers.3"), top(SHIFTED), 3)
    (saved := fitted_sae(STREAM)).save_model(snapshot / "run" / "final")
    assert torch.equal(read("lab/saes:run/final").W_dec, saved.W_dec)


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("layers.3.mlp", {}, "'blocks.3.hook_mlp_out' is not on the residual stream"),
        ("h.3.mlp", {}, "'h.3.mlp' does not name the residual stream"),
        ("renamed", {}, "is named after its hook"),
        ("layers.3", {"transcode": True}, "transcoders"),
        ("layers.3", {"skip_connection": True}, "transcoders"),
    ],
)
def test_a_sparsify_folder_off_the_residual_stream_is_refused(name, keys, cause, tmp_path):
    with pytest.raises(ReplicationError, match=cause):
        Site.of(read(save_sparsify(tmp_path / name, **keys)).cfg.metadata.hook_name, "the SAE")


def test_a_folder_of_no_known_layout_is_told_what_is_read(tmp_path):
    (tmp_path / "ae.pt").touch()
    with pytest.raises(ReplicationError, match=r"SAELens \(cfg.json.*sparsify \(.*RELEASE:ID"):
        read(tmp_path)
    save_sparsify(tmp_path / "layers.3")
    with pytest.raises(ReplicationError, match=r"one of the folders in it, such as layers\.3"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("hook", "renamed", "loaded_with"),
    [
        ("layers.2", "blocks.2.hook_resid_post", RAW),
        ("model.layers.2", "blocks.2.hook_resid_post", RAW),
        ("transformer.h.2", "blocks.2.hook_resid_post", RAW),
        ("gpt_neox.layers.2", "blocks.2.hook_resid_post", RAW),
        ("model.language_model.layers.2", "blocks.2.hook_resid_post", RAW),
        ("blocks.2.hook_in", "blocks.2.hook_resid_pre", None),
        ("model.layers.2.mlp", "model.layers.2.mlp", None),
        ("vision_tower.encoder.layers.2", "vision_tower.encoder.layers.2", None),
    ],
)
def test_a_blocks_module_names_its_output(hook, renamed, loaded_with, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fitted_sae(STREAM, hook_name=hook).save_model(tmp_path / "sae")
    metadata = read("~/sae").cfg.metadata
    assert (metadata.hook_name, metadata.model_from_pretrained_kwargs) == (renamed, loaded_with)


def training_sae(architecture, **keys):
    shape = {"d_in": D_IN, "d_sae": D_SAE, "k": K, "matryoshka_widths": [8, D_SAE]}
    sae = TrainingSAE.from_dict({"architecture": architecture} | shape | keys)
    weights = {"W_enc": ENCODER.T, "W_dec": DECODER, "b_enc": B_ENC, "b_dec": B_DEC}
    sae.load_state_dict(weights | {"topk_threshold": torch.tensor(2.5)})
    return sae


@pytest.mark.parametrize("architecture", ["batchtopk", "matryoshka_batchtopk"])
def test_a_batchtopk_checkpoint_fires_above_its_threshold_in_any_batch(architecture, tmp_path):
    loaded = training_sae(architecture)
    loaded.save_model(tmp_path)
    scaled = SHIFTED * DECODER.norm(dim=1)
    for sae in (read(tmp_path), read(loaded)):
        alone = torch.cat([sae.encode(row) for row in STREAM.split(1)])
        torch.testing.assert_close(alone, scaled * (scaled > 2.5), atol=1e-4, rtol=0)
        torch.testing.assert_close(sae.W_dec, torch.nn.functional.normalize(DECODER))
    assert torch.equal(loaded.W_dec, DECODER)


def test_a_checkpoint_of_scaled_inputs_is_given_the_scale_that_lies_beside_it(tmp_path):
    training_sae("batchtopk", normalize_activations="expected_average_only_in").save_model(tmp_path)
    with pytest.raises(ReplicationError, match="scale is not stored"):
        read(tmp_path)
    (tmp_path / "activation_scaler.json").write_text('{"scaling_factor": 4.0}')
    sae, unscaled = read(tmp_path), read(training_sae("batchtopk"))
    torch.testing.assert_close(sae(STREAM / 4) * 4, unscaled(STREAM))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("architecture", ["standard", "topk", "jumprelu", "gated"])
def test_a_loaded_sae_is_copied_as_if_saved_and_left_as_it_was(architecture, dtype, tmp_path):
    theirs = fitted_sae(STREAM, architecture, hook_name="layers.2").to(dtype).requires_grad_()
    theirs.save_model(tmp_path)
    theirs.add_hook("hook_sae_acts_post", lambda activations, hook: activations * 0)
    config, weights = deepcopy(theirs.cfg.to_dict()), deepcopy(theirs.state_dict())
    random_state = torch.get_rng_state()

    ours, saved = read(theirs), read(tmp_path)
    assert ours.cfg == saved.cfg
    assert ours.encode(STREAM).any()
    assert torch.equal(ours.encode(STREAM), saved.encode(STREAM))
    for weight in ours.parameters():
        weight.zero_()
    torch.testing.assert_close(theirs.state_dict(), weights, atol=0, rtol=0)
    assert theirs.cfg.to_dict() == config
    assert theirs.training
    assert theirs.W_dec.requires_grad
    assert not theirs.encode(STREAM).any()
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_subclass_is_not_measured_as_its_parent():
    class Doubled(StandardSAE):
        def encode(self, x):
            return 2 * super().encode(x)

    with pytest.raises(ReplicationError, match="does not know the class Doubled"):
        read(Doubled(fitted_sae(STREAM).cfg))


def recording(model, **loaded_with):
    return fitted_sae(STREAM, model_name=model, model_from_pretrained_kwargs=loaded_with)


@pytest.mark.parametrize(
    ("model", "loaded_with", "revision"),
    [
        ("lab/m", RAW | {"revision": None, "checkpoint_value": None}, None),
        ("lab/m", {"revision": "v2"}, "v2"),
        ("lab/tiny-pythia", {"checkpoint_value": 0}, "step0"),
        ("pythia-70m", {"checkpoint_index": 11}, "step1000"),
        ("EleutherAI/pythia-70m", {"checkpoint_index": -1}, "step143000"),
        ("stanford-crfm/alias-gpt2-small-x21", {"checkpoint_value": 100}, "checkpoint-100"),
    ],
)
def test_a_recorded_checkpoint_is_a_revision(model, loaded_with, revision):
    assert recorded_revision(recording(model, **loaded_with)) == revision


def test_a_checkpoint_that_is_no_revision_is_refused():
    with pytest.raises(ReplicationError, match=r"checkpoint .* 'lab/m'"):
        recorded_revision(recording("lab/m", checkpoint_value=5))


def place_of(release, hub):
    """The first SAE of a release: its name, and its file or folder in a Hub cache."""
    entry = get_pretrained_saes_directory()[release]
    sae_id, path = next(iter(entry.saes_map.items()))
    place = hub_snapshot(hub, entry.repo_id) / path
    place.parent.mkdir(parents=True, exist_ok=True)
    return f"{release}:{sae_id}", place


def save_dictionary_learning(release, hub, dict_class, weights):
    source, folder = place_of(release, hub)
    folder.mkdir(exist_ok=True)
    shape = {"activation_dim": D_IN, "dict_size": D_SAE, "k": K, "layer": 3}
    trainer = shape | {"dict_class": dict_class, "lm_name": "EleutherAI/pythia-70m-deduped"}
    (folder / "config.json").write_text(json.dumps({"trainer": trainer, "buffer": {"ctx_len": 9}}))
    torch.save(weights, folder / "ae.pt")
    return source


@pytest.mark.parametrize(
    ("dict_class", "weights", "activations"),
    [
        ("AutoEncoder", {"bias": B_DEC}, SHIFTED.relu()),
        ("AutoEncoderTopK", {"b_dec": B_DEC}, top(SHIFTED)),
        ("BatchTopKSAE", {"b_dec": B_DEC, "threshold": torch.tensor(2.0)}, SHIFTED * (SHIFTED > 2)),
    ],
)
def test_saebench_is_read_from_its_pickles(dict_class, weights, activations, hub):
    release = "sae_bench_pythia70m_sweep_topk_ctx128_0730"
    sae = read(save_dictionary_learning(release, hub, dict_class, LINEAR | weights))
    assert_is_read(sae, activations, 3)
    assert sae.cfg.metadata.model_name == "pythia-70m-deduped"


def test_every_release_of_pickles_on_the_residual_stream_is_read(hub, monkeypatch):
    # Three of these loaders take the shape from the release's name; the stand-ins are smaller.
    for name in ("qwen_scope", "goodfire", "deepseek_r1"):
        getter = getattr(pretrained_sae_loaders, f"get_{name}_config_from_hf")

        def small(*arguments, getter=getter):
            shape = {"d_in": D_IN, "d_sae": D_SAE, "activation_fn_kwargs": {"k": K}}
            return getter(*arguments) | shape

        monkeypatch.setattr(pretrained_sae_loaders, getter.__name__, small)
    linear = LINEAR | {"decoder.bias": B_DEC}
    files = {
        "qwen_scope": {"W_enc": ENCODER, "W_dec": DECODER.T, "b_enc": B_ENC, "b_dec": B_DEC},
        "goodfire": {name.replace(".", "_linear."): weight for name, weight in linear.items()},
        "deepseek_r1": linear,
    }
    counts = Counter()
    for release, entry in get_pretrained_saes_directory().items():
        if (loader := entry.conversion_func) == "dictionary_learning_1":
            source = save_dictionary_learning(release, hub, "AutoEncoder", LINEAR | {"bias": B_DEC})
            assert_is_read(read(source), SHIFTED.relu(), 3)
        elif loader in files:
            source, file = place_of(release, hub)
            torch.save(files[loader], file)
            sae = read(source)
            layer = 0 if loader == "qwen_scope" else 50 if "70b" in release else 19
            assert_is_read(sae, top(PLAIN) if loader == "qwen_scope" else PLAIN.relu(), layer)
            assert sae.cfg.metadata.model_name == entry.model
        else:
            continue
        counts[loader] += 1
    assert counts == {
        "dictionary_learning_1": 16,
        "qwen_scope": 14,
        "goodfire": 2,
        "deepseek_r1": 1,
    }


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("asked_by", ["nobody", "environment", "library"])
def test_a_pickle_that_would_run_code_is_refused_and_does_not_run(asked_by, hub, monkeypatch):
    source, file = place_of("goodfire-llama-3.1-8b-instruct", hub)
    torch.save({"encoder_linear.weight": Touch(hub / "ran")}, file)
    if asked_by == "environment":
        monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    if asked_by == "library":
        monkeypatch.setattr(
            SAE, "from_pretrained", lambda *_, **__: torch.load(file, weights_only=False)
        )
    with pytest.raises(ReplicationError, match="pickle of more than weights"):
        read(source)
    assert not (hub / "ran").exists()
    torch.load(file, weights_only=False)
    assert (hub / "ran").exists()


def test_llama_scope_r1_distill_names_the_distilled_model(hub):
    source, folder = place_of("llama_scope_r1_distill", hub)
    folder.mkdir()
    config = {"d_model": D_IN, "expansion_factor": 3, "hook_point_in": "blocks.0.hook_resid_post"}
    (folder / "config.json").write_text(json.dumps(config))
    weights = LINEAR | {"decoder.bias": B_DEC, "log_jumprelu_threshold": torch.zeros(D_SAE)}
    weights = {name: weight.contiguous() for name, weight in weights.items()}
    save_file(weights, folder / "sae_weights.safetensors")
    assert read(source).cfg.metadata.model_name == "deepseek-ai/DeepSeek-R1-Distill-Llama-8B"
