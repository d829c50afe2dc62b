"""Train a pair of SAEs on two sites of a model, with sae_lens."""

import json
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from rich.filesize import decimal
from sae_lens import (
    SAE,
    StandardTrainingSAE,
    StandardTrainingSAEConfig,
    TopKTrainingSAE,
    TopKTrainingSAEConfig,
)
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from sae_lens.training.sae_trainer import SAETrainer
from safetensors import SafetensorError
from torch import Tensor

from replication.errors import ReplicationError, cause
from replication.files import expand_home
from replication.measure.activations import encode_streams
from replication.measure.device import Budget, slices
from replication.measure.digest import digest
from replication.measure.inputs.contexts import cut_contexts
from replication.measure.inputs.model import Model, centre
from replication.measure.inputs.model_files import ModelSource
from replication.measure.inputs.sae import Dictionary
from replication.measure.inputs.sae_files import CONFIG, quiet_sae_lens, read_sae
from replication.measure.inputs.sites import Site, check_sites
from replication.measure.kernels import Kernels
from replication.measure.state import own_state
from replication.progress import say, track
from replication.study.recipe import Recipe

HELD_OUT_SHARE = 0.03
FEWEST_CONTEXTS = 64
# Each step changes the L1 coefficient by at most this share, towards the L0 asked for.
L1_STEP = 0.01
ROLES = ("steered", "downstream")
# Training holds each weight with its gradient and Adam's two moments, and at the end a copy;
# and each activation of a batch before and after the nonlinearity, with their gradients.
COPIES_OF_WEIGHTS, COPIES_OF_ACTIVATIONS = 5, 4


@dataclass(frozen=True)
class Trained:
    """A saved SAE, and its health on the held-out tokens."""

    folder: Path
    l0: float
    variance_explained: float


def train_pair(recipe: Recipe, out: Path, device_name: str | None = None) -> list[Trained]:
    """Write `steered` and `downstream` under `out`, in float16, with their held-out health.

    If `out` holds one of the two, from this recipe and these tokens, only the other is trained.
    """
    with own_state(device_name) as device, quiet_sae_lens():
        return _train_pair(recipe, Path(expand_home(out)), device)


def _train_pair(recipe: Recipe, out: Path, device: torch.device) -> list[Trained]:
    missing = [role for role in ROLES if not (out / role).exists()]
    if not missing or (out.exists() and not out.is_dir()):
        raise ReplicationError(
            f"{out} already holds an SAE pair or is a file; choose another --out"
        )
    hooks = dict(zip(ROLES, (recipe.steered_hook, recipe.downstream_hook), strict=True))
    sites = {role: Site.of(hook, role) for role, hook in hooks.items()}
    source = ModelSource(recipe.model)
    check_sites(sites["steered"], sites["downstream"], source.block_count)
    source.check_context_length(recipe.context_tokens)
    d_model = source.config.hidden_size
    _check_room_for_saes(recipe, d_model, len(missing), out, device)
    contexts = _contexts(recipe, source.load_tokenizer())
    _check_memory(
        4 * len(missing) * contexts[:, 1:].numel() * d_model,
        torch.device("cpu"),
        "--tokens: holding the residual stream of that many",
    )
    origin = {
        "recipe": recipe.model_dump(exclude={"corpus"}),
        "training_tokens": digest("tokens", {"tokens": contexts}),
    }
    for role in set(ROLES) - set(missing):
        _check_origin(out / role, origin)
        say(f"{out / role} is finished; going on from there.")
    held_out = math.ceil(HELD_OUT_SHARE * len(contexts)) * (recipe.context_tokens - 1)

    model = source.load(device, sites["downstream"].block + 1)
    Kernels.of(device).fuse_gelus(model.module)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished-", dir=out) as drafts:
        streams = collect_streams(model, contexts, [sites[role] for role in missing])
        for role, stream in zip(missing, streams, strict=True):
            metadata = SAEMetadata(
                model_name=recipe.model,
                hook_name=hooks[role],
                prepend_bos=True,
                context_size=recipe.context_tokens,
                model_from_pretrained_kwargs={"center_writing_weights": model.can_centre},
                **origin,
            )
            sae = fit(recipe, stream[held_out:], metadata, device, f"Training the {role} SAE")
            health = encode_streams(Dictionary(sae, role), stream[:held_out], Budget())[1]
            sae.cfg.metadata.held_out = health.model_dump(include={"l0", "variance_explained"})
            _save(sae, Path(drafts) / role, out / role)
    return [Trained(out / role, **_metadata(out / role)["held_out"]) for role in ROLES]


def _check_room_for_saes(
    recipe: Recipe, d_model: int, count: int, out: Path, device: torch.device
) -> None:
    weights = (2 * d_model + 1) * recipe.width
    floats = COPIES_OF_WEIGHTS * weights + COPIES_OF_ACTIVATIONS * recipe.batch * recipe.width
    _check_memory(4 * floats, device, f"--width: training {recipe.width:,} features")
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if (needed := 2 * count * weights) > (free := shutil.disk_usage(nearest).free):
        raise ReplicationError(
            f"{out}: the disk is too full: the SAEs take {decimal(needed)} and {decimal(free)} "
            "is free; free some space or choose another --out"
        )


def _check_memory(needed: int, device: torch.device, work: str) -> None:
    if device.type == "cuda":
        holder, total = "the GPU", torch.cuda.get_device_properties(device).total_memory
    else:
        holder, total = "this machine", psutil.virtual_memory().total
    if needed > total:
        raise ReplicationError(
            f"{work} takes at least {decimal(needed)} of memory, and {holder} has {decimal(total)}"
        )


def _metadata(folder: Path) -> dict[str, Any]:
    """What a saved SAE says of itself; nothing if the folder holds none."""
    try:
        return dict(json.loads((folder / CONFIG).read_bytes())["metadata"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _check_origin(folder: Path, origin: dict[str, Any]) -> None:
    saved = _metadata(folder)
    recipe = saved.get("recipe") or {}
    if changed := [key for key, value in origin["recipe"].items() if recipe.get(key) != value]:
        difference = f"with another {changed[0]}" if recipe else "by other means"
    elif saved.get("training_tokens") != origin["training_tokens"]:
        difference = "on other tokens"
    else:
        return
    raise ReplicationError(
        f"{folder} already holds an SAE that was trained {difference}; choose another --out"
    )


def _seed(seed: int, device: torch.device) -> None:
    # torch.manual_seed would also seed the GPUs that are not in use, for good.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _check_finite(tensors: Iterable[Tensor], stage: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise ReplicationError(
            f"{stage} diverged to NaN or infinite values, and it is not saved; "
            "lower --learning-rate"
        )


def _save(sae: SAE[Any], draft: Path, folder: Path) -> None:
    try:
        sae.to(torch.float16).save_model(draft)
    except (OSError, SafetensorError) as error:
        raise ReplicationError(f"cannot save {folder}: {cause(error)}") from error
    draft.rename(folder)


def _contexts(recipe: Recipe, tokenizer: Any) -> Tensor:
    available = cut_contexts(recipe.corpus, tokenizer, "packed", recipe.context_tokens, bos=True)
    contexts = list(islice(available, recipe.tokens // (recipe.context_tokens - 1)))
    if len(contexts) < FEWEST_CONTEXTS:
        raise ReplicationError(
            f"corpus {recipe.corpus.name} is too short, or --tokens too low: "
            f"{len(contexts)} contexts, and training needs {FEWEST_CONTEXTS}"
        )
    return torch.tensor(contexts)


def collect_streams(model: Model, contexts: Tensor, sites: list[Site]) -> list[Tensor]:
    """Each site's stream at every token after BOS, whose own norm would swamp the rest."""
    length = contexts.shape[1]
    kept = [torch.empty(len(contexts), length - 1, model.d_model) for _ in sites]
    batches = slices(len(contexts), Budget.of(model.device, model.d_model).tokens // length)
    for rows in track(list(batches), "Reading the corpus"):
        for store, stream in zip(kept, model.streams(contexts[rows], sites), strict=True):
            store[rows] = (centre(stream) if model.can_centre else stream)[:, 1:]
    return [store.flatten(0, 1) for store in kept]


class _TargetedTrainer(SAETrainer[Any, Any]):
    """A trainer whose L1 coefficient is set from outside, step by step."""

    l1 = 0.3

    def get_coefficients(self) -> dict[str, float]:
        return {"l1": self.l1}


def fit(
    recipe: Recipe, stream: Tensor, metadata: SAEMetadata, device: torch.device, stage: str
) -> SAE[Any]:
    """An SAE of the raw stream, with unit decoder rows."""
    _seed(recipe.seed, device)
    mean = stream.mean(0)
    scale = 1 / stream.var(0).mean().sqrt().item()
    shape: dict[str, Any] = {"d_in": len(mean), "d_sae": recipe.width, "metadata": metadata}
    sae: Any = (
        TopKTrainingSAE(TopKTrainingSAEConfig(k=recipe.l0, device=str(device), **shape))
        if recipe.architecture == "topk"
        else StandardTrainingSAE(StandardTrainingSAEConfig(device=str(device), **shape))
    )
    config = SAETrainerConfig(
        total_training_samples=recipe.steps * recipe.batch,
        train_batch_size_samples=recipe.batch,
        lr=recipe.learning_rate,
        lr_end=recipe.learning_rate / 10,
        lr_warm_up_steps=recipe.steps // 50,
        lr_decay_steps=recipe.steps // 3,
        device=str(device),
    )
    trainer = _TargetedTrainer(config, sae, data_provider=iter(()))
    for step in track(range(recipe.steps), stage):
        rows = torch.randint(len(stream), (recipe.batch,))
        with torch.enable_grad():
            output = trainer.step((stream[rows] - mean) * scale)
        _check_finite([output.loss], stage)
        trainer.n_training_steps += 1
        l0 = output.feature_acts.count_nonzero().item() / recipe.batch
        # The target comes down over the first third: features die when it is met too early.
        target = recipe.l0 * 4 ** max(0.0, 1 - 3 * step / recipe.steps)
        trainer.l1 *= 1 + L1_STEP * min(1.0, l0 / target - 1)

    _check_finite(sae.parameters(), stage)
    final = read_sae(sae, stage, device)
    final.fold_activation_norm_scaling_factor(scale)
    final.b_dec.data += mean.to(device)
    if recipe.architecture == "relu":
        final.fold_W_dec_norm()
    else:
        # TopK allows one factor for all rows, which were saved with equal norms.
        final.W_dec.data *= scale
        final.W_enc.data /= scale
        final.get_parameter("b_enc").data /= scale
    _check_finite((weight.half() for weight in final.parameters()), stage)  # As it is saved.
    return final
