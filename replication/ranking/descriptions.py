"""What a ranking says of a feature in words: its tokens, its side effects and its contexts."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from replication.run_folder import store


def descriptions_of(path: Path) -> dict[str, list[Any]]:
    """The columns of text. None opens with a user's text, which a spreadsheet might run."""
    with np.load(path / store.DETAILS) as saved, np.load(path / store.SELECTION) as selection:
        details = {name: saved[name] for name in saved if name != "steering_vector"}
        contexts = selection["contexts"]
    texts = json.loads((path / store.TEXTS).read_bytes())
    columns: dict[str, list[Any]] = {}
    if "promoted_texts" in details:
        columns["promotes"] = list(map(quoted, details["promoted_texts"]))
    if "side_effects" in details:
        ids, changes = details["side_effects"], details["side_effect_changes"]
        names = details.get("side_effect_texts", np.empty((*ids.shape, 0), str))
        columns["moves_most"] = list(map(_side_effects, ids, changes, names))
        columns["twin"] = [str(twin) if twin >= 0 else "" for twin in details["twin"][:, 0]]
    elif "moved" in details:  # Earlier releases kept only the size of a change.
        columns["moves_most"] = [
            [f"{id_} (±{size:.2g})" for id_, size in zip(*row, strict=True) if size]
            for row in zip(details["moved"], details["moved_by"], strict=True)
        ]
    for place, values in enumerate(details["top_activations"].T):
        columns[f"context_{place + 1}"] = [
            f"({value:.3g}) {texts[str(number)]}" if value > 0 else ""
            for value, number in zip(values, contexts[:, place], strict=True)
        ]
    return columns


def quoted(tokens: Sequence[str]) -> list[str]:
    return [json.dumps(token, ensure_ascii=False) for token in tokens]


def _side_effects(
    ids: Sequence[int], changes: Sequence[float], names: Sequence[Sequence[str]]
) -> list[str]:
    return [
        " ".join([f"{id_} ({change:+.2g})", *quoted(tokens)])
        for id_, change, tokens in zip(ids, changes, names, strict=True)
        if change
    ]


def with_links(table: pd.DataFrame, neuronpedia_id: str | None) -> pd.DataFrame:
    """The table with each feature's Neuronpedia page, if the SAE has one."""
    if not neuronpedia_id:
        return table
    base = f"https://www.neuronpedia.org/{quote(neuronpedia_id)}"
    return table.assign(neuronpedia=[f"{base}/{feature}" for feature in table["feature"]])
