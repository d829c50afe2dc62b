"""What can be known of a feature without steering it. `docs/method.md` defines each column."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import entr
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from replication.measure.inputs.sae import FIRES_ABOVE, Dictionary, Survey
from replication.study.schema import Study

Columns = dict[str, NDArray[Any]]
Numbers = NDArray[np.int64]

TILE_ROWS, TILE_COLUMNS = 1024, 4096


def largest_cosines(
    directions: Tensor, decoder: Tensor, count: int, own_rows: Numbers | None
) -> NDArray[np.float64]:
    """Each direction's `count` largest absolute cosines with decoder rows other than its own.

    Memory holds one tile of cosines, whatever the width of the dictionary.
    """
    count = min(count, len(decoder) - 1)
    found = np.empty((len(directions), count))
    for first in range(0, len(directions), TILE_ROWS):
        rows = slice(first, first + TILE_ROWS)
        unit = normalize(directions[rows], dim=1)
        best = unit.new_zeros(len(unit), count)
        for start in range(0, len(decoder), TILE_COLUMNS):
            cosines = (unit @ normalize(decoder[start : start + TILE_COLUMNS], dim=1).T).abs_()
            if own_rows is not None:
                own = own_rows[rows] - start
                here = np.flatnonzero((own >= 0) & (own < TILE_COLUMNS))
                cosines[here, own[here]] = 0
            top = cosines.topk(min(count, cosines.shape[1]), sorted=False).values
            best = torch.cat([best, top], dim=1).topk(count).values
        found[rows] = best.cpu().numpy()
    return found


def geometry(
    dictionary: Dictionary, features: Numbers, directions: Tensor, study: Study
) -> Columns:
    own_rows = features if study.directions == "decoder" else None
    most = max([study.neighbours, *study.other_neighbours])
    cosines = largest_cosines(directions, dictionary.W_dec, most, own_rows)
    columns: Columns = {"crowding": cosines[:, : study.neighbours].mean(1)}
    columns |= {f"crowding_over_{k}": cosines[:, :k].mean(1) for k in study.other_neighbours}
    if study.measures("geometry"):
        encoders = dictionary.sae.W_enc[:, features].T
        columns |= {
            "max_cosine": cosines[:, 0],
            "decoder_norm": directions.norm(dim=1).cpu().numpy(),
            "encoder_norm": encoders.norm(dim=1).cpu().numpy(),
            "encoder_decoder_cosine": cosine_similarity(encoders, directions).cpu().numpy(),
        }
    return columns


def activation(survey: Survey, features: Numbers, study: Study) -> Columns:
    values = survey.of(features).astype(np.float64)
    columns: Columns = {"frequency": survey.frequency[features], "act_mag": values.mean(1)}
    if study.measures("activation"):
        spread = values.std(1)
        standard = (values - values.mean(1, keepdims=True)) / np.where(spread, spread, 1)[:, None]
        columns |= {
            "act_std": spread,
            "act_max": values.max(1),
            "act_kurtosis": (standard**4).mean(1) - 3,
            "act_entropy": _entropy(abs(values)),
        }
    if study.measures("coactivation"):
        fires = (abs(survey.activations) > FIRES_ABOVE).astype(np.float32)
        together = (fires[:, features].T @ fires).toarray().astype(np.float64)
        own = (np.arange(len(features)), features)
        firings = together[own].clip(1)
        together[own] = 0
        columns |= {
            "coactive_mean": together.sum(1) / firings,
            "coactive_entropy": _entropy(together),
        }
    return columns


def _entropy(masses: NDArray[np.float64]) -> NDArray[np.float64]:
    total = masses.sum(1, keepdims=True)
    return np.asarray(entr(masses / np.where(total, total, 1)).sum(1))
