"""Crowding for a whole dictionary, which needs no model and no text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from replication.errors import ReplicationError
from replication.measure.device import choose_device, float32_kernels
from replication.measure.dictionary import load_dictionary
from replication.measure.predictors import TILE_ROWS, largest_cosines
from replication.progress import track
from replication.study.schema import NEIGHBOURS


def dictionary_crowding(
    source: str, features: Sequence[int] | None, device_name: str | None
) -> tuple[NDArray[np.int64], NDArray[np.float64], str | None]:
    """Feature ids (by default all), their crowding, and the SAE's id on Neuronpedia."""
    device = choose_device(device_name)
    dictionary = load_dictionary(source, "the", device)
    ids = np.arange(dictionary.d_sae)
    if features is not None:
        if unknown := [id_ for id_ in features if not 0 <= id_ < len(ids)]:
            raise ReplicationError(f"no feature {unknown[0]}: {dictionary.label} has {len(ids)}")
        ids = np.unique(features)
    decoder = dictionary.W_dec
    with float32_kernels(device):
        parts = [
            largest_cosines(decoder[part], decoder, NEIGHBOURS, part).mean(1)
            for part in track(np.split(ids, range(TILE_ROWS, len(ids), TILE_ROWS)), "Crowding")
        ]
    return ids, np.concatenate(parts), dictionary.metadata.neuronpedia_id
