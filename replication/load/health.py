"""Checks on the SAEs that a run must pass before it may give verdicts."""

import numpy as np

from replication.errors import ReplicationError
from replication.load.cosines import largest_cosines
from replication.load.sae import Dictionary
from replication.run_folder.manifest import Health
from replication.study.schema import NEIGHBOURS, Known

KNOWN_TOLERANCE = 1e-4


def check_fit(dictionary: Dictionary, health: Health) -> None:
    if not health.variance_explained > 0:
        raise ReplicationError(
            f"health check failed: {dictionary.label} explains no variance "
            f"({health.variance_explained:.2f}) at {health.hook}; check its model, its hook and "
            "the setting 'centred'"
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
