"""Crowding for a whole dictionary, which needs no model and no text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from replication.errors import ReplicationError
from replication.measure.cosines import largest_cosines, largest_cosines_of_all
from replication.measure.inputs.sae import load_dictionary
from replication.report.ranking import with_links
from replication.study.schema import NEIGHBOURS


def rank_dictionary(source: str, features: Sequence[int] | None, device_name) -> pd.DataFrame:
    dictionary = load_dictionary(source, "the", torch.device("cpu"))
    decoder = dictionary.W_dec
    if features is None:
        ids, cosines = np.arange(len(decoder)), largest_cosines_of_all(decoder, NEIGHBOURS)
    else:
        if unknown := [id_ for id_ in features if not 0 <= id_ < len(decoder)]:
            raise ReplicationError(
                f"no feature {unknown[0]}: {dictionary.label} has {len(decoder)}"
            )
        ids = np.unique(features)
        cosines = largest_cosines(decoder[ids], decoder, NEIGHBOURS, ids)
    table = pd.DataFrame({"feature": ids, "crowding": cosines.mean(1)})
    ranked = table.sort_values(["crowding", "feature"], ignore_index=True)
    return with_links(ranked, dictionary.metadata.neuronpedia_id)
