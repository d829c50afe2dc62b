"""What claims are judged on: a run of ours, a table that someone supplied, or a pool of either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from replication.errors import ReplicationError
from replication.judge.published_tables import PublishedSetting
from replication.judge.table_files import Frame, is_table, read_table, table_of_frame
from replication.judge.tables import Table
from replication.run_folder import store
from replication.run_folder.manifest import Manifest

OUTSIDE_TABLE = "outside table"


@dataclass(frozen=True)
class Publication:
    """Where one of the follow-up's tables comes from."""

    repository: str
    address: str
    setting: PublishedSetting
    folder: Path | None
    """The folder of tables that it was read from, if it was not downloaded."""


@dataclass(frozen=True)
class Supplied:
    """Columns of the user's own, joined to the evidence."""

    path: Path
    sha256: str | None
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Evidence:
    """A row for each feature, and what is known of how it was measured."""

    name: str
    path: Path
    """The run folder or file. A DataFrame and a pool have a name in angle brackets instead."""
    table: Table
    study: str | None
    """The study that it was run as, or is checked as."""
    manifest: Manifest | None = None
    population: Table | None = None
    """Every eligible feature, if the run was probed."""
    renames: tuple[tuple[str, str], ...] = ()
    """Pairs of our name for a column and the table's own."""
    sha256: str | None = None
    """Of a table's file."""
    publication: Publication | None = None
    samples: tuple["Evidence", ...] = ()
    """What a pool was made of."""
    averaged: frozenset[str] = frozenset()
    """The columns of a pool in which its samples gave some feature different values."""
    supplied: Supplied | None = None

    @property
    def first_run(self) -> Manifest | None:
        """Its manifest or, since the samples of a pool share their protocol, its first sample's."""
        return (self.samples[0] if self.samples else self).manifest

    @property
    def kind(self) -> str:
        """One of a study's kinds of evidence, or OUTSIDE_TABLE."""
        if self.manifest:
            return str(self.manifest.study["evidence"])
        kinds = {sample.kind for sample in self.samples}
        if not kinds or OUTSIDE_TABLE in kinds:
            return OUTSIDE_TABLE
        # Runs of one protocol differ in kind only if one of them was given its features.
        return kinds.pop() if len(kinds) == 1 else "changed setting"

    @property
    def lacks_downstream(self) -> bool:
        """Whether it is of runs with only a steered SAE, which cannot measure collateral."""
        if self.samples:
            return all(sample.lacks_downstream for sample in self.samples)
        if self.manifest:
            return not self.manifest.study["downstream"]
        # The table of such a run. In any other, a missing collateral is a mistake.
        names = set(self.table.cells.columns)
        return {"damage", "dose"} <= names and not any("collateral" in name for name in names)

    @property
    def setting(self) -> str | None:
        """The study, unless an option or another protocol took the evidence out of its setting."""
        if self.manifest and self.manifest.changed:
            return None
        if self.publication and not self.publication.setting.follows_study:
            return None
        if any(sample.setting is None for sample in self.samples):
            return None
        return self.study


def load_evidence(
    source: Path | Frame, study: str | None = None, renames: Mapping[str, str] | None = None
) -> Evidence:
    """A run folder, a table's file or a DataFrame. `renames` maps our column names to theirs."""
    pairs = tuple((renames or {}).items())
    if not isinstance(source, Path):
        table = table_of_frame(source, renames)
        return Evidence("DataFrame", table.path, table, study, renames=pairs)
    if not source.exists():
        raise ReplicationError(f"{source}: no such run folder or table")
    if is_table(source):
        table = read_table(source, renames)
        digest = store.sha256(source) if source.is_file() else None  # A pipe is read only once.
        return Evidence(source.name, source, table, study, renames=pairs, sha256=digest)
    if not (source / store.MANIFEST).exists() and any(source.glob("*.parquet")):
        raise ReplicationError(
            f"{source} is not a run folder; if it is one Parquet table, end its name in .parquet"
        )
    manifest = store.RunFolder(source).finished()
    if study not in (None, manifest.name):
        raise ReplicationError(f"--study: {source} is a run of '{manifest.name}', not of '{study}'")
    if renames:
        raise ReplicationError(f"--column is for tables, and {source} is a run folder")
    table, population = read_table(source / store.FEATURES), None
    if manifest.probes:
        variants = read_table(source / store.PROBES).cells.drop(columns="feature")
        table = Table(table.path, pd.concat([table.cells, variants], axis="columns"))
        population = read_table(source / store.POPULATION)
    return Evidence(manifest.name, source, table, manifest.name, manifest, population)


def told_apart(evidences: Sequence[Evidence]) -> list[Evidence]:
    """The same evidence, named by its path, or else numbered, where names are alike."""
    names = [one.name for one in evidences]
    paths = [one.path for one in evidences]
    renamed = []
    for number, one in enumerate(evidences, start=1):
        if names.count(one.name) == 1:
            renamed.append(one)
        elif paths.count(one.path) == 1:
            renamed.append(replace(one, name=str(one.path)))
        else:
            renamed.append(replace(one, name=f"{one.name} ({number})"))
    return renamed
