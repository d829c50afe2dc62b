"""Claiming, filling and reading a run folder."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from replication.documents import validate
from replication.errors import ReplicationError, cause
from replication.files import UNFINISHED_SUFFIX, replacing, write_text
from replication.progress import say
from replication.run_folder.manifest import FORMAT_VERSION, MEASUREMENT, Manifest, migrated

MANIFEST = "manifest.json"
FEATURES = "features.csv"
SELECTION = "selection.npz"
DETAILS = "details.npz"
TEXTS = "contexts.json"
RANDOM = "random.csv"
PREDICTED = "predicted.csv"
PROBES = "probes.csv"
POPULATION = "population.csv"
LOCK = ".lock"
WORK = ".work"
# What a file browser leaves in a folder that is otherwise empty.
LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
LEADING_COLUMNS = [
    *("feature", "crowding", "frequency", "act_mag"),
    *("collateral", "collateral_visible", "null_share"),
]


def sha256(path: Path) -> str:
    """A file's hash, as a manifest records it."""
    return hashlib.sha256(_content(path)).hexdigest()


def _content(path: Path) -> bytes:
    data = path.read_bytes()
    # Git on Windows rewrites the line ends of a committed run folder.
    return data if path.suffix == ".npz" else data.replace(b"\r\n", b"\n")


def _is_unaltered(path: Path, expected: str) -> bool:
    """Whether a file has this hash, but for the final newline that editors add and remove."""
    data = _content(path)
    forms = [data]
    if path.suffix != ".npz":
        forms += [data.removesuffix(b"\n"), data + b"\n"]
    return any(hashlib.sha256(form).hexdigest() == expected for form in forms)


class RunFolder:
    """A folder that holds one run, or is about to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / WORK
        """Holds what an unfinished run has done so far."""

    def manifest(self) -> Manifest | None:
        path = self.path / MANIFEST
        if not path.is_file():
            return None
        try:
            data = json.loads(path.read_bytes())
        except ValueError as error:
            raise ReplicationError(f"{path}: not valid JSON: {cause(error)}") from error
        data = migrated(data) if isinstance(data, dict) else {}
        if (version := data.get("format_version")) != FORMAT_VERSION:
            raise ReplicationError(
                f"{path}: format_version is {version}, and this release reads "
                f"1 to {FORMAT_VERSION}; if a later release wrote it, upgrade"
            )
        return validate(Manifest, data, path)

    def finished(self) -> Manifest:
        """The manifest of a run that is whole and unaltered."""
        manifest = self.manifest()
        if manifest is None:
            raise ReplicationError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        if manifest.findings is None or FEATURES not in manifest.files:
            raise ReplicationError(
                f"{self.path} holds an unfinished run; resume it with: {manifest.command}"
            )
        for name, expected in manifest.files.items():
            path = self.path / name
            if not path.is_file() or not _is_unaltered(path, expected):
                problem = "no longer matches" if path.is_file() else "is missing, though it is in"
                raise ReplicationError(
                    f"{path} {problem} the run's manifest; restore it, or measure again into "
                    "another folder with --out"
                )
        return manifest

    def refuse_other_contents(self, name: str, settings: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but a run with these settings."""
        if self.path.exists() and not self.path.is_dir():
            raise ReplicationError(f"{self.path} is a file; choose a folder for --out")
        # Listed before the manifest is read: a run that starts meanwhile writes its manifest first.
        others = [
            path
            for path in self.path.glob("*")
            if path.name not in (LOCK, *LITTER) and path.suffix != UNFINISHED_SUFFIX
        ]
        if manifest := self.manifest():
            if manifest.measurement != MEASUREMENT:
                raise ReplicationError(
                    f"{self.path} holds a run of a release that measured differently, which "
                    "`replication check` and `rank` still read; choose another --out"
                )
            held = {"study": manifest.name, **manifest.settings}
            for key, value in {"study": name, **settings}.items():
                if held.get(key, value) != value:
                    raise self._other_run(f"{key}: {held[key]}, not {value}")
        elif others:
            raise ReplicationError(
                f"{self.path} holds files that are not a run's; choose an empty or new --out"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            say(f"Waiting for another run that is using {self.path}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def claim(self, wanted: Manifest) -> Manifest:
        """The manifest to go on from: the folder's own if it is of the same run. Hold the lock."""
        held = self.manifest()
        if held is None:
            self.save(wanted, {})
            return wanted
        if held.identity != wanted.identity:
            differing = [
                key for key, hash_ in wanted.hashes.items() if held.hashes.get(key) != hash_
            ]
            if held.device != wanted.device:
                differing.append("device")
            raise self._other_run(f"not the same {', '.join(differing) or 'study'}")
        return held if held.findings is None else self.finished()

    def save(self, manifest: Manifest, files: Mapping[str, Any]) -> None:
        """Write texts, tables and dicts of arrays, and then the manifest that vouches for them."""
        for name, content in files.items():
            if isinstance(content, dict):
                with replacing(self.path / name) as file:
                    np.savez_compressed(file, **content)
            elif isinstance(content, str):
                write_text(self.path / name, content)
            else:
                write_text(self.path / name, content.to_csv(index=False, lineterminator="\n"))
        manifest.files |= {name: sha256(self.path / name) for name in files}
        write_text(self.path / MANIFEST, manifest.model_dump_json(indent=2) + "\n")

    def tidy(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        for draft in self.path.glob(f".*{UNFINISHED_SUFFIX}"):
            draft.unlink(missing_ok=True)

    def abandon(self) -> None:
        """Free the folder of a run that was refused before it steered anything."""
        self.tidy()
        (self.path / MANIFEST).unlink()

    def _other_run(self, difference: str) -> ReplicationError:
        return ReplicationError(
            f"{self.path} holds a run with other settings ({difference}); choose another --out"
        )


def table_of(columns: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
    """The columns of one dimension, with the headline ones first."""
    table = pd.DataFrame({name: values for name, values in columns.items() if values.ndim == 1})
    return table.filter(list(dict.fromkeys([*LEADING_COLUMNS, *table])))
