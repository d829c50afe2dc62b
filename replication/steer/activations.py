"""What an SAE makes of the clean contexts: at the final token, and at every position."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import entr
from torch import Tensor

from replication.device.budget import Budget, slices
from replication.files import replacing
from replication.load.inputs import Inputs
from replication.load.model import centre
from replication.load.sae import Dictionary
from replication.progress import track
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
    shape = len(activations), activations.shape[1]
    return sparse.csr_array((values, places), shape), rows, features


class Totals:
    """For each feature, sums over all positions of functions of its activation a."""

    def __init__(self, features: int) -> None:
        self.positions = self.batches = 0
        self.powers = np.zeros((4, features))
        """Of a, a^2, a^3 and a^4."""
        self.firings, self.largest, self.sizes, self.size_entropies = np.zeros((4, features))
        """The last two are of |a| and of -|a| ln |a|."""

    def add(self, batch: Any) -> None:
        """`batch` is sparse, with a row for each position."""
        features, values = batch.indices, batch.data.astype(np.float64)

        def summed(terms: NDArray[Any]) -> NDArray[Any]:
            return np.bincount(features, terms, minlength=batch.shape[1])

        self.positions += batch.shape[0]
        self.batches += 1
        for power, total in enumerate(self.powers, start=1):
            total += summed(values**power)
        self.firings += summed(abs(values) > FIRES_ABOVE)
        self.sizes += summed(abs(values))
        self.size_entropies += summed(entr(abs(values)))
        np.maximum.at(self.largest, features, values)


@dataclass(frozen=True)
class TokenActivations:
    """One more pass through the model, made when it is first asked for.

    Memory does not grow with the contexts: which features fire where is kept in the file `path`.
    """

    inputs: Inputs
    tokens: Tensor
    budget: Budget
    path: Path

    @cached_property
    def totals(self) -> Totals:
        totals = Totals(self.inputs.steered.d_sae)
        at_a_time = self.budget.tokens // self.tokens.shape[1]
        with replacing(self.path) as file:
            for rows in track(slices(len(self.tokens), at_a_time), "All positions"):
                batch = self._encode(self.tokens[rows])
                totals.add(batch)
                fires = abs(batch) > FIRES_ABOVE
                np.save(file, fires.indices)
                np.save(file, fires.indptr)
        return totals

    def firings(self) -> Iterator["sparse.csr_array[np.float32]"]:
        """Batches of positions by features, with 1 where a feature fires."""
        batches = self.totals.batches
        with self.path.open("rb") as file:
            for _ in range(batches):
                features, starts = np.load(file), np.load(file)
                shape = (len(starts) - 1, self.inputs.steered.d_sae)
                ones = np.ones(len(features), np.float32)
                yield sparse.csr_array((ones, features, starts), shape)

    def _encode(self, tokens: Tensor) -> Any:
        sae = self.inputs.steered
        streams = self.inputs.model.streams(tokens, [sae.site])[0].flatten(0, 1)
        streams = centre(streams) if self.inputs.centred else streams
        parts = self.budget.slices(len(streams), sae.d_sae)
        return sparse.vstack([as_sparse(sae.encode(streams[rows]))[0] for rows in parts], "csr")
