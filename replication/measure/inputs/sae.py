"""An SAE, loaded through sae_lens, and what it makes of the clean stream."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sae_lens import SAE
from scipy import sparse
from torch import Tensor

from replication.folder.manifest import Health
from replication.measure.device import Batch
from replication.measure.digest import digest
from replication.measure.inputs.sae_files import quiet_sae_lens, read_sae
from replication.measure.inputs.sites import Site

FIRES_ABOVE = 1e-6
# In these a feature's activation does not depend on the other features'.
COLUMNWISE_ARCHITECTURES = ("standard", "jumprelu", "gated")


def load_dictionary(source: str, role: str, device: torch.device) -> "Dictionary":
    what = f"{role} SAE '{source}'"
    return Dictionary(read_sae(source, what, device), what)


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
