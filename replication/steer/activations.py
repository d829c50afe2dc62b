"""What an SAE makes of the clean contexts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from replication.device.budget import Budget
from replication.load.sae import Dictionary
from replication.run_folder.manifest import Health

FIRES_ABOVE = 1e-6


@dataclass(frozen=True)
class FeatureActivations:
    """Every feature's activation at the final token of every context."""

    values: "sparse.csc_array[np.float32]"
    """Contexts by features."""

    @cached_property
    def fires(self) -> "sparse.csc_array[np.float32]":
        """1 where a feature fires."""
        return sparse.csc_array(abs(self.values) > FIRES_ABOVE, dtype=np.float32)

    @cached_property
    def frequency(self) -> NDArray[np.float64]:
        """The share of contexts in which each feature fires."""
        return np.asarray(np.diff(self.fires.indptr) / self.values.shape[0])

    def of(self, features: NDArray[np.int64]) -> NDArray[np.float32]:
        """Dense activations, a row for each of these features."""
        return self.values[:, features].T.toarray()


def encode_streams(
    dictionary: Dictionary, streams: Tensor, budget: Budget
) -> tuple[FeatureActivations, Health]:
    """Variance explained is 1 - sum |rebuilt - stream|^2 / sum |stream - mean stream|^2."""
    parts, squared_error = [], 0.0
    for rows in budget.slices(len(streams), dictionary.d_sae):
        part = streams[rows].to(dictionary.W_dec.device)
        found = dictionary.encode(part)
        firings, *places = as_sparse(found)
        rebuilt = dictionary.decode(found, *places)
        squared_error += (rebuilt - part).double().square().sum().item()
        parts.append(firings)
    stacked: Any = sparse.vstack(parts)
    activations = FeatureActivations(stacked.tocsc())
    variance = streams.var(0, correction=0).double().sum().item() * len(streams)
    health = Health(
        hook=str(dictionary.metadata.hook_name),
        architecture=dictionary.sae.cfg.architecture(),
        features=dictionary.d_sae,
        l0=activations.frequency.sum(),
        variance_explained=1 - squared_error / variance if variance else 0.0,
    )
    return activations, health


def as_sparse(activations: Tensor) -> tuple[Any, Tensor, Tensor]:
    """A sparse copy on the host; and the rows and features at which they are not 0."""
    rows, features = activations.nonzero().T.contiguous()
    values = activations[rows, features].cpu().numpy()
    places = rows.cpu().numpy(), features.cpu().numpy()
    return (
        sparse.csr_array((values, places), (len(activations), activations.shape[1])),
        rows,
        features,
    )
