"""Features or directions in order: by their damage, their collateral, or another column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replication.errors import ReplicationError, suggestion
from replication.judge.claims import column_name
from replication.ranking.descriptions import descriptions_of, quoted, with_links
from replication.run_folder import store
from replication.run_folder.manifest import Manifest
from replication.run_folder.store import table_of
from replication.statistics.estimate import Z_95
from replication.study.schema import NOTHING_VISIBLE

PREDICTED = "damage_predicted"
# More is better in these. In all others less is better, or neither is, and the lowest comes first.
HIGHEST_FIRST = re.compile(
    r"(fresh_)?(on_target.*|broad_per_damage.*|stability.*|pairwise_cosine.*|effect|cleanliness|screen.*)"
)
DAMAGE_COLUMNS = [
    *("damage", "damage_se", "loss_rise"),
    *("on_target", "on_target_per_damage", "broad_per_damage"),
]
OTHER_COLUMNS = ["effect", "stability", "crowding", "frequency", "null_share", "dose"]
SEPARATORS = {"promotes": " ", "moves_most": ", "}


@dataclass(frozen=True)
class Ranking:
    """A table in order, and what its reader must be told of it."""

    rows: pd.DataFrame
    """`promotes` and `moves_most` hold lists."""
    by: str
    manifest: Manifest | None = None
    random: pd.DataFrame | None = None
    """The same columns for random directions at the same dose."""
    random_places: tuple[int, int] | None = None
    """How many rows come before the best of those, and before the median one."""

    @property
    def is_highest_first(self) -> bool:
        return bool(HIGHEST_FIRST.fullmatch(self.by))

    @property
    def count(self) -> str:
        """The column of which `low` and `high` are the interval."""
        return _collateral_column(self.rows, self.by)

    @property
    def table(self) -> pd.DataFrame:
        """The rows, with each list as one text."""
        lists = [name for name in SEPARATORS if name in self.rows]
        return self.rows.assign(**{one: self.rows[one].str.join(SEPARATORS[one]) for one in lists})


def rank_run(path: Path, features: Sequence[int] | None, by: str | None) -> Ranking:
    """A run's features, with what each promotes, what it moves and where it fires."""
    manifest = store.RunFolder(path).finished()
    measured = pd.read_csv(path / store.FEATURES)
    by = _chosen_column(by, measured, path)
    measured = _at_dose_of(by, measured)
    count = _collateral_column(measured, by)
    if count in measured:
        margin = Z_95 * measured[f"{count}_se"]
        measured["low"] = (measured[count] - margin).clip(lower=0)
        measured["high"] = measured[count] + margin
    shown = ["feature", by, *DAMAGE_COLUMNS, count, "low", "high", "collateral", *OTHER_COLUMNS]
    table = measured.filter(list(dict.fromkeys(shown))).assign(**descriptions_of(path))
    if by == PREDICTED:
        whole = pd.read_csv(path / store.PREDICTED).set_index("feature")
        table = table.set_index("feature").reindex(whole.index).assign(**whole).reset_index()
    if features is not None:
        check_steered(path, features, table["feature"])
        table = table[table["feature"].isin(features)]
    if manifest.study["directions"] != "decoder":
        table = table.assign(placebo=manifest.study["directions"])
    elif manifest.findings:
        table = with_links(table, manifest.findings.neuronpedia_id)
    random = pd.read_csv(path / store.RANDOM) if "damage" in measured else None
    return _ordered(table, by, None if random is None else _at_dose_of(by, random), manifest)


def _at_dose_of(by: str, table: pd.DataFrame) -> pd.DataFrame:
    """Ordered by a column of another dose, such as damage_at_0.8, a table is all at that dose."""
    name, _, dose = by.partition("_at_")
    if not dose or name not in DAMAGE_COLUMNS:
        return table
    columns = {one: table[f"{one}_at_{dose}"] for one in DAMAGE_COLUMNS if one in table}
    return table.assign(dose=float(dose), **columns)


def check_steered(path: Path, features: Sequence[int], steered: "pd.Series[int]") -> None:
    if unknown := sorted(set(features) - set(steered)):
        raise ReplicationError(
            f"{path} did not steer feature {unknown[0]}; measure it by a new run with "
            f"--feature-ids {','.join(map(str, features))}"
        )


def rank_measured(
    columns: Mapping[str, NDArray[Any]], random: pd.DataFrame, by: str | None
) -> Ranking:
    """A caller's own directions, from their columns."""
    table = table_of(columns)
    by = _chosen_column(by, table, "directions")
    promotes = pd.Series([quoted(tokens) for tokens in columns["promoted_texts"]])
    return _ordered(table.assign(promotes=promotes), by, random)


def rank_dictionary(
    source: str, features: Sequence[int] | None, by: str | None, device: object, given: object
) -> Ranking:
    """An SAE's features from the least crowded on. `given` is the SAE, if it is already loaded."""
    if by and column_name(by) != "crowding":
        raise ReplicationError(f"--by: an SAE alone has only crowding; rank a run to use '{by}'")

    from replication.device.settings import float32_on  # It imports torch.

    with float32_on(device) as chosen:
        from replication.ranking.dictionary import dictionary_crowding

        table, neuronpedia_id = dictionary_crowding(source, given, features, chosen)
    return _ordered(with_links(table, neuronpedia_id), "crowding")


def _collateral_column(table: pd.DataFrame, by: str | None = None) -> str:
    """Only what the model can see is a side effect of steering it, unless `by` says otherwise."""
    is_visible = "collateral_visible" in table and by != "collateral"
    return "collateral_visible" if is_visible else "collateral"


def _chosen_column(by: str | None, table: pd.DataFrame, origin: object) -> str:
    if by is None:
        return "damage" if "damage" in table else _collateral_column(table)
    if column_name(by) not in table:
        raise ReplicationError(
            f"--by: {origin} has no column '{by}'; {suggestion(by, table.columns)} "
            "(--measure adds more)"
        )
    return column_name(by)


def _ordered(
    table: pd.DataFrame,
    by: str,
    random: pd.DataFrame | None = None,
    manifest: Manifest | None = None,
) -> Ranking:
    """Ties keep their order, which is that of the ids. Rows that steer nothing come last."""
    sign = -1 if HIGHEST_FIRST.fullmatch(by) else 1
    keys = (sign * table[by]).where(~_steers_nothing(table))
    table = table.loc[keys.sort_values(kind="stable").index].reset_index(drop=True)
    if random is None or by not in random:
        return Ranking(table, by, manifest, random)
    ours, theirs = np.sort(keys), sign * random[by].to_numpy()
    table["beats_random"] = (ours[:, None] < theirs).mean(1)
    places = int((ours < theirs.min()).sum()), int((ours < np.median(theirs)).sum())
    return Ranking(table, by, manifest, random, places)


def _steers_nothing(table: pd.DataFrame) -> "pd.Series[bool]":
    """Rows of zeros, which line up with no other row, and rows along the null direction."""
    found = table.reindex(columns=["crowding", "null_share", PREDICTED])
    return (
        found["crowding"].eq(0) | found["null_share"].ge(NOTHING_VISIBLE) | found[PREDICTED].eq(0)
    )
