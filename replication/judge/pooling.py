"""Samples of one dictionary under one protocol, as one larger sample."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from replication.errors import ReplicationError
from replication.judge.evidence import Evidence, told_apart
from replication.judge.tables import Table
from replication.run_folder import store
from replication.run_folder.manifest import Manifest
from replication.study.schema import SAMPLE_KEYS, WEIGHT_KEYS, Study

POOL = Path("<pool>")
# Room for a table that was rounded to three decimals. Two dictionaries differ by about 0.05.
CROWDING_TOLERANCE = 1e-3
# Under one firing in 2,048 contexts. Float32 can flip a firing, so a few features may differ.
FREQUENCY_TOLERANCE, DIFFERING_SHARE = 1e-4, 0.05
# Room for an alpha or a dose that was kept in float32, or rounded to four digits.
PUSH_TOLERANCE = 1e-3
# Two samples of one population are wrongly refused about three times in a million.
UNLIKE_P = 1e-6


def pool(samples: Sequence[Evidence], name: str = "pool") -> Evidence:
    """Each feature once, with its rows averaged where it was drawn more than once."""
    if len(samples) < 2:
        raise ReplicationError("a pool needs two or more run folders or tables")
    samples = told_apart(samples)
    frames = [_by_feature(sample.table) for sample in samples]
    for (one, ours), (other, theirs) in combinations(zip(samples, frames, strict=True), 2):
        if one.manifest and other.manifest:
            difference = _between_runs(one, one.manifest, other, other.manifest)
        elif one.study and other.study and one.study != other.study:
            difference = f"they are of different studies, {one.study} and {other.study}"
        else:
            difference = (
                _between_pushes("alpha", ours, theirs)
                or _between_shared_features(ours, theirs)
                or _between_spreads(ours, theirs)
            )
        difference = _between_pushes("dose", ours, theirs) or difference
        if difference:
            raise ReplicationError(f"{one.name} and {other.name} cannot be pooled: {difference}")

    rows = pd.concat(frames, join="inner").groupby(level="feature", sort=False)
    lowest, highest = rows.min(), rows.max()
    # A mean of equal values can round to another one, which would break a tie in rank.
    merged = rows.mean().mask(lowest == highest, lowest).reset_index()
    differs = (lowest < highest).any()
    table = Table(POOL, merged.set_axis(merged.index + 1), "row")
    studies = {sample.study for sample in samples}
    study = studies.pop() if len(studies) == 1 else None
    return Evidence(
        name, POOL, table, study, samples=tuple(samples), averaged=frozenset(differs.index[differs])
    )


def _by_feature(table: Table) -> pd.DataFrame:
    """The table's columns as numbers, indexed by feature id."""
    if "feature" not in table:
        raise ReplicationError(f"pooling needs feature ids: {table.missing('feature')}")
    names = table.cells.columns.drop_duplicates(keep=False).drop("feature")
    columns = {name: table.numbers_or_nan(name) for name in names}
    return pd.DataFrame(columns, index=pd.Index(table.ids(), name="feature"))


def _between_runs(one: Evidence, ours: Manifest, other: Evidence, theirs: Manifest) -> str | None:
    if ours.measurement != theirs.measurement:
        return "they are of releases that measured differently"
    for key in WEIGHT_KEYS:
        if ours.hashes.get(key) != theirs.hashes.get(key):
            return f"their '{key}' weights differ"
    # Weights and text are compared by content, since their paths may differ.
    skipped = {*SAMPLE_KEYS, *WEIGHT_KEYS, "corpus", "fresh_contexts"}
    for key in sorted(Study.model_fields.keys() - skipped):
        first, second = ours.settings[key], theirs.settings[key]
        if first != second:
            return f"their protocols differ in {key}: {first} and {second}"
    with np.load(one.path / store.SELECTION) as a, np.load(other.path / store.SELECTION) as b:
        if not np.array_equal(a["tokens"], b["tokens"]):
            return "they read different contexts"
    if ours.study["directions"] != "decoder" and ours.study["seed"] != theirs.study["seed"]:
        return "each seed draws its own random directions"
    return None


def _between_pushes(name: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """A table may state its alpha or its dose: one for all features, or one for each."""
    if name not in ours or name not in theirs:
        return None
    one, other = ours[name].dropna(), theirs[name].dropna()
    if one.nunique() > 1 and other.nunique() > 1:
        one, other = one.align(other, join="inner")
    else:
        one, other = one.quantile([0, 1]), other.quantile([0, 1])
    differs = (one - other).abs() > PUSH_TOLERANCE * other.abs()
    if not differs.any():
        return None
    return f"they state different {name}s, {one[differs].iloc[0]:g} and {other[differs].iloc[0]:g}"


def _between_shared_features(ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """The dictionary fixes a feature's crowding, and the contexts fix its frequency."""
    ours, theirs = ours.align(theirs, join="inner")
    gaps = (ours - theirs).abs()
    if "crowding" in gaps and (gaps["crowding"] > CROWDING_TOLERANCE).any():
        feature = gaps.index[int(gaps["crowding"].argmax())]
        return (
            f"feature {feature} has crowding "
            f"{ours['crowding'][feature]:.4f} and {theirs['crowding'][feature]:.4f}, so they are "
            "not of one dictionary"
        )
    if "frequency" in gaps:
        differing = int((gaps["frequency"] > FREQUENCY_TOLERANCE).sum())
        if differing > DIFFERING_SHARE * len(gaps):
            return (
                f"{differing} of their {len(gaps)} shared features differ in frequency, so they "
                "were not measured on the same contexts"
            )
    return None


def _between_spreads(ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """Tells apart tables that share no feature, or that differ in how they were steered."""
    from scipy.stats import ks_2samp

    for name in ("crowding", "frequency", "collateral"):
        if name in ours and name in theirs:
            one, other = ours[name].dropna(), theirs[name].dropna()
            if len(one) and len(other) and ks_2samp(one, other, method="asymp").pvalue < UNLIKE_P:
                return (
                    f"their {name} is distributed too differently (medians {one.median():.3g} and "
                    f"{other.median():.3g}) for samples of one dictionary under one protocol"
                )
    return None
