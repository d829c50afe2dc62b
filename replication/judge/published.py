"""The public record: all that the follow-up measured on the published SAEs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from replication.judge.assessment import Assessment
from replication.judge.estimates import Points
from replication.judge.evidence import Evidence, Publication
from replication.judge.pooling import pool
from replication.judge.published_tables import PublishedList, RandomTable
from replication.judge.robustness import COLUMNS, RAW_COUNT, Probes, Variant, judge_variants
from replication.judge.table_files import table_of_frame
from replication.judge.tables import Table
from replication.run_folder.store import sha256
from replication.statistics.correlation import Correlation
from replication.statistics.estimate import Estimate


@dataclass(frozen=True)
class RandomDirections:
    """How the null share of random unit directions bears on what steering along them does."""

    name: str
    has_null_direction: bool
    points: Points
    """Each direction's null share and collateral."""
    with_collateral: Estimate
    with_effect: Estimate


class PublishedRecord(list[Assessment]):
    """An assessment for each setting, with the tables that are not samples of a setting."""

    def __init__(
        self, assessments: Iterable[Assessment], listed: PublishedList, tables: Mapping[str, Table]
    ) -> None:
        super().__init__(assessments)
        self.repository = listed.repository
        self.missing = [entry.file for entry in listed.tables if entry.file not in tables]
        """The files that a folder of tables lacked."""
        self.random = [
            _random(one, tables[one.file]) for one in listed.random if one.file in tables
        ]
        variants = list(_variants(listed, tables))
        self.probes = None
        """The headline claims on GPT-2 under other protocols."""
        if any(change for change, _ in variants):
            self.probes = Probes(judge_variants(listed.choices | RAW_COUNT, variants))


def published_evidence(
    listed: PublishedList, tables: Mapping[str, Table], folder: Path | None
) -> Iterator[Evidence]:
    """The evidence of each setting that has a table. Several samples are pooled."""
    for setting in listed.settings:
        samples = []
        for entry in setting.tables:
            if table := tables.get(entry.file):
                source = Publication(listed.repository, listed.address_of(entry), setting, folder)
                name, digest = entry.name or setting.name, sha256(table.path)
                samples.append(
                    Evidence(
                        name, table.path, table, setting.study, sha256=digest, publication=source
                    )
                )
        if len(samples) > 1:
            yield replace(pool(samples, setting.name), publication=samples[0].publication)
        else:
            yield from samples


def _variants(listed: PublishedList, tables: Mapping[str, Table]) -> Iterator[Variant]:
    if own := tables.get(listed.settings[0].tables[0].file):
        yield {}, own
        if "effect" in own:
            frame = pd.DataFrame({name: own.numbers(name) for name in COLUMNS})
            frame["collateral"] /= own.numbers("effect")
            yield {"collateral": "per effect"}, table_of_frame(frame)
    for entry in listed.variants:
        if entry.file in tables:
            yield {entry.choice: entry.value}, tables[entry.file]


def _random(entry: RandomTable, table: Table) -> RandomDirections:
    """Draw the directions again. Null share is |sum of entries| / (norm x sqrt(width))."""
    drawn = np.random.default_rng(entry.seed).standard_normal((len(table), entry.width))
    rows = drawn[table.numbers("feature").argsort().argsort()]
    shares = abs(rows.sum(1)) / np.linalg.norm(rows, axis=1) / entry.width**0.5
    with_collateral, with_effect = (
        Correlation(("null share", shares), (name, table.numbers(name))).estimate()
        for name in ("collateral", "effect")
    )
    points = Points(shares, table.numbers("collateral"))
    name = entry.name or entry.file
    return RandomDirections(name, entry.has_null_direction, points, with_collateral, with_effect)
