"""`damage_predicted`: the damage of every feature of the dictionary, without steering each.

Its logarithm is a linear fit on the logarithms of three terms, each of which costs a few matrix
products for a feature. The fit is made on a few features, and on other text than damage reads.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from replication.columns.damage import measure_damage
from replication.device.budget import slices
from replication.errors import ReplicationError, cause
from replication.load.model import AFTER_FIRST_TOKEN
from replication.load.vectors import visible_units
from replication.progress import track
from replication.steer.clean_pass import CleanPass
from replication.steer.dosing import DamageEvaluator
from replication.steer.selection import PREDICTION_DRAWS, choose_directions
from replication.study.schema import DOSE

# A larger dictionary pays for more of each: one for so many features, the fewest and the most.
GRADIENTS, FITTED_FEATURES = (8, 64, 2048), (32, 24, 256)
GRADIENT_TOKENS = 12
# The fit reads this many contexts, besides those of damage.
FITTED_CONTEXTS = 4
# A backward pass holds about this many times the memory of a forward one.
BACKWARD_MEMORY = 4
# Chosen on a sample of features and text other than those that the findings report.
NEURON_POWER = 6
TINY = 1e-30


def predict_damage(own: DamageEvaluator, clean: CleanPass) -> pd.DataFrame:
    """A row for each feature of the steered dictionary."""
    inputs, ids = clean.inputs, np.arange(clean.inputs.steered.d_sae)
    study, others = own.study, own.shuffled[own.study.damage_contexts :]
    brief = study.model_copy(update={"damage_contexts": FITTED_CONTEXTS, "doses": [study.dose]})
    evaluator = replace(own, study=brief, skipped=study.damage_contexts)
    units = visible_units(choose_directions(inputs.steered.W_dec, ids, study), inputs.model)
    generator = np.random.default_rng([study.seed, 0, PREDICTION_DRAWS])

    contexts = others[: _affordable(len(ids), *GRADIENTS), :GRADIENT_TOKENS]
    draws = torch.from_numpy(generator.random(contexts[:, 1:].shape, np.float32))
    gradients = evaluator.budget.retrying(partial(sampled_gradients, evaluator, contexts, draws))
    terms = evaluator.budget.retrying(partial(_terms, evaluator, units, gradients))

    is_direction = (units.norm(dim=1) > 0).cpu().numpy()
    fitted = generator.permutation(ids[is_direction])[: _affordable(len(ids), *FITTED_FEATURES)]
    damage = measure_damage(evaluator, units[fitted], "Fitting the prediction")["damage"]
    logs = np.log(terms.cpu().double().numpy().clip(TINY))
    predicted = np.zeros(len(ids))
    np.exp(held_out_fit(logs, fitted, np.log(damage.clip(1e-9))), predicted, where=is_direction)
    frequency = clean.activations["steered"].frequency
    return pd.DataFrame(
        {"feature": ids, "damage_predicted": predicted, "dose": study.dose, "frequency": frequency}
    )


def _affordable(features: int, one_for: int, fewest: int, most: int) -> int:
    return min(most, max(fewest, features // one_for))


def held_out_fit(
    terms: NDArray[np.float64], fitted: NDArray[np.int64], targets: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Least squares on the fitted rows, for every row. A fitted row is left out of its own fit."""
    design = np.column_stack([np.ones(len(terms)), terms - terms[fitted].mean(0)])
    predicted: NDArray[np.float64] = design @ np.linalg.lstsq(design[fitted], targets)[0]
    for row in fitted:
        rest = fitted != row
        predicted[row] = design[row] @ np.linalg.lstsq(design[fitted[rest]], targets[rest])[0]
    return predicted


def sampled_gradients(evaluator: DamageEvaluator, contexts: Tensor, draws: Tensor) -> Tensor:
    """For each context, the gradient of the log-probability of next tokens that the model samples.

    It is taken with respect to one vector added at every steered position. `draws` are uniform.
    """
    model, budget = evaluator.model, evaluator.budget
    found: list[Tensor] = []
    tokens = min(budget.tokens, BACKWARD_MEMORY**2 * budget.rows(model.d_vocab)) // BACKWARD_MEMORY
    for rows in track(slices(len(contexts), tokens // contexts.shape[1]), "Taking gradients"):
        shape = len(contexts[rows]), model.d_model
        added = torch.zeros(shape, device=model.device).requires_grad_()
        with torch.enable_grad(), model.steering(evaluator.site, added, AFTER_FIRST_TOKEN):
            try:
                logits = model.all_logits(contexts[rows].to(model.device))[:, 1:].flatten(0, 1)
                shares = logits.detach().softmax(-1).cumsum(-1)
                cuts = draws[rows].reshape(-1, 1).to(model.device) * shares[:, -1:]
                sampled = torch.searchsorted(shares, cuts)[:, 0]
                log_probability = -cross_entropy(logits, sampled, reduction="sum")
                found += torch.autograd.grad(log_probability, added)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise ReplicationError(
                    f"{model.label} gives no gradients ({cause(error)}); "
                    "leave `damage_predicted` out of --measure"
                ) from error
    return torch.cat(found)


def _terms(evaluator: DamageEvaluator, units: Tensor, gradients: Tensor) -> Tensor:
    """A row of three for each direction u.

    The Fisher form, the mean of (g . u)^2, is in proportion to the damage of a small dose.
    The direct damage is the KL if the steering vector skipped the blocks and changed the logits
    by d: ln sum p exp d - sum p d.
    The push on neurons, the sum of a high power of u's positive cosines with the later MLPs' input
    weights, stands for the few that a large dose switches on.
    """
    model, contexts = evaluator.model, evaluator.contexts
    clean = model.all_logits(contexts)[:, 1:].flatten(0, 1).softmax(-1)
    end_size = model.streams(contexts, [model.end])[0][:, 1:].std(-1).mean()
    readers = model.mlp_inputs(int(evaluator.site.depth), len(model.blocks))
    reader_norms = [reader.norm(dim=0).clamp(min=TINY) for reader in readers]
    terms = units.new_zeros(len(units), 3)
    for rows in evaluator.budget.slices(len(units), max(model.d_vocab // 4, len(gradients))):
        terms[rows, 0] = (units[rows] @ gradients.T).square().mean(1)
        change = evaluator.unembed(evaluator.vectors(units[rows], DOSE) / end_size)
        change -= change.amax(1, keepdim=True)
        mean = change @ clean.T
        terms[rows, 1] = ((change.exp_() @ clean.T).clamp(min=TINY).log() - mean).mean(1)
        for reader, norms in zip(readers, reader_norms, strict=True):
            terms[rows, 2] += (units[rows] @ reader).div_(norms).relu_().pow_(NEURON_POWER).sum(1)
    return terms
