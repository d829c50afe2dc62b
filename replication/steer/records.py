"""The clean pass: a record of every context, on the device as far as the budget allows."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from replication.cache import Cache
from replication.device.budget import FLOAT_BYTES, Budget, slices
from replication.device.digest import digest
from replication.load.model import centre
from replication.progress import track
from replication.run_folder.manifest import MEASUREMENT
from replication.steer.backend import Backend
from replication.steer.batches import Ids, SteeredPairs, steer_pairs
from replication.steer.shards import CHECKSUM_BYTES, SHARD_CONTEXTS, Shards


class CleanPass:
    """The records are held one *window* of contexts at a time: all of them, where they fit.

    The rest wait on disk. `close` waits for the writes, which go on in the background.
    """

    def __init__(
        self,
        backend: Backend,
        tokens: Tensor,
        centred: bool,
        budget: Budget,
        spare_width: int,
        cache: Cache | None,
        scratch: Path,
    ) -> None:
        """`spare_width` floats are left free for each context of a window, for its readers.

        Records that fit neither on the device nor in the cache go to `scratch`.
        """
        self.backend, self.budget, self.centred = backend, budget, centred
        self._tokens, device = tokens, backend.model.device
        fitting = budget.resident_floats // (backend.record_width + spare_width)
        whole_shards = max(1, fitting // SHARD_CONTEXTS) * SHARD_CONTEXTS
        size = len(tokens) if len(tokens) <= fitting else min(len(tokens), whole_shards)
        self._spans = list(slices(len(tokens), size))
        self._records = torch.empty(size, backend.record_width, device=device)
        self._held: slice | None = None
        self._shards = self._open_shards(cache, scratch)
        self._writer = ThreadPoolExecutor(1)
        self._writes: dict[int, Future[None]] = {}

        home = device if len(self._spans) == 1 else "cpu"
        self.steered, self.downstream = torch.empty(
            2, len(tokens), backend.model.d_model, device=home
        )
        """The final token's clean stream at each site, as the SAEs read it."""

    def run(self) -> None:
        for window in self.windows("Clean pass"):
            steered, downstream = window.clean_streams()
            self.steered[window.span], self.downstream[window.span] = steered, downstream

    def windows(self, stage: str) -> Iterator["Window"]:
        """Each window in turn. The next one takes its place on the device."""
        for span in track(self._spans, stage):
            records = self._records[: span.stop - span.start]
            if span != self._held:
                self._held = None
                for slot, part in enumerate(records.split(SHARD_CONTEXTS)):
                    self._fill(slot, span.start // SHARD_CONTEXTS + slot, part)
                self._held = span
            yield Window(self, span, records)

    def close(self) -> None:
        self._writer.shutdown()
        while self._writes:
            self._writes.popitem()[1].result()

    def _fill(self, slot: int, shard: int, records: Tensor) -> None:
        if slot in self._writes:
            self._writes.pop(slot).result()
        if self._shards is not None and self._shards.read(shard, records):
            return
        tokens = self._tokens[shard * SHARD_CONTEXTS :][:SHARD_CONTEXTS].to(records.device)
        self.budget.retrying(partial(self._record, tokens, records))
        if self._shards is not None:
            self._writes[slot] = self._writer.submit(self._shards.write, shard, records)

    def _record(self, tokens: Tensor, records: Tensor) -> None:
        for rows in slices(len(tokens), self.budget.tokens // tokens.shape[1]):
            records[rows] = self.backend.record(tokens[rows])

    def _open_shards(self, cache: Cache | None, scratch: Path) -> Shards | None:
        backend, model = self.backend, self.backend.model
        libraries = [version(name) for name in ("torch", "transformers")]
        settings = [backend.name, backend.steered, backend.downstream, backend.record_width]
        weights = model.digest(through=model.end if backend.end_width else backend.downstream)
        described = [MEASUREMENT, libraries, weights, model.device.type, settings]
        key = digest(described, {"tokens": self._tokens})
        shards = -(-len(self._tokens) // SHARD_CONTEXTS)
        size = len(self._tokens) * backend.record_width * FLOAT_BYTES + shards * CHECKSUM_BYTES
        if cache is not None and (folder := cache.reserve(key, size)):
            return Shards(folder, key, size)
        return Shards(scratch / key, key, size) if len(self._spans) > 1 else None


@dataclass(frozen=True)
class Window:
    """The contexts whose records are on the device. They are numbered from the window's start."""

    clean: CleanPass
    span: slice
    records: Tensor

    def clean_streams(self) -> tuple[Tensor, Tensor]:
        """At the steered site and at the downstream site, as the SAEs read them."""
        steered, downstream = self.clean.backend.clean_streams(self.records)
        if self.clean.centred:
            return centre(steered), centre(downstream)
        return steered, downstream

    def steered_streams(self, vectors: Tensor, contexts: Ids) -> Iterator[SteeredPairs]:
        """The downstream stream of each pair in this window, as the SAE reads it."""
        means = vectors.mean(1, keepdim=True)
        for batch in self._steer(vectors, contexts, to_end=False):
            if self.clean.centred:
                # Centred weights write no mean, but nothing removes the mean that a vector brings.
                batch = replace(batch, values=centre(batch.values).add_(means[batch.vectors]))
            yield batch

    def steered_end_states(self, vectors: Tensor, contexts: Ids) -> Iterator[SteeredPairs]:
        return self._steer(vectors, contexts, to_end=True)

    def _steer(self, vectors: Tensor, contexts: Ids, to_end: bool) -> Iterator[SteeredPairs]:
        backend, budget = self.clean.backend, self.clean.budget
        own_numbers = contexts - self.span.start
        return steer_pairs(backend, budget, self.records, vectors, own_numbers, to_end)
