"""What the steered SAE makes of every position of the clean contexts."""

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
from replication.progress import track
from replication.steer.activations import FIRES_ABOVE, as_sparse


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
