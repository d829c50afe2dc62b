"""Crowding for a whole dictionary, which needs no model and no text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from replication.errors import ReplicationError
from replication.load.sae import load_dictionary
from replication.load.vectors import TILE, largest_cosines, largest_cosines_of_all, null_share
from replication.study.schema import NEIGHBOURS


def dictionary_crowding(
    source: str, given: object, features: Sequence[int] | None, device: torch.device
) -> tuple[pd.DataFrame, str | None]:
    """A row for each feature (by default all), and the SAE's id on Neuronpedia."""
    dictionary = load_dictionary(source, "the", device, given)
    decoder = dictionary.W_dec
    if features is None:
        ids, cosines = np.arange(len(decoder)), largest_cosines_of_all(decoder, NEIGHBOURS)
    elif unknown := [id_ for id_ in features if not 0 <= id_ < len(decoder)]:
        raise ReplicationError(f"no feature {unknown[0]}: {dictionary.label} has {len(decoder)}")
    else:
        ids = np.unique(features)
        cosines = largest_cosines(decoder[ids], decoder, NEIGHBOURS, ids)
    table = pd.DataFrame({"feature": ids, "crowding": cosines.mean(1)})
    # With no model at hand, only an SAE of a centred stream shows that there is a null direction.
    if (dictionary.metadata.model_from_pretrained_kwargs or {}).get("center_writing_weights"):
        shares = torch.cat([null_share(rows) for rows in decoder.split(TILE)])
        table["null_share"] = shares.cpu().numpy()[ids]
    return table, dictionary.metadata.neuronpedia_id
