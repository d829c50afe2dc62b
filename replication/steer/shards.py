"""The records of a clean pass on disk: a file for each shard of contexts, with a checksum."""

import shutil
from contextlib import suppress
from pathlib import Path

import torch
import xxhash
from rich.filesize import decimal as size_text
from torch import Tensor

from replication.errors import ReplicationError
from replication.files import replacing

SHARD_CONTEXTS = 128
CHECKSUM_BYTES = 16


class Shards:
    """A file is the raw floats, then their checksum. Neither step holds up other threads."""

    def __init__(self, folder: Path, key: str, size: int) -> None:
        """Refuses at once what would fill the disk minutes from now."""
        self._folder, self._key = folder, key
        with suppress(FileNotFoundError):  # Another run is writing or evicting the same entry.
            folder.mkdir(parents=True, exist_ok=True)
            held = sum(file.stat().st_size for file in folder.iterdir())
            if size > (room := shutil.disk_usage(folder).free + held):
                raise ReplicationError(
                    f"the clean pass needs {size_text(size)} in {folder.parent}, and there is "
                    f"room for {size_text(room)}; free some space or lower --contexts"
                )

    def read(self, shard: int, records: Tensor) -> bool:
        """Fill `records` from a shard, if it is there and whole."""
        on_host = records if records.is_cpu else torch.empty(records.shape)
        try:
            with self._path(shard).open("rb") as file:
                file.readinto(on_host.numpy().data)
                if file.read() != self._checksum(shard, on_host):
                    return False
        except OSError:
            return False
        if on_host is not records:
            records.copy_(on_host)
        return True

    def write(self, shard: int, records: Tensor) -> None:
        on_host = records.cpu()
        # The folder is gone if another run has just evicted it.
        with suppress(FileNotFoundError), replacing(self._path(shard)) as file:
            file.write(on_host.numpy().data)
            file.write(self._checksum(shard, on_host))

    def _path(self, shard: int) -> Path:
        return self._folder / f"{shard}.records"

    def _checksum(self, shard: int, records: Tensor) -> bytes:
        checksum = xxhash.xxh3_128(f"{self._key} {shard}".encode())
        checksum.update(records.numpy().data)
        return checksum.digest()
