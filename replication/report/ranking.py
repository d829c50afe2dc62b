"""Features ranked by how cleanly they steer."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from replication.errors import ReplicationError
from replication.folder import store
from replication.report.terminal import aligned, wrapped
from replication.report.wording import printable
from replication.statistics.correlation import Z_95

SHOWN_CHARACTERS = 80
CROWDING_CAVEAT = (
    "Crowding predicts collateral on some dictionaries only: on the published GPT-2 SAEs, and not "
    "on the published Pythia-70M ones. Measure yours with `replication run` and rank that run."
)
LABELS_ADVICE = "Effect and stability were not measured; add `--measure labels` to the run."


def rank_run(path: Path, features: Sequence[int] | None) -> pd.DataFrame:
    manifest = store.RunFolder(path).finished()
    measured = pd.read_csv(path / store.FEATURES)
    if unknown := sorted(set(features or []) - set(measured["feature"])):
        raise ReplicationError(
            f"{path} did not steer feature {unknown[0]}; measure it by a run with "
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
        moves_most=[
            ", ".join(f"{id_} ({size:.2g})" for id_, size in zip(*row, strict=True) if size > 0)
            for row in zip(moved, moved_by, strict=True)
        ],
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


def with_links(table: pd.DataFrame, neuronpedia_id: str | None) -> pd.DataFrame:
    if not neuronpedia_id:
        return table
    base = f"https://www.neuronpedia.org/{quote(neuronpedia_id)}"
    return table.assign(neuronpedia=[f"{base}/{feature}" for feature in table["feature"]])


def render(ranking: pd.DataFrame, top: int) -> Iterator[str]:
    shown, is_measured = ranking.head(top), "collateral" in ranking
    numbers = shown.select_dtypes("number")
    cells = [
        [str(int(feature)), *(f"{value:.3f}" for value in values)]
        for feature, *values in numbers.to_numpy()
    ]
    header, *lines = aligned([list(numbers.columns), *cells], right=range(numbers.shape[1]))
    order = "measured collateral" if is_measured else "crowding"
    yield f"{len(shown)} of {len(ranking)} features, lowest {order} first."
    yield header
    for line, row in zip(lines, shown.to_dict("records"), strict=True):
        yield f"{line}  {row.get('neuronpedia', '')}".rstrip()
        if is_measured:
            yield f"         moves most: {row['moves_most'] or 'nothing'}"
            for name, context in row.items():
                if str(name).startswith("context_") and context:
                    activation, _, text = context.partition(" ")
                    yield printable(f"         {activation} ...{text[-SHOWN_CHARACTERS:]}")
    if not is_measured:
        yield from wrapped(CROWDING_CAVEAT)
        return
    yield "low, high: the 95% interval of collateral, over the choice of contexts."
    if "effect" not in ranking:
        yield LABELS_ADVICE
