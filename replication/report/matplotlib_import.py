"""Importing matplotlib, whatever backend the environment names."""

import os
import sys
from contextlib import suppress


def import_matplotlib() -> None:
    """Import it even where `MPLBACKEND` names a backend that is not installed.

    A notebook passes its own backend on to `!replication`, whose environment may lack it, and
    matplotlib then refuses to be imported. Our figures need no backend.
    """
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):  # The caller's own plots keep a backend that does exist.
        matplotlib.rcParams["backend"] = backend
