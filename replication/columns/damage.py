"""Steering as people use it, at every position and by a large share of the stream."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from replication.columns.chunk import Chunk, Columns
from replication.device.budget import slices
from replication.errors import ReplicationError
from replication.progress import track
from replication.run_folder.store import table_of
from replication.steer.all_positions import PlainPasses
from replication.steer.dosing import DamageEvaluator
from replication.steer.selection import BASELINE_DRAWS, random_directions

RANDOM_DIRECTIONS = 32
# Logits are made for this many tokens at a time, so that every pass over them stays in the cache.
VOCABULARY_TILE = 2048
# Whole distributions are held for as many contexts as fit in this many batches.
HELD_BATCHES = 16
NAMING_TOKENS = 3


def measure_damage(evaluator: DamageEvaluator, directions: Tensor, stage: str) -> Columns:
    """Each direction's columns at the study's dose and, if it has several, at each of them.

    `damage` is KL(clean, steered), `loss_rise` the rise in the loss on the text's next token, and
    `on_target` the rise in the summed probability of the promoted tokens. All are means over the
    steered positions. The standard error is over contexts. `broad_per_damage` leaves the token that
    gains most out of `on_target`, since a feature that pushes a single token repeats it.
    """
    study, promoted = evaluator.study, evaluator.promoted(directions)
    vectors = torch.cat([evaluator.vectors(directions, dose) for dose in study.all_doses])
    work = partial(_by_context, evaluator, vectors, promoted.repeat(len(study.all_doses), 1), stage)
    found = evaluator.budget.retrying(work).cpu()
    if not found.isfinite().all():
        raise ReplicationError(f"{evaluator.model.label} gives NaN or infinite logits when steered")

    columns: Columns = {"dose": np.full(len(directions), study.dose)}
    for dose, at_dose in zip(study.all_doses, found.split(len(promoted), 1), strict=True):
        kl, loss, gains = at_dose[0], at_dose[1], at_dose[2:].mean(2)
        damage, gain = kl.mean(1).clamp(min=0), gains.sum(0)
        described = {
            "damage": damage,
            "damage_se": kl.std(1) / kl.shape[1] ** 0.5,
            "loss_rise": loss.mean(1),
            "on_target": gain,
            "on_target_per_damage": torch.where(damage > 0, gain / damage, 0),
            "broad_per_damage": torch.where(damage > 0, (gain - gains.amax(0)) / damage, 0),
        }
        for name, values in described.items():
            if dose == study.dose:
                columns[name] = values.numpy()
            if len(study.all_doses) > 1:
                columns[f"{name}_at_{dose:g}"] = values.numpy()
    return columns | {
        "promoted": promoted.cpu().numpy(),
        "promoted_texts": evaluator.texts(promoted),
    }


def measure_baseline(evaluator: DamageEvaluator) -> pd.DataFrame:
    """The same columns for seeded random directions."""
    like = torch.empty(0, evaluator.model.d_model, device=evaluator.model.device)
    numbers = np.arange(RANDOM_DIRECTIONS)
    directions = random_directions(numbers, evaluator.study.seed, BASELINE_DRAWS, like)
    return table_of(measure_damage(evaluator, directions, "Steering random directions"))


def _by_context(
    evaluator: DamageEvaluator, vectors: Tensor, promoted: Tensor, stage: str
) -> Tensor:
    """KL, the rise in loss and each promoted token's gain: each by vectors, by contexts."""
    budget, (count, length) = evaluator.budget, evaluator.contexts.shape
    found = vectors.new_empty(2 + promoted.shape[1], len(vectors), count, dtype=torch.float64)
    held = HELD_BATCHES * budget.rows(1)
    for part in slices(count, min(held // evaluator.model.d_vocab, budget.tokens) // length):
        backend = evaluator.backend(evaluator.model, evaluator.site, evaluator.contexts[part])
        comparison, tokens = _Comparison(backend), backend.contexts.numel()
        at_a_time = min(budget.tokens, held // backend.state_width) // tokens
        for rows in track(slices(len(vectors), at_a_time), stage):
            found[:, rows, part] = comparison.changes(vectors[rows], promoted[rows])
        del comparison  # Before the next part's distributions are made.
    return found


class _Comparison:
    """The clean predictions on some contexts, with which steered ones are compared."""

    def __init__(self, backend: PlainPasses) -> None:
        self._backend, model = backend, backend.model
        self._clean = backend.states(torch.zeros(1, model.d_model, device=model.device))
        tiles = list(self._tiles(self._clean))
        total = torch.stack([tile.logsumexp(-1) for tile in tiles]).logsumexp(0)
        self._probabilities = [tile.sub_(total[..., None]).exp_().mT for tile in tiles]
        self._masses = torch.stack([p.sum(1, dtype=torch.float64) for p in self._probabilities])
        self._entropy, self._clean_total = self._cross_entropy(self._clean)

    def changes(self, vectors: Tensor, promoted: Tensor) -> Tensor:
        """KL, the rise in loss and each promoted token's gain: each by vectors, by contexts."""
        contexts, states = self._backend.contexts, self._backend.states(vectors)
        cross_entropy, total = self._cross_entropy(states)
        # A context's last position has no next token. Any stands in, and is then left out.
        following = contexts.roll(-1, dims=1)[:, 1:].flatten()
        tokens = torch.cat([following, promoted.flatten()])
        before = self._backend.logits(self._clean, tokens) - self._clean_total[..., None]
        after = self._backend.logits(states, tokens) - total[..., None]

        loss = (before - after).diagonal(dim1=0, dim2=2)
        gains = (after.exp() - before.exp())[..., len(following) :].unflatten(2, promoted.shape)
        gains = gains.diagonal(dim1=1, dim2=2).permute(1, 2, 0)
        kl = (cross_entropy - self._entropy).T
        kl, loss, gains = (part.unflatten(-1, (len(contexts), -1)) for part in (kl, loss, gains))
        return torch.stack([kl.mean(-1), loss[..., :-1].mean(-1), *gains.mean(-1)])

    def _tiles(self, states: Tensor) -> Iterator[Tensor]:
        for tokens in slices(self._backend.model.d_vocab, VOCABULARY_TILE):
            yield self._backend.logits(states, tokens)

    def _cross_entropy(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """ln Z - sum p z, for logits z with Z = sum exp z and the clean p; and ln Z.

        Logits lie far from 0, so each tile is summed less its maximum, and put together in float64.
        """
        maxima, weighted, sums = [], [], []
        for tile, probabilities in zip(self._tiles(states), self._probabilities, strict=True):
            maxima.append(tile.amax(-1))
            tile -= maxima[-1][..., None]
            weighted.append((tile @ probabilities)[..., 0])
            sums.append(tile.exp_().sum(-1))
        peak, below, summed = (torch.stack(part).double() for part in (maxima, weighted, sums))
        total = (peak + summed.log()).logsumexp(0)
        return total - (below + peak * self._masses).sum(0) / self._masses.sum(0), total


def measure_feature_damage(chunk: Chunk) -> Columns:
    """Besides the table's columns: what `rank` needs to name side effects and to generate text."""
    evaluator = chunk.evaluator
    columns = measure_damage(evaluator, chunk.added.directions, chunk.stage)
    vectors = evaluator.vectors(chunk.added.directions, chunk.study.dose)
    columns["steering_vector"] = vectors.cpu().numpy()
    if downstream := chunk.clean.inputs.downstream:
        moved, places = np.unique(chunk.columns["side_effects"], return_inverse=True)
        rows = downstream.W_dec[torch.from_numpy(moved).to(downstream.W_dec.device)]
        names = evaluator.texts(evaluator.promoted(rows, NAMING_TOKENS))
        columns["side_effect_texts"] = names[places.reshape(len(chunk.features), -1)]
    return columns
