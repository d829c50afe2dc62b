"""Steering as people use it: at every position, by a large share of the stream."""

import numpy as np
import pandas as pd
import torch

from replication.columns.chunk import Columns, FeatureGroup, Unsteered
from replication.load.inputs import Inputs
from replication.steer.evaluator import measure_baseline, measure_damage

NAMING_TOKENS = 3


def measure(group: FeatureGroup) -> Columns:
    """Besides the table's columns: what `rank` needs to name side effects and to generate text."""
    subject = group.unsteered.steerable
    columns = measure_damage(subject, group.directions, group.stage)
    columns["steering_vector"] = subject.vectors(group.directions, group.study.dose).cpu().numpy()
    if downstream := group.inputs.downstream:
        moved, places = np.unique(group.columns["side_effects"], return_inverse=True)
        rows = downstream.W_dec[torch.from_numpy(moved).to(downstream.W_dec.device)]
        names = subject.texts(subject.promoted(rows, NAMING_TOKENS))
        columns["side_effect_texts"] = names[places.reshape(len(group.features), -1)]
    return columns


def measure_file(unsteered: Unsteered, inputs: Inputs) -> pd.DataFrame:
    return measure_baseline(unsteered.steerable)
