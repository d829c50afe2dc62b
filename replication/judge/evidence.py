"""What claims are judged on: a run of ours, or a table that someone supplied."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from replication.errors import ReplicationError
from replication.folder import store
from replication.folder.manifest import Manifest
from replication.judge.tables import Table, read_table

OUTSIDE_TABLE = "outside table"


@dataclass(frozen=True)
class Evidence:
    name: str
    path: Path
    table: Table
    study: str | None
    """The study that it was run as, or is checked as."""
    manifest: Manifest | None = None
    population: Table | None = None
    """Every eligible feature, if the run was probed."""
    renames: tuple[tuple[str, str], ...] = ()

    @property
    def kind(self) -> str:
        return str(self.manifest.study["evidence"]) if self.manifest else OUTSIDE_TABLE

    @property
    def setting(self) -> str | None:
        """The study, unless an option took the run out of its setting."""
        return None if self.manifest and self.manifest.changed else self.study


def load_evidence(
    path: Path, study: str | None = None, renames: Mapping[str, str] | None = None
) -> Evidence:
    if not path.exists():
        raise ReplicationError(f"{path}: no such run folder or table")
    pairs = tuple((renames or {}).items())
    if not path.is_dir():
        return Evidence(path.name, path, read_table(path, renames), study, renames=pairs)
    manifest = store.RunFolder(path).finished()
    if study not in (None, manifest.name):
        raise ReplicationError(f"--study: {path} is a run of '{manifest.name}', not of '{study}'")
    if renames:
        raise ReplicationError(f"--column is for tables, and {path} is a run folder")
    table, population = read_table(path / store.FEATURES), None
    if manifest.probes:
        variants = read_table(path / store.PROBES).cells.drop(columns="feature")
        table = Table(table.path, pd.concat([table.cells, variants], axis="columns"))
        population = read_table(path / store.POPULATION)
    return Evidence(manifest.name, path, table, manifest.name, manifest, population)
