"""Crowding for a whole dictionary, which needs no model and no text."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from replication.errors import ReplicationError
from replication.measure.cosines import largest_cosines, largest_cosines_of_all
from replication.measure.inputs.sae import load_dictionary
from replication.study.schema import NEIGHBOURS


def dictionary_crowding(
    source: str, given: object, features: Sequence[int] | None, device: torch.device
) -> tuple[NDArray[np.int64], NDArray[np.float64], str | None]:
    """Feature ids (by default all), their crowding, and the SAE's id on Neuronpedia."""
    dictionary = load_dictionary(source, "the", device, given)
    decoder = dictionary.W_dec
    if features is None:
        ids, cosines = np.arange(len(decoder)), largest_cosines_of_all(decoder, NEIGHBOURS)
    elif unknown := [id_ for id_ in features if not 0 <= id_ < len(decoder)]:
        raise ReplicationError(f"no feature {unknown[0]}: {dictionary.label} has {len(decoder)}")
    else:
        ids = np.unique(features)
        cosines = largest_cosines(decoder[ids], decoder, NEIGHBOURS, ids)
    return ids, cosines.mean(1), dictionary.metadata.neuronpedia_id
