"""An SAE, loaded through sae_lens, and what it makes of the clean stream."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from sae_lens import SAE
from scipy import sparse
from torch import Tensor

from replication.errors import ReplicationError
from replication.folder.manifest import Health
from replication.measure.device import Batch
from replication.measure.digest import digest
from replication.measure.hub import loading
from replication.measure.sites import Site

FIRES_ABOVE = 1e-6
# In these a feature's activation does not depend on the other features'.
COLUMNWISE_ARCHITECTURES = ("standard", "jumprelu", "gated")
# Their scale is known only to the release's registry entry, or to the trainer.
UNFOLDED_NORMALIZATIONS = ("expected_average_only_in", "covariance_whitening")


@contextmanager
def quiet_sae_lens() -> Iterator[None]:
    """Drop the advice to centre the model, which is done here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
        yield


def load_dictionary(source: str, role: str, device: torch.device) -> "Dictionary":
    what = f"{role} SAE '{source}'"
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
    return Dictionary(sae, what)


@dataclass(frozen=True)
class Survey:
    """An SAE's activations on the clean contexts."""

    activations: "sparse.csc_array[np.float32]"
    """Contexts by features."""
    frequency: NDArray[np.float64]
    health: Health

    def of(self, features: NDArray[np.int64]) -> NDArray[np.float32]:
        """Dense activations, a row for each of these features."""
        return self.activations[:, features].T.toarray()


class Dictionary:
    def __init__(self, sae: SAE[Any], label: str) -> None:
        self.sae = sae.eval().requires_grad_(False)
        self.label = label
        self.W_dec: Tensor = sae.W_dec.data
        self.d_sae: int = sae.cfg.d_sae
        self.metadata: Any = sae.cfg.metadata

    @cached_property
    def site(self) -> Site:
        return Site.of(self.metadata.hook_name, self.label)

    @cached_property
    def digest(self) -> str:
        config = self.sae.cfg.to_dict()
        del config["device"], config["metadata"]
        return digest([config, self.metadata.hook_name], self.sae.state_dict())

    def survey(self, stream: Tensor, batch: Batch) -> Survey:
        return batch.fit(lambda: self._survey(stream, batch.rows(self.d_sae)))

    def _survey(self, stream: Tensor, rows: int) -> Survey:
        blocks, squared_error = [], 0.0
        for part in stream.split(rows):
            part = part.to(self.W_dec.device)
            activations = self.sae.encode(part).to_dense()
            squared_error += (self.sae.decode(activations) - part).double().square().sum().item()
            fired = activations.nonzero(as_tuple=True)
            values, row, column = (found.cpu().numpy() for found in (activations[fired], *fired))
            blocks.append(sparse.csr_array((values, (row, column)), (len(part), self.d_sae)))
        found: Any = sparse.vstack(blocks).tocsc()
        frequency = (abs(found) > FIRES_ABOVE).sum(axis=0) / len(stream)
        variance = stream.var(0, correction=0).double().sum().item() * len(stream)
        health = Health(
            hook=str(self.metadata.hook_name),
            architecture=self.sae.cfg.architecture(),
            features=self.d_sae,
            l0=frequency.sum(),
            variance_explained=1 - squared_error / variance if variance else 0.0,
        )
        return Survey(found, frequency, health)

    def encoder_of(self, features: Tensor) -> tuple[Callable[[Tensor], Tensor], int]:
        """A function from a stream to these features' activations, and the width it works at."""
        if self.sae.cfg.architecture() not in COLUMNWISE_ARCHITECTURES:

            def encode(stream: Tensor) -> Tensor:
                everything = self.sae.encode(stream).to_dense()
                return everything.gather(-1, features.expand(*stream.shape[:-1], -1))

            return encode, self.d_sae
        weights = {
            name: weight if name == "b_dec" else weight.index_select(int(name == "W_enc"), features)
            for name, weight in self.sae.state_dict().items()
        }
        with quiet_sae_lens():
            narrow = type(self.sae)(replace(deepcopy(self.sae.cfg), d_sae=len(features)))
        narrow.load_state_dict(weights)
        return narrow.requires_grad_(False).encode, len(features)
