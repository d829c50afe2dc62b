"""A ranking, as lines for the terminal and as CSV."""

import csv
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from replication.report import wording
from replication.report.terminal import WIDTH, aligned, wrapped
from replication.report.wording import printable

if TYPE_CHECKING:
    from replication.ranking import Ranking

SHOWN_CHARACTERS = 80
INDENT = " " * 9
QUOTED = r'"(?:[^"\\]|\\.)*"'
SIDE_EFFECT = rf"\d+ \([^)]*\)(?: {QUOTED})*,?"
# With damage these stay in the CSV, so that the table fits a terminal.
LEFT_OUT = ["low", "high", "effect", "stability", "frequency", "null_share", "dose", "beats_random"]
CROWDING_CAVEAT = (
    "Crowding predicts collateral on some dictionaries only: on the published GPT-2 SAEs, and not "
    "on the published Pythia-70M ones. Measure yours with `replication run` and rank that run."
)
COLLATERAL_CAVEAT = (
    "Low collateral at so small a push does not show that a feature steers well: it may just do "
    "little. A new run with --measure damage ranks at real strengths, beside random directions, "
    "and shows the tokens that each feature promotes."
)
DAMAGE_LEGEND = (
    "damage: KL from the clean predictions, in nats. on_target: the probability that the promoted "
    "tokens gain. loss_rise: the rise in next-token loss."
)


def as_csv(ranking: pd.DataFrame) -> str:
    # By default a carriage return is left unquoted, and readers take it for the end of a row.
    return ranking.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


def render(ranking: "Ranking", top: int) -> Iterator[str]:
    table, by, manifest = ranking.table, ranking.by, ranking.manifest
    shown, first = table.head(top), "highest" if ranking.is_highest_first else "lowest"
    yield f"{len(shown)} of {len(table)} features, {first} {by} first."
    if manifest:
        yield from wrapped(wording.strength(manifest))
        yield from wrapped(wording.placebo_note(manifest))
    numbers = shown.select_dtypes("number").drop(columns="feature")
    if "damage" in table:
        numbers = numbers.drop(columns=[one for one in LEFT_OUT if one != by], errors="ignore")
    rows = [
        ["feature", *numbers],
        *(
            [str(id_), *map(_cell, row)]
            for id_, row in zip(shown["feature"], numbers.to_numpy(), strict=True)
        ),
    ]
    if ranking.random is not None:
        rows.append(["random", *map(_cell, ranking.random.median().reindex(numbers.columns))])
    header, *lines = aligned(rows, right=range(len(rows[0])))
    yield header
    for line, row in zip(lines, shown.to_dict("records"), strict=False):
        yield f"{line}  {row.get('neuronpedia', '')}".rstrip()
        yield from _described({str(k): v for k, v in row.items() if v and isinstance(v, str)})
    yield from lines[len(shown) :]
    for note in _notes(ranking):
        yield from wrapped(note)


def _cell(value: float) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:z.3f}"


def _described(texts: Mapping[str, str]) -> Iterator[str]:
    if "promotes" in texts:
        yield _packed("promotes:", re.findall(QUOTED, texts["promotes"]))[0]
    if "moves_most" in texts:
        twin = f", besides its twin {texts['twin']}" if "twin" in texts else ""
        yield from _packed(f"moves most{twin}:", re.findall(SIDE_EFFECT, texts["moves_most"]))
    for name, context in texts.items():
        if name.startswith("context_"):
            activation, _, text = context.partition(" ")
            yield printable(f"{INDENT}{activation} ...{text[-SHOWN_CHARACTERS:]}")


def _packed(lead: str, items: list[str]) -> list[str]:
    """Lines that break only between items, since a token's own spaces matter."""
    lines = [INDENT + lead]
    for item in map(printable, items):
        if len(lines[-1]) + len(item) >= WIDTH:
            lines.append(f"{INDENT} ")
        lines[-1] += f" {item}"
    return lines


def _notes(ranking: "Ranking") -> Iterator[str]:
    table = ranking.table
    if ranking.manifest is None:
        yield CROWDING_CAVEAT
        return
    if ranking.random is None:
        yield "low, high: the 95% interval of the count to their left, over the choice of contexts."
        yield COLLATERAL_CAVEAT
    else:
        note = f"random: the median of {len(ranking.random)} random directions at the same dose."
        if places := ranking.random_places:
            note += (
                f" Features that come before it: {places[1]} of {len(table)}. Before the best of "
                f"them: {places[0]}."
            )
        yield note
        yield DAMAGE_LEGEND
    if "null_share" in table and "collateral" in table:
        yield (
            "collateral is the paper's count, which includes changes that the model cannot see. "
            "collateral_visible leaves them out."
        )
    if "twin" in table:
        yield (
            "moves most: downstream features, each with its mean change where collateral is "
            "measured. A twin is the downstream SAE's own copy of the feature."
        )


def render_generations(generations: pd.DataFrame) -> Iterator[str]:
    for feature, rows in generations.groupby("feature", sort=False):
        yield f"\nFeature {feature}, steered at the run's dose, with the same random draws:"
        row: Any
        for row in rows.itertuples():
            yield printable(f"  {row.prompt}")
            yield from wrapped(f"    unsteered: {row.unsteered}", " " * 15)
            yield from wrapped(f"    steered:   {row.steered}", " " * 15)
