"""The folder that keeps clean passes between runs. Anything in it may vanish at any time."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from platformdirs import user_cache_path
from pydantic import BaseModel, Field

from replication.documents import validate
from replication.errors import ReplicationError

GIGABYTE = 10**9


class _Environment(BaseModel):
    REPLICATION_CACHE_DIR: str = ""
    REPLICATION_CACHE_GB: float = Field(default=10, ge=0, allow_inf_nan=False)


@dataclass(frozen=True)
class Entry:
    """One cached clean pass."""

    folder: Path
    size: int
    last_used: float


@dataclass(frozen=True)
class Cache:
    """A folder of entries, and the most bytes that they may take."""

    folder: Path
    cap: int

    @classmethod
    def of_user(cls) -> "Cache":
        settings = validate(_Environment, dict(os.environ), "environment")
        root = Path(settings.REPLICATION_CACHE_DIR or user_cache_path("replication")).expanduser()
        # A folder of our own, so that clearing it cannot touch the user's files.
        return cls(root / "clean-passes", int(settings.REPLICATION_CACHE_GB * GIGABYTE))

    def entries(self) -> list[Entry]:
        """Most recently used first."""
        entries = []
        for folder in self.folder.glob("*/"):
            with suppress(FileNotFoundError):  # Another run is writing or evicting it.
                size = sum(file.stat().st_size for file in folder.iterdir())
                entries.append(Entry(folder, size, folder.stat().st_mtime))
        return sorted(entries, key=lambda entry: -entry.last_used)

    def reserve(self, key: str, size: int) -> Path | None:
        """The folder for an entry, with the least recently used evicted; None if it cannot fit."""
        fits = size <= self.cap
        folder, total = self.folder / key, size if fits else 0
        for entry in self.entries():
            if not (fits and entry.folder == folder):
                total += entry.size
                if total > self.cap:
                    shutil.rmtree(entry.folder, ignore_errors=True)
                    total -= entry.size
        if not fits:
            return None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
            folder.touch()
        except FileNotFoundError:  # Another run has just evicted it.
            pass
        except OSError as error:
            raise ReplicationError(
                f"the cache {self.folder} cannot be written: {error.strerror}; set "
                "REPLICATION_CACHE_DIR to another folder, or use --no-cache"
            ) from error
        return folder

    def clear(self) -> None:
        for entry in self.entries():
            shutil.rmtree(entry.folder)
