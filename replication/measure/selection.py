"""Which features are steered, on which contexts, how hard, and which are watched."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.errors import ReplicationError
from replication.measure.inputs.sae import FIRES_ABOVE, Survey
from replication.study.schema import Study

Numbers = NDArray[np.int64]

# Third words of a seed, so that a feature's draws are independent of one another.
CONTEXT_DRAWS, DIRECTION_DRAWS = 1, 2


def eligible_features(frequency: NDArray[np.float64], study: Study) -> Numbers:
    lowest, highest = study.eligible
    return np.flatnonzero((frequency >= lowest) & (frequency <= highest))


def choose_features(frequency: NDArray[np.float64], study: Study) -> Numbers:
    if isinstance(study.features, list):
        return np.array(study.features)
    eligible = eligible_features(frequency, study)
    wanted = max(1, len(eligible)) if study.features == "all" else study.features
    if len(eligible) < wanted:
        raise ReplicationError(
            f"features: only {len(eligible)} are eligible (frequency in {list(study.eligible)}) "
            f"and the run needs {wanted}; lower --features or use --features all"
        )
    if study.sampling == "random":
        return np.sort(np.random.default_rng(study.seed).choice(eligible, wanted, replace=False))
    by_frequency = eligible[most_frequent(frequency[eligible], len(eligible))]
    return np.sort(by_frequency[np.linspace(0, len(eligible) - 1, wanted).astype(int)])


def most_frequent(frequency: NDArray[np.float64], count: int) -> Numbers:
    """Ties go to the lower id."""
    return np.argsort(-frequency, kind="stable")[:count]


def choose_contexts(activations: NDArray[np.float32], feature: int, study: Study) -> Numbers:
    """A feature's most active contexts, then its least active, then a draw from the rest."""
    size = study.group_size
    generator = np.random.default_rng([study.seed, feature, CONTEXT_DRAWS])
    shuffled = generator.permutation(len(activations))
    ranked = shuffled[np.argsort(-activations[shuffled], kind="stable")]
    drawn = generator.choice(ranked[size:-size], size, replace=False)
    return np.concatenate([ranked[:size], ranked[-size:], drawn])


def choose_alphas(survey: Survey, features: Numbers, study: Study) -> NDArray[np.float64]:
    if not isinstance(study.alpha, str):
        return np.full(len(features), study.alpha)
    rows = (survey.of(np.array([feature]))[0] for feature in features)
    if study.alpha == "global-p95":
        return np.full(len(features), np.median([max(1.0, np.quantile(row, 0.95)) for row in rows]))
    if not survey.frequency[features].all():
        silent = features[survey.frequency[features] == 0][0]
        raise ReplicationError(f"alpha: feature {silent} never fires, so it has no percentile")
    return np.array([np.quantile(row[abs(row) > FIRES_ABOVE], 0.95) for row in rows], dtype=float)


def choose_directions(decoder: Tensor, features: Numbers, study: Study) -> Tensor:
    rows = decoder[features]
    if study.directions == "decoder":
        return rows
    generators = (np.random.default_rng([study.seed, id_, DIRECTION_DRAWS]) for id_ in features)
    drawn = np.stack([generator.standard_normal(rows.shape[1]) for generator in generators])
    unit = torch.nn.functional.normalize(torch.from_numpy(drawn).to(rows), dim=1)
    return unit.mul(rows.norm(dim=1, keepdim=True))
