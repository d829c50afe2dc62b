"""Steering as people use it: at every position, by a large share of the stream."""

import numpy as np
import torch

from replication.columns.chunk import Chunk, Columns
from replication.steer.evaluator import measure_damage

NAMING_TOKENS = 3


def measure_feature_damage(chunk: Chunk) -> Columns:
    """Besides the table's columns: what `rank` needs to name side effects and to generate text."""
    evaluator = chunk.evaluator
    columns = measure_damage(evaluator, chunk.added.directions, chunk.stage)
    columns["steering_vector"] = (
        evaluator.vectors(chunk.added.directions, chunk.study.dose).cpu().numpy()
    )
    if downstream := chunk.clean.inputs.downstream:
        moved, places = np.unique(chunk.columns["side_effects"], return_inverse=True)
        rows = downstream.W_dec[torch.from_numpy(moved).to(downstream.W_dec.device)]
        names = evaluator.texts(evaluator.promoted(rows, NAMING_TOKENS))
        columns["side_effect_texts"] = names[places.reshape(len(chunk.features), -1)]
    return columns
