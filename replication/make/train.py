"""Train a pair of SAEs on two sites of a model, with sae_lens."""

import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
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
from torch import Tensor

from replication.documents import Count, Document, Index, Positive, Text
from replication.errors import ReplicationError
from replication.measure.device import Batch, choose_device, float32_kernels
from replication.measure.inputs.contexts import cut_contexts
from replication.measure.inputs.model import Model, centre, load_config, load_model, load_tokenizer
from replication.measure.inputs.sae import Dictionary
from replication.measure.inputs.sae_files import quiet_sae_lens
from replication.measure.inputs.sites import Site, check_sites
from replication.progress import track
from replication.study.corpus import Corpus

HELD_OUT_SHARE = 0.03
FEWEST_CONTEXTS = 64
# Each step changes the L1 coefficient by at most this share, towards the L0 asked for.
L1_STEP = 0.01
ROLES = ("steered", "downstream")


class Recipe(Document):
    model: Text
    steered_hook: Text
    downstream_hook: Text
    corpus: Corpus
    architecture: Literal["relu", "topk"]
    width: Count
    l0: Count
    tokens: Count
    """At most this many tokens of the corpus are used."""
    context_tokens: Annotated[int, Field(ge=2)] = 48
    steps: Annotated[int, Field(ge=10)]
    batch: Count = 1024
    learning_rate: Positive
    seed: Index

    @model_validator(mode="after")
    def _is_sparse(self) -> Self:
        if self.l0 >= self.width:
            raise ValueError("l0 must be below width")
        return self


@dataclass(frozen=True)
class Trained:
    folder: Path
    l0: float
    variance_explained: float


def train_pair(recipe: Recipe, out: Path, device_name: str | None = None) -> list[Trained]:
    """Write `steered` and `downstream` under `out`, in float16, with their held-out health."""
    if out.exists() and (not out.is_dir() or any((out / role).exists() for role in ROLES)):
        raise ReplicationError(f"{out} already holds an SAE or is a file; choose another --out")
    hooks = (recipe.steered_hook, recipe.downstream_hook)
    sites = [Site.of(hook, role) for hook, role in zip(hooks, ROLES, strict=True)]
    check_sites(sites[0], sites[1], load_config(recipe.model), recipe.context_tokens)
    contexts = _contexts(recipe)
    device = choose_device(device_name)
    model = load_model(recipe.model, device)
    out.mkdir(parents=True, exist_ok=True)
    held_out = math.ceil(HELD_OUT_SHARE * len(contexts)) * (recipe.context_tokens - 1)

    trained = []
    with float32_kernels(device), quiet_sae_lens():
        streams = collect_streams(model, contexts, sites)
        for role, hook, stream in zip(ROLES, hooks, streams, strict=True):
            metadata = SAEMetadata(
                model_name=recipe.model,
                hook_name=hook,
                prepend_bos=True,
                context_size=recipe.context_tokens,
                model_from_pretrained_kwargs={"center_writing_weights": model.can_centre},
                recipe=recipe.model_dump(exclude={"corpus"}),
            )
            sae = fit(recipe, stream[held_out:], metadata, device, f"Training the {role} SAE")
            health = Dictionary(sae, role).survey(stream[:held_out], Batch(1024)).health
            sae.cfg.metadata.held_out = health.model_dump(include={"l0", "variance_explained"})
            with TemporaryDirectory(dir=out) as drafts:
                sae.to(torch.float16).save_model(Path(drafts) / role)
                (Path(drafts) / role).rename(out / role)
            trained.append(Trained(out / role, health.l0, health.variance_explained))
    return trained


def _contexts(recipe: Recipe) -> Tensor:
    tokenizer = load_tokenizer(recipe.model)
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
    step = max(1, Batch.sized_for(model.device, model.d_model).tokens // length)
    for start in track(range(0, len(contexts), step), "Reading the corpus"):
        streams = model.streams(contexts[start : start + step], sites)
        for store, stream in zip(kept, streams, strict=True):
            store[start : start + step] = (centre(stream) if model.can_centre else stream)[:, 1:]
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
    torch.manual_seed(recipe.seed)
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
        output = trainer.step((stream[rows] - mean) * scale)
        trainer.n_training_steps += 1
        l0 = output.feature_acts.count_nonzero().item() / recipe.batch
        # The target comes down over the first third: features die when it is met too early.
        target = recipe.l0 * 4 ** max(0.0, 1 - 3 * step / recipe.steps)
        trainer.l1 *= 1 + L1_STEP * min(1.0, l0 / target - 1)

    with TemporaryDirectory() as folder:
        sae.save_inference_model(folder)
        final: SAE[Any] = SAE.load_from_disk(folder, device=str(device))
    final.fold_activation_norm_scaling_factor(scale)
    final.b_dec.data += mean.to(device)
    if recipe.architecture == "relu":
        final.fold_W_dec_norm()
    else:
        # TopK allows one factor for all rows, which were saved with equal norms.
        final.W_dec.data *= scale
        final.W_enc.data /= scale
        final.get_parameter("b_enc").data /= scale
    return final
