"""Fit one SAE to a residual stream, with sae_lens's trainer."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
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

from replication.device.settings import seed_torch
from replication.errors import ReplicationError
from replication.load.sae_files import read_sae
from replication.progress import track
from replication.train.recipe import Recipe
from replication.train.sparse import sparse_forward_pass

# Each step changes the L1 coefficient by at most this share, towards the L0 asked for.
L1_STEP = 0.01


class _TargetedTrainer(SAETrainer[Any, Any]):
    """A trainer whose L1 coefficient is set from outside, step by step."""

    l1 = 0.3

    def get_coefficients(self) -> dict[str, float]:
        return {"l1": self.l1}


def fit(
    recipe: Recipe,
    stream: Tensor,
    is_centred: bool,
    metadata: SAEMetadata,
    device: torch.device,
    stage: str,
) -> SAE[Any]:
    """An SAE of the unscaled stream, with unit decoder rows."""
    seed_torch(recipe.seed, device)
    mean = stream.mean(0)
    scale = 1 / stream.var(0).mean().sqrt().item()
    shape: dict[str, Any] = {"d_in": len(mean), "d_sae": recipe.width, "metadata": metadata}
    sae: Any = (
        TopKTrainingSAE(TopKTrainingSAEConfig(k=recipe.l0, device=str(device), **shape))
        if recipe.architecture == "topk"
        else StandardTrainingSAE(StandardTrainingSAEConfig(device=str(device), **shape))
    )
    sae.training_forward_pass = partial(sparse_forward_pass, sae)
    if is_centred:
        _centre_weights(sae)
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
    trainer.optimizer.param_groups[0]["fused"] = True  # One pass over the weights, and not ten.
    for step in track(range(recipe.steps), stage):
        rows = torch.randint(len(stream), (recipe.batch,))
        with torch.enable_grad():
            output = trainer.step((stream[rows] - mean) * scale)
        _check_finite([output.loss], stage)
        if is_centred:
            _centre_weights(sae)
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


def _centre_weights(sae: SAE[Any]) -> None:
    """Take the null direction out of every weight that reads or writes the stream.

    Centred data never vary along it, so the loss does not hold the weights at 0 there. Adam, which
    scales each entry on its own, moves them along it at every step.
    """
    for rows in (sae.W_enc.data.T, sae.W_dec.data, sae.b_dec.data):
        rows -= rows.mean(-1, keepdim=True)


def _check_finite(tensors: Iterable[Tensor], stage: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise ReplicationError(
            f"{stage} diverged to NaN or infinite values, and it is not saved; "
            "lower --learning-rate"
        )
