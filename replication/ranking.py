"""Features ranked by how cleanly they steer: a run's by collateral, or an SAE's by crowding."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from replication.errors import ReplicationError
from replication.folder import store
from replication.statistics.estimate import Z_95


def rank_run(path: Path, features: Sequence[int] | None) -> pd.DataFrame:
    """A run's features from the lowest collateral on, with what each moves and where it fires."""
    manifest = store.RunFolder(path).finished()
    measured = pd.read_csv(path / store.FEATURES)
    if unknown := sorted(set(features or []) - set(measured["feature"])):
        raise ReplicationError(
            f"{path} did not steer feature {unknown[0]}; measure it by a new run with "
            f"--feature-ids {','.join(map(str, features or []))}"
        )
    with np.load(path / store.DETAILS) as details, np.load(path / store.SELECTION) as selection:
        moved, moved_by, contexts = details["moved"], details["moved_by"], selection["contexts"]
        activations = details["top_activations"]
    texts = json.loads((path / store.TEXTS).read_bytes())

    margin = Z_95 * measured["collateral_se"]
    table = measured[["feature", "collateral"]].assign(
        low=(measured["collateral"] - margin).clip(lower=0),
        high=measured["collateral"] + margin,
        **measured.filter(["effect", "stability", "crowding", "frequency"]),
        moves_most=[_listed(ids, changes) for ids, changes in zip(moved, moved_by, strict=True)],
    )
    for place, values in enumerate(activations.T):
        # The activation leads, so that no spreadsheet takes the text for a formula.
        table[f"context_{place + 1}"] = [
            f"({value:.3g}) {texts[str(number)]}" if value > 0 else ""
            for value, number in zip(values, contexts[:, place], strict=True)
        ]
    if features is not None:
        table = table[table["feature"].isin(features)]
    ranked = table.sort_values(["collateral", "feature"], ignore_index=True)
    return with_links(ranked, manifest.findings.neuronpedia_id if manifest.findings else None)


def _listed(ids: Sequence[int], changes: Sequence[float]) -> str:
    pairs = zip(ids, changes, strict=True)
    return ", ".join(f"{id_} ({change:.2g})" for id_, change in pairs if change > 0)


def rank_dictionary(
    source: str, features: Sequence[int] | None, device: object, given: object = None
) -> pd.DataFrame:
    """An SAE's features from the least crowded on. `given` is the SAE, if it is already loaded."""
    from replication.measure.state import own_state  # It imports torch.

    with own_state(device) as chosen:
        from replication.measure.crowding import dictionary_crowding

        ids, crowding, neuronpedia_id = dictionary_crowding(source, given, features, chosen)
    table = pd.DataFrame({"feature": ids, "crowding": crowding})
    return with_links(table.sort_values(["crowding", "feature"], ignore_index=True), neuronpedia_id)


def with_links(table: pd.DataFrame, neuronpedia_id: str | None) -> pd.DataFrame:
    """The table with each feature's Neuronpedia page, if the SAE has one."""
    if not neuronpedia_id:
        return table
    base = f"https://www.neuronpedia.org/{quote(neuronpedia_id)}"
    return table.assign(neuronpedia=[f"{base}/{feature}" for feature in table["feature"]])
