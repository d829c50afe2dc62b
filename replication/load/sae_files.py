"""An SAE as it was published or loaded, read through sae_lens into one form."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from pickle import UnpicklingError
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from huggingface_hub import snapshot_download
from sae_lens import SAE, TrainingSAE
from sae_lens.loading.pretrained_sae_loaders import (
    get_llama_scope_config_from_hf,
    sparsify_disk_loader,
)
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory
from sae_lens.registry import SAE_CLASS_REGISTRY, SAE_TRAINING_CLASS_REGISTRY

from replication.errors import ReplicationError, loading
from replication.files import expand_home
from replication.load.sites import BLOCK_MODULE

CONFIG, SAELENS_WEIGHTS, SPARSIFY_WEIGHTS = "cfg.json", "sae_weights.safetensors", "sae.safetensors"
# A SAELens checkpoint's scale of its inputs, and the settings of the run above a sparsify folder.
SCALER, SPARSIFY_RUN = "activation_scaler.json", "config.json"
LAYOUTS = (
    f"the layouts that are read are SAELens ({CONFIG} and {SAELENS_WEIGHTS}), "
    f"sparsify ({CONFIG} and {SPARSIFY_WEIGHTS}) and, as RELEASE:ID, the releases of sae_lens"
)
# Their scale is known only to the release's registry entry, or to the trainer.
UNFOLDED_NORMALIZATIONS = ("expected_average_only_in", "covariance_whitening")
# The files of these loaders were trained on a Hugging Face model, and say nothing of BOS.
HUGGING_FACE_LOADERS = ("dictionary_learning_1", "qwen_scope", "goodfire", "deepseek_r1")
# The training steps at which Pythia was saved. Its first version lacks those below 1,000.
PYTHIA_STEPS = [0, *(2**power for power in range(10)), *range(1000, 143_001, 1000)]
BRIDGE_HOOK = re.compile(r"blocks\.(\d+)\.hook_(in|out)")


@contextmanager
def quiet_sae_lens() -> Iterator[None]:
    """Drop the advice to centre the model, which is done here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
        yield


def read_sae(source: str | SAE[Any], what: str, device: torch.device) -> SAE[Any]:
    """An inference SAE in float32 that shares nothing with `source`. `what` names it in errors."""
    with loading(what), quiet_sae_lens(), _only_weights_unpickled(what), torch.no_grad():
        if not isinstance(source, str):
            sae = _copy(source, what, device)
        elif (folder := Path(expand_home(source))).is_dir():
            sae = _read_folder(folder.absolute(), what, device)
        else:
            sae = _read_release(source, what, device)
        if isinstance(sae, TrainingSAE):
            # Under BatchTopK a token's activations would depend on the rest of its batch.
            weights = sae.state_dict()
            sae.process_state_dict_for_saving_inference(weights)
            sae = _built(SAE, sae.cfg.get_inference_sae_cfg_dict(), weights, device)
    if (normalization := sae.cfg.normalize_activations) in UNFOLDED_NORMALIZATIONS:
        raise ReplicationError(
            f"{what}: normalize_activations is '{normalization}' and its scale is not stored; "
            "name the SAE as RELEASE:ID, or fold the scale into its weights"
        )
    architecture = sae.cfg.architecture()
    if sae.cfg.metadata.hook_name_out or "transcoder" in architecture or architecture == "temporal":
        raise ReplicationError(
            f"{what} is a transcoder or a temporal SAE: it does not rebuild one token's "
            "residual stream from that stream alone"
        )
    # A sum is finite only if every term is, and takes no copy of the weights.
    if not all(weight.sum().isfinite() for weight in sae.parameters()):
        raise ReplicationError(f"{what} has weights that are NaN or infinite")
    _rename_hook(sae.cfg.metadata)
    return sae.eval().requires_grad_(False)


def share_threshold(sae: Any, source: str, what: str) -> None:
    """Give all features of a Llama Scope release its one threshold. Other SAEs stay as they are.

    sae_lens 6.50 loaded them so, and later versions divide it by each decoder row's norm.
    """
    release, _, sae_id = source.partition(":")
    entry = get_pretrained_saes_directory().get(release)
    if entry and entry.conversion_func == "llama_scope":
        with loading(what):
            config = get_llama_scope_config_from_hf(entry.repo_id, entry.saes_map[sae_id], "cpu")
        # The loader holds the whole SAE in bfloat16.
        sae.threshold.fill_(torch.tensor(config["jump_relu_threshold"]).bfloat16().item())


def recorded_revision(sae: SAE[Any]) -> str | None:
    """The Hub revision of the model that the SAE says it was trained on."""
    loaded_with = sae.cfg.metadata.model_from_pretrained_kwargs or {}
    if revision := loaded_with.get("revision"):
        return str(revision)
    step, index = loaded_with.get("checkpoint_value"), loaded_with.get("checkpoint_index")
    if step is None and index is None:
        return None
    model = str(sae.cfg.metadata.model_name)
    with loading(f"the checkpoint that an SAE records for model '{model}'"):
        if "stanford" in model.lower() and step is not None:
            return f"checkpoint-{step}"
        if "pythia" not in model.lower():
            raise ValueError("only Pythia's checkpoints and Stanford CRFM's steps name a revision")
        if step is None:
            steps = PYTHIA_STEPS[PYTHIA_STEPS.index(1000) :] if "v0" in model else PYTHIA_STEPS
            step = steps[int(loaded_with["checkpoint_index"])]
    return f"step{step}"


@contextmanager
def _only_weights_unpickled(what: str) -> Iterator[None]:
    """Hold `torch.load` to tensors and plain values. Given outright, no variable overrides that."""
    load = torch.load

    def load_weights(file: Any, map_location: Any = None, *_: Any, **__: Any) -> Any:
        try:
            return load(file, map_location, weights_only=True)
        except UnpicklingError as error:
            raise ReplicationError(
                f"{what}: {file} is damaged, or is a pickle of more than weights, which could "
                "run code and is never loaded"
            ) from error

    with patch("torch.load", load_weights):
        yield


def _read_release(source: str, what: str, device: torch.device) -> SAE[Any]:
    release, _, sae_id = source.partition(":")
    if not sae_id:
        raise ReplicationError(f"{what} is neither a folder nor of the form RELEASE:ID")
    entry = get_pretrained_saes_directory().get(release)
    if entry is None and "/" in release:
        inside = PurePosixPath(sae_id)
        files = [inside / name for name in (CONFIG, SAELENS_WEIGHTS, SPARSIFY_WEIGHTS, SCALER)]
        patterns = [str(file) for file in (*files, inside.parent / SPARSIFY_RUN)]
        snapshot = Path(snapshot_download(release, allow_patterns=patterns))
        return _read_folder(snapshot / inside, what, device)

    sae: SAE[Any] = SAE.from_pretrained(release, sae_id, str(device), dtype="float32")
    if entry and entry.conversion_func == "llama_scope_r1_distill":
        sae.cfg.metadata.model_name = entry.model  # The loader names the base model.
    if entry and entry.conversion_func in HUGGING_FACE_LOADERS:
        sae.cfg.metadata.prepend_bos = None
        _reads_raw_stream(sae.cfg.metadata)
    return sae


def _read_folder(folder: Path, what: str, device: torch.device) -> SAE[Any]:
    if (folder / CONFIG).is_file() and (folder / SAELENS_WEIGHTS).is_file():
        return _read_saelens(folder, device)
    if (folder / CONFIG).is_file() and (folder / SPARSIFY_WEIGHTS).is_file():
        return _read_sparsify(folder, what, device)
    if inner := min(folder.glob(f"*/{CONFIG}"), default=None):
        raise ReplicationError(
            f"cannot load {what}: name one of the folders in it, such as {inner.parent.name}"
        )
    raise ReplicationError(f"cannot load {what}: it holds no SAE of a known layout; {LAYOUTS}")


def _read_saelens(folder: Path, device: torch.device) -> SAE[Any]:
    architecture = _read_json(folder / CONFIG).get("architecture")
    only_for_training = SAE_TRAINING_CLASS_REGISTRY.keys() - SAE_CLASS_REGISTRY.keys()
    kind: Any = TrainingSAE if architecture in only_for_training else SAE
    sae: SAE[Any] = kind.load_from_disk(folder, str(device), dtype="float32")
    scale = _read_json(folder / SCALER).get("scaling_factor")
    if scale and sae.cfg.normalize_activations == "expected_average_only_in":
        sae.fold_activation_norm_scaling_factor(scale)
    return sae


def _read_sparsify(folder: Path, what: str, device: torch.device) -> SAE[Any]:
    def load(path: Path) -> SAE[Any]:
        # Left to itself, the converter rounds the weights to bfloat16.
        return SAE.load_from_disk(path, str(device), "float32", sparsify_disk_loader)

    if "layers" in folder.name:
        sae = load(folder)
    elif block := BLOCK_MODULE.fullmatch(folder.name):
        # sae_lens takes the hook from the folder's name, and does not know GPT-2's h.N.
        with TemporaryDirectory() as scratch:
            renamed = Path(scratch, f"layers.{block[1]}")
            renamed.symlink_to(folder, target_is_directory=True)
            Path(scratch, SPARSIFY_RUN).symlink_to(folder.parent / SPARSIFY_RUN)
            sae = load(renamed)
    else:
        raise ReplicationError(
            f"{what}: a sparsify folder is named after its hook, and '{folder.name}' does not "
            "name the residual stream after a block, as layers.N and h.N do"
        )
    if revision := _read_json(folder.parent / SPARSIFY_RUN).get("revision"):
        sae.cfg.metadata.model_from_pretrained_kwargs = {"revision": revision}
    sae.cfg.metadata.prepend_bos = None
    _reads_raw_stream(sae.cfg.metadata)
    return sae


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _copy(sae: SAE[Any], what: str, device: torch.device) -> SAE[Any]:
    kind: Any = TrainingSAE if isinstance(sae, TrainingSAE) else SAE
    if type(sae) is not kind.get_sae_class_for_architecture(sae.cfg.architecture()):
        raise ReplicationError(
            f"{what}: sae_lens does not know the class {type(sae).__name__}, so it cannot be "
            "copied; register it under an architecture of its own"
        )
    weights = {
        name: weight.to(device, copy=True, memory_format=torch.contiguous_format)
        for name, weight in sae.state_dict().items()
    }
    return _built(kind, sae.cfg.to_dict(), weights, device)


def _built(
    kind: Any, config: dict[str, Any], weights: dict[str, Any], device: torch.device
) -> SAE[Any]:
    # On the meta device nothing is allocated, and no random number is drawn.
    sae: SAE[Any] = kind.from_dict(config | {"device": "meta", "dtype": "float32"})
    sae.load_state_dict(weights, assign=True)
    sae.to(device, torch.float32).process_after_loading()
    return sae


def _rename_hook(metadata: Any) -> None:
    """Give the other names of the residual stream as blocks.N.hook_resid_*."""
    if block := BLOCK_MODULE.fullmatch(str(metadata.hook_name)):
        metadata.hook_name = f"blocks.{block[1]}.hook_resid_post"
        _reads_raw_stream(metadata)
    elif hook := BRIDGE_HOOK.fullmatch(str(metadata.hook_name)):
        metadata.hook_name = f"blocks.{hook[1]}.hook_resid_{'pre' if hook[2] == 'in' else 'post'}"


def _reads_raw_stream(metadata: Any) -> None:
    """Only TransformerLens centres the residual stream."""
    loaded_with = metadata.model_from_pretrained_kwargs or {}
    metadata.model_from_pretrained_kwargs = {"center_writing_weights": False} | loaded_with
