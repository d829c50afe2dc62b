"""Checks that a run must pass before it may give verdicts."""

import numpy as np
import torch

from replication.errors import ReplicationError
from replication.measure.clean import CleanPass
from replication.measure.inputs.model import centre
from replication.measure.inputs.sae import Dictionary, Survey
from replication.measure.predictors import largest_cosines
from replication.measure.steering import steer
from replication.study.schema import NEIGHBOURS, Known

ZERO_PUSH_TOLERANCE = 1e-3
ZERO_PUSH_CONTEXTS = 16
KNOWN_TOLERANCE = 1e-4


def check_zero_push(clean: CleanPass) -> float:
    """The engine's largest relative error on a push of zero, against a plain forward pass."""
    model, sites = clean.engine.model, list(clean.streams)
    tokens = clean.tokens[:ZERO_PUSH_CONTEXTS]
    plain = clean.batch.fit(lambda: model.streams(tokens, sites))
    # Large pushes on both sides of the zero show up any leak between queries.
    large = clean.streams[sites[0]][0].flip(0).to(model.device)
    contexts = np.tile(np.arange(len(tokens)), (3, 1))
    replayed = steer(clean, torch.stack([large, 0 * large, -large]), contexts, sites, "Checking")
    errors = []
    for site, stream, (_, unpushed, _) in zip(sites, plain, replayed, strict=True):
        expected = (centre(stream) if clean.engine.centred else stream)[:, -1].cpu()
        for found in (unpushed, clean.streams[site][: len(tokens)]):
            errors.append((found - expected).norm(dim=-1) / expected.norm(dim=-1))
    error = torch.cat(errors).max().item()
    if not error <= ZERO_PUSH_TOLERANCE:
        raise ReplicationError(
            f"health check failed: a push of zero misses the clean stream by {error:.2g} of its "
            f"norm (limit {ZERO_PUSH_TOLERANCE}); the engine cannot replay this model"
        )
    return error


def check_fit(dictionary: Dictionary, survey: Survey) -> None:
    explained = survey.health.variance_explained
    if not explained > 0:
        raise ReplicationError(
            f"health check failed: {dictionary.label} explains no variance ({explained:.2f}) at "
            f"{survey.health.hook}; check its model, its hook and the setting 'centred'"
        )


def check_known_values(dictionary: Dictionary, known: Known) -> None:
    for feature, expected in known.crowding.items():
        found = float("nan")
        if feature < dictionary.d_sae:
            row = dictionary.W_dec[[feature]]
            own = np.array([feature])
            found = largest_cosines(row, dictionary.W_dec, NEIGHBOURS, own).mean()
        if not abs(found - expected) <= KNOWN_TOLERANCE:
            raise ReplicationError(
                f"{dictionary.label} does not hold the published weights: crowding of feature "
                f"{feature} is {found:.6f}, and the known value is {expected:.6f}"
            )
