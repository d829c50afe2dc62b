"""A test-driven replication suite for the side effects of SAE steering."""

import random
from importlib import import_module
from typing import TYPE_CHECKING

from replication.errors import ReplicationError

if TYPE_CHECKING:
    from replication.api import (
        check,
        check_published,
        generate,
        measure_features,
        rank,
        rank_directions,
        run,
        save_reports,
        verify,
    )

__version__ = "0.3.0"
__all__ = [
    "ReplicationError",
    "check",
    "check_published",
    "generate",
    "measure_features",
    "rank",
    "rank_directions",
    "run",
    "save_reports",
    "verify",
]


def __getattr__(name: str) -> object:
    # pytest imports this package in every project, so it must import nothing heavy itself.
    if name not in __all__:
        raise AttributeError(f"module 'replication' has no attribute '{name}'")
    callers_state = random.getstate()  # rich draws a number when it is imported.
    api = import_module("replication.api")
    random.setstate(callers_state)
    return getattr(api, name)
