"""Reading an SAE as it was published, through sae_lens."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from sae_lens import SAE

from replication.errors import ReplicationError
from replication.measure.inputs.hub import loading

# Their scale is known only to the release's registry entry, or to the trainer.
UNFOLDED_NORMALIZATIONS = ("expected_average_only_in", "covariance_whitening")


@contextmanager
def quiet_sae_lens() -> Iterator[None]:
    """Drop the advice to centre the model, which is done here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
        yield


def read_sae(source: str, what: str, device: torch.device) -> SAE[Any]:
    """An SAE in float32. `what` names it in messages."""
    refusal = ReplicationError(f"{what} is stored as a pickle; convert it to a SAELens folder")
    release, _, sae_id = source.partition(":")
    with loading(what), quiet_sae_lens(), patch("torch.load", side_effect=refusal):
        if Path(source).is_dir():
            sae: SAE[Any] = SAE.load_from_disk(source, str(device), dtype="float32")
        elif sae_id:
            sae = SAE.from_pretrained(release, sae_id, str(device), dtype="float32")
        else:
            raise ReplicationError(f"{what} is neither a folder nor of the form RELEASE:ID")
    if (normalization := sae.cfg.normalize_activations) in UNFOLDED_NORMALIZATIONS:
        raise ReplicationError(
            f"{what}: normalize_activations is '{normalization}' and its scale is not stored; "
            "name the SAE as RELEASE:ID, or fold the scale into its weights"
        )
    if sae.cfg.metadata.hook_name_out or sae.cfg.architecture() == "temporal":
        raise ReplicationError(f"{what} does not rebuild one token's stream from that stream alone")
    # A sum is finite only if every term is, and takes no copy of the weights.
    if not all(weight.sum().isfinite() for weight in sae.parameters()):
        raise ReplicationError(f"{what} has weights that are NaN or infinite")
    return sae
