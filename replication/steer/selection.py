"""Which features are steered, on which contexts, how hard, and which are watched."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from replication.device.budget import slices
from replication.errors import ReplicationError
from replication.load.vectors import largest_cosines
from replication.steer.activations import FIRES_ABOVE, FeatureActivations
from replication.study.schema import Study

Ids = NDArray[np.int64]

# Third words of a seed, so that a feature's draws are independent of one another.
CONTEXT_DRAWS, DIRECTION_DRAWS, DAMAGE_DRAWS, BASELINE_DRAWS, PREDICTION_DRAWS = 1, 2, 3, 4, 5
ROWS_AT_A_TIME, CORRECTIONS = 128, 5


def eligible_features(frequency: NDArray[np.float64], study: Study) -> Ids:
    lowest, highest = study.eligible
    return np.flatnonzero((frequency >= lowest) & (frequency <= highest))


def choose_features(frequency: NDArray[np.float64], study: Study) -> Ids:
    """The named features, or a sample of the eligible ones, by rising id."""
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
    if study.sampling == "binned":
        generator = np.random.default_rng(study.seed)
        bins = np.array_split(eligible[np.argsort(frequency[eligible], kind="stable")], wanted)
        return np.sort([generator.choice(one) for one in bins])
    by_frequency = eligible[most_frequent(frequency[eligible], len(eligible))]
    return np.sort(by_frequency[np.linspace(0, len(eligible) - 1, wanted).astype(int)])


def most_frequent(frequency: NDArray[np.float64], count: int) -> Ids:
    """Ties go to the lower id."""
    return np.argsort(-frequency, kind="stable")[:count]


def choose_contexts(activations: NDArray[np.float32], features: Ids, study: Study) -> Ids:
    """For each feature's row: its most active contexts, its least active, and a draw of the rest.

    A shuffle breaks ties. It is keyed by the feature, so no other feature can change it.
    """
    size = study.group_size
    chosen = np.empty((len(features), 3, size), dtype=np.int64)
    for own, row, feature in zip(chosen, -activations, features.tolist(), strict=True):
        generator = np.random.default_rng([study.seed, feature, CONTEXT_DRAWS])
        shuffled = generator.permutation(len(row))
        ranked = shuffled[row[shuffled].argsort(kind="stable")]
        own[0], own[1] = ranked[:size], ranked[-size:]
        own[2] = generator.choice(ranked[size:-size], size, replace=False)
    return chosen.reshape(len(features), -1)


def choose_alphas(
    activations: FeatureActivations, features: Ids, study: Study
) -> NDArray[np.float64]:
    """Each feature's coefficient or, if it is clamped, the level that it is clamped to.

    The rule global-p95 and the clamp fixed_global take the median of the paper's levels, and
    feature_q95 each feature's own. feature-p95 is its 95th percentile where it fires.
    """
    if study.alpha == "global-p95":
        alphas = np.full(len(features), np.median(_papers_levels(activations, features)))
    elif study.alpha == "feature-p95":
        alphas = _percentiles_where_firing(activations, features)
    else:
        alphas = np.full(len(features), study.alpha)
    if study.clamp == "none":
        return alphas
    levels = _papers_levels(activations, features)
    return alphas * (levels if study.clamp == "feature_q95" else np.median(levels))


def _papers_levels(activations: FeatureActivations, features: Ids) -> NDArray[np.float64]:
    """max(1, the 95th percentile of a feature's activation), zeros included."""
    rows = (activations.of(np.array([feature])) for feature in features)
    return np.array([max(1, np.quantile(row, 0.95)) for row in rows], dtype=float)


def _percentiles_where_firing(
    activations: FeatureActivations, features: Ids
) -> NDArray[np.float64]:
    if not activations.frequency[features].all():
        silent = features[activations.frequency[features] == 0][0]
        raise ReplicationError(f"alpha: feature {silent} never fires, so it has no percentile")
    rows = (activations.of(np.array([feature])) for feature in features)
    return np.array([np.quantile(row[abs(row) > FIRES_ABOVE], 0.95) for row in rows], dtype=float)


def shared_alpha(alphas: NDArray[np.float64]) -> float | None:
    """The alpha of all features, if they have the same one."""
    return float(alphas[0]) if (alphas == alphas[0]).all() else None


def coefficients(
    plan: Mapping[str, NDArray[Any]], activations: FeatureActivations, study: Study
) -> NDArray[np.float64]:
    """The multiple of its direction that each feature adds in each of its contexts.

    That is its alpha or, if it is clamped, its level less its clean activation there.
    """
    alphas = np.repeat(plan["alpha"][:, None], plan["contexts"].shape[1], axis=1)
    if study.clamp == "none":
        return alphas
    natural: Any = activations.values[plan["contexts"], plan["feature"][:, None]]
    return np.asarray(alphas - natural.toarray())


def choose_directions(decoder: Tensor, features: Ids, study: Study) -> Tensor:
    """The decoder rows or, as a placebo, seeded random directions of the same norms."""
    rows = decoder[features]
    if study.directions == "decoder":
        return rows
    units = random_directions(features, study.seed, DIRECTION_DRAWS, like=rows)
    if study.directions == "matched":
        units = _as_crowded(units, decoder, features, study.neighbours)
    return units.mul(rows.norm(dim=1, keepdim=True))


def random_directions(numbers: Ids, seed: int, draws: int, like: Tensor) -> Tensor:
    """A unit vector for each number, as wide as `like` and on its device."""
    generators = (np.random.default_rng([seed, number, draws]) for number in numbers)
    drawn = np.stack([generator.standard_normal(like.shape[1]) for generator in generators])
    return normalize(torch.from_numpy(drawn).to(like), dim=1)


def _as_crowded(noise: Tensor, decoder: Tensor, features: Ids, neighbours: int) -> Tensor:
    """Keep of each unit row only what makes it crowded, and fill the rest with noise.

    Crowding is the row's product with the mean of its nearest neighbours, each signed to point
    its way. So it is decided by the row's part along that signed sum.
    """
    units, count = normalize(decoder, dim=1), min(neighbours, len(decoder) - 1)
    own, sums = torch.from_numpy(features).to(units.device), torch.empty_like(noise)
    for rows in slices(len(own), ROWS_AT_A_TIME):
        cosines = (units[own[rows]] @ units.T).scatter_(1, own[rows, None], 0)
        nearest = cosines.abs().topk(count).indices
        sums[rows] = (cosines.gather(1, nearest).sign()[..., None] * units[nearest]).sum(1)
    sums = normalize(sums, dim=1)
    across = normalize(noise - (noise * sums).sum(1, keepdim=True) * sums, dim=1)

    def blend(along: Tensor) -> Tensor:
        return along * sums + torch.sqrt(1 - along**2) * across

    def crowding(rows: Tensor) -> Tensor:
        cosines = largest_cosines(rows, decoder, count, features)
        return torch.from_numpy(cosines.mean(1, keepdims=True)).to(rows).clamp(min=1e-12)

    along, wanted = (units[own] * sums).sum(1, keepdim=True).clamp(max=1), crowding(units[own])
    # The noise finds neighbours of its own, which a smaller part makes up for.
    for _ in range(CORRECTIONS):
        along = (along * wanted / crowding(blend(along))).clamp(max=1)
    return blend(along)
