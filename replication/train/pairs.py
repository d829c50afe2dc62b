"""Train pairs of SAEs on two sites of a model, from one pass over a corpus."""

import json
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from rich.filesize import decimal
from sae_lens import SAE
from sae_lens.saes.sae import SAEMetadata
from safetensors import SafetensorError
from torch import Tensor

from replication.device.budget import Budget, slices
from replication.device.digest import tokens_digest
from replication.device.settings import float32_on
from replication.errors import ReplicationError, cause
from replication.load.contexts import cut_contexts
from replication.load.model import Model, centre
from replication.load.model_files import ModelSource
from replication.load.sae import Dictionary
from replication.load.sae_files import CONFIG, quiet_sae_lens
from replication.load.sites import Site
from replication.progress import say, track
from replication.steer.activations import encode_streams
from replication.study.schema import ROLES
from replication.train.fit import fit
from replication.train.recipe import Recipe

HELD_OUT_SHARE = 0.03
FEWEST_CONTEXTS = 64
# Raise it when a recipe comes to give other weights, so that no pair is finished by another method.
TRAINER = 2
# Training holds each weight with its gradient and Adam's two moments, and at the end a copy;
# and each activation of a batch before and after the nonlinearity, with their gradients.
COPIES_OF_WEIGHTS, COPIES_OF_ACTIVATIONS = 5, 4


@dataclass(frozen=True)
class Trained:
    """A saved SAE, and its health on the held-out tokens."""

    folder: Path
    l0: float
    variance_explained: float


def train_pairs(recipes: Mapping[Path, Recipe], device_name: str | None = None) -> list[Trained]:
    """Write `steered` and `downstream` into each folder, in float16, with their held-out health.

    The recipes share their model, sites and tokens. An SAE that is already there, from its
    recipe and these tokens, is not trained again.
    """
    with float32_on(device_name) as device, quiet_sae_lens():
        _train_missing(recipes, device)
    folders = [out / role for out in recipes for role in ROLES]
    return [Trained(folder, **_metadata(folder)["held_out"]) for folder in folders]


def _train_missing(recipes: Mapping[Path, Recipe], device: torch.device) -> None:
    wanted = {out / role: recipe for out, recipe in recipes.items() for role in ROLES}
    missing = {folder: recipe for folder, recipe in wanted.items() if not folder.exists()}
    for out in recipes:
        if not missing or any(path.is_file() for path in (out, out.parent)):
            raise ReplicationError(
                f"{out} already holds an SAE pair or is a file; choose another --out"
            )
    shared = next(iter(recipes.values()))
    hooks = dict(zip(ROLES, (shared.steered_hook, shared.downstream_hook), strict=True))
    sites = {role: Site.of(hook, role) for role, hook in hooks.items()}
    source = ModelSource(shared.model)
    source.check_fits(list(sites.values()), shared.context_tokens)
    d_model = source.config.hidden_size
    _check_room_for_saes(missing, d_model, device)
    contexts = _contexts(shared, source.tokenizer)
    roles = [role for role in ROLES if any(folder.name == role for folder in missing)]
    _check_memory(
        4 * len(roles) * contexts[:, 1:].numel() * d_model,
        torch.device("cpu"),
        "--tokens: holding the residual stream of that many",
    )
    tokens = tokens_digest(contexts)
    origins = {
        folder: {
            "recipe": recipe.model_dump(exclude={"corpus"}) | {"trainer": TRAINER},
            "training_tokens": tokens,
        }
        for folder, recipe in wanted.items()
    }
    for folder in sorted(set(wanted) - set(missing)):
        _check_origin(folder, origins[folder])
        say(f"{folder} is finished; going on from there.")
    held_out = math.ceil(HELD_OUT_SHARE * len(contexts)) * (shared.context_tokens - 1)

    model = source.load(device, sites["downstream"].block + 1)
    model.prepare(list(sites.values()), contexts)
    for folder in missing:
        folder.parent.mkdir(parents=True, exist_ok=True)
    streams = collect_streams(model, contexts, [sites[role] for role in roles])
    for folder, recipe in missing.items():
        role, stream = folder.name, streams[roles.index(folder.name)]
        metadata = SAEMetadata(
            model_name=recipe.model,
            hook_name=hooks[role],
            prepend_bos=True,
            context_size=recipe.context_tokens,
            model_from_pretrained_kwargs={"center_writing_weights": model.can_centre},
            **origins[folder],
        )
        stage = f"Training {folder}"
        sae = fit(recipe, stream[held_out:], model.can_centre, metadata, device, stage)
        health = encode_streams(Dictionary(sae, role), stream[:held_out], Budget())[1]
        sae.cfg.metadata.held_out = health.model_dump(include={"l0", "variance_explained"})
        _save(sae, folder)


def _check_room_for_saes(
    recipes: Mapping[Path, Recipe], d_model: int, device: torch.device
) -> None:
    needed = 0
    for recipe in recipes.values():
        weights = (2 * d_model + 1) * recipe.width
        floats = COPIES_OF_WEIGHTS * weights + COPIES_OF_ACTIVATIONS * recipe.batch * recipe.width
        _check_memory(4 * floats, device, f"--width: training {recipe.width:,} features")
        needed += 2 * weights
    out = next(iter(recipes)).parent
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if needed > (free := shutil.disk_usage(nearest).free):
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


def _save(sae: SAE[Any], folder: Path) -> None:
    with TemporaryDirectory(prefix=".unfinished-", dir=folder.parent) as drafts:
        draft = Path(drafts) / folder.name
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
    for rows in track(batches, "Reading the corpus"):
        for store, stream in zip(kept, model.streams(contexts[rows], sites), strict=True):
            store[rows] = (centre(stream) if model.can_centre else stream)[:, 1:]
    return [store.flatten(0, 1) for store in kept]
