"""A backend's record of every context: on the device as far as the budget allows, and on disk."""

import math
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
import xxhash
from rich.filesize import decimal
from torch import Tensor

from replication.device.budget import FLOAT_BYTES, Budget, slices
from replication.device.digest import digest
from replication.errors import ReplicationError
from replication.files import replacing
from replication.progress import track
from replication.run_folder.cache import Cache
from replication.run_folder.manifest import MEASUREMENT
from replication.steer.backend import Backend

SHARD_CONTEXTS = 128
CHECKSUM_BYTES = 16


class Records:
    """They are held one *window* of contexts at a time: all of them, where they fit.

    On disk, a file holds the raw floats of a *shard* of contexts, and then their checksum. Files
    are written in the background, and `close` waits for them.
    """

    def __init__(
        self,
        backend: Backend,
        tokens: Tensor,
        budget: Budget,
        spare_width: int,
        cache: Cache | None,
        scratch: Path,
    ) -> None:
        """`spare_width` floats are left free for each context of a window, for its readers.

        Records that fit neither on the device nor in the cache go to `scratch`.
        """
        self._backend, self._tokens, self._budget = backend, tokens, budget
        fitting = budget.resident_floats // (backend.record_width + spare_width)
        whole_shards = max(1, fitting // SHARD_CONTEXTS) * SHARD_CONTEXTS
        size = len(tokens) if len(tokens) <= fitting else min(len(tokens), whole_shards)
        self.spans = slices(len(tokens), size)
        self._window = torch.empty(size, backend.record_width, device=backend.model.device)
        self._held: slice | None = None
        self._key = _cache_key(backend, tokens)
        self._folder = self._choose_folder(cache, scratch)
        self._writer = ThreadPoolExecutor(1)
        self._writes: dict[int, Future[None]] = {}

    def windows(self, stage: str) -> Iterator[tuple[slice, Tensor]]:
        """Each window's contexts and records. The next one takes its place on the device."""
        for span in track(self.spans, stage):
            records = self._window[: span.stop - span.start]
            if span != self._held:
                self._held = None
                for slot, part in enumerate(records.split(SHARD_CONTEXTS)):
                    self._fill(slot, span.start // SHARD_CONTEXTS + slot, part)
                self._held = span
            yield span, records

    def close(self) -> None:
        self._writer.shutdown()
        while self._writes:
            self._writes.popitem()[1].result()

    def _choose_folder(self, cache: Cache | None, scratch: Path) -> Path | None:
        """Refuses at once what would fill the disk minutes from now."""
        size = len(self._tokens) * self._backend.record_width * FLOAT_BYTES
        size += math.ceil(len(self._tokens) / SHARD_CONTEXTS) * CHECKSUM_BYTES
        folder = cache.reserve(self._key, size) if cache else None
        if folder is None and len(self.spans) == 1:
            return None
        folder = folder or scratch / self._key
        with suppress(FileNotFoundError):  # Another run is writing or evicting the same entry.
            folder.mkdir(parents=True, exist_ok=True)
            held = sum(file.stat().st_size for file in folder.iterdir())
            if size > (room := shutil.disk_usage(folder).free + held):
                raise ReplicationError(
                    f"the clean pass needs {decimal(size)} in {folder.parent}, and there is "
                    f"room for {decimal(room)}; free some space or lower --contexts"
                )
        return folder

    def _fill(self, slot: int, shard: int, records: Tensor) -> None:
        if slot in self._writes:
            self._writes.pop(slot).result()
        path = self._folder / f"{shard}.records" if self._folder else None
        if path and self._read(path, records):
            return
        tokens = self._tokens[shard * SHARD_CONTEXTS :][:SHARD_CONTEXTS].to(records.device)
        self._budget.retrying(partial(self._record, tokens, records))
        if path:
            self._writes[slot] = self._writer.submit(self._write, path, records)

    def _record(self, tokens: Tensor, records: Tensor) -> None:
        for rows in slices(len(tokens), self._budget.tokens // tokens.shape[1]):
            records[rows] = self._backend.record(tokens[rows])

    def _read(self, path: Path, records: Tensor) -> bool:
        """Fill `records` from a file, if it is there and whole."""
        on_host = records if records.is_cpu else torch.empty(records.shape)
        with suppress(OSError), path.open("rb") as file:
            file.readinto(on_host.numpy().data)
            if file.read() == self._checksum(path, on_host):
                records.copy_(on_host)
                return True
        return False

    def _write(self, path: Path, records: Tensor) -> None:
        on_host = records.cpu()
        # The folder is gone if another run has just evicted it.
        with suppress(FileNotFoundError), replacing(path) as file:
            file.write(on_host.numpy().data)
            file.write(self._checksum(path, on_host))

    def _checksum(self, path: Path, records: Tensor) -> bytes:
        checksum = xxhash.xxh3_128(f"{self._key} {path.stem}".encode())
        checksum.update(records.numpy().data)
        return checksum.digest()


def _cache_key(backend: Backend, tokens: Tensor) -> str:
    model, libraries = backend.model, [version(name) for name in ("torch", "transformers")]
    settings = [backend.name, backend.steered, backend.downstream, backend.record_width]
    weights = model.digest(through=model.end if backend.end_width else backend.downstream)
    described = [MEASUREMENT, libraries, weights, model.device.type, settings]
    return digest(described, {"tokens": tokens})
