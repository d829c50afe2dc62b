"""A ranking, as lines for the terminal and as CSV."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from rich.cells import cell_len

from replication.ranking.order import Ranking
from replication.report import caveats
from replication.report.terminal import WIDTH, aligned, wrapped
from replication.report.wording import printable

# The numbers that follow the one which gives the order, as far as a line has room.
WITH_DAMAGE = ("on_target", "damage")
WITHOUT_DAMAGE = ("low", "high", "collateral", "crowding", "frequency")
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
    "tokens gain."
)
DAMAGE_CAVEAT = (
    "Low damage does not show that a feature steers well: the gentlest seldom put their tokens "
    "into text. The first by --by broad_per_damage do, though some then repeat themselves."
)


def as_csv(ranking: pd.DataFrame) -> str:
    # By default a carriage return is left unquoted, and readers take it for the end of a row.
    return ranking.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


def render(ranking: Ranking, top: int, with_details: bool) -> Iterator[str]:
    """A line for each of the first rows and then, if asked, all else that is known of each."""
    shown, first = ranking.rows.head(top), "highest" if ranking.is_highest_first else "lowest"
    yield from wrapped(f"{len(shown)} of {len(ranking.rows)} features, {first} {ranking.by} first.")
    if run := ranking.manifest:
        dose = shown["dose"].iloc[0] if "dose" in shown else None
        yield from wrapped(f"{caveats.strength(run, dose)} {caveats.placebo_note(run)}")
    yield from _table(ranking, shown)
    if with_details:
        for row in shown.to_dict("records"):
            yield from _details(row)
    yield ""
    for note in _notes(ranking, with_details):
        yield from wrapped(note)


def _table(ranking: Ranking, shown: pd.DataFrame) -> Iterator[str]:
    others = WITH_DAMAGE if "damage" in shown else (ranking.count, *WITHOUT_DAMAGE)
    names = list(dict.fromkeys(["feature", ranking.by, *(one for one in others if one in shown)]))
    numbers = shown[names[1:]].to_numpy(float)
    rows = [names] + [
        [str(id_), *map(_cell, row)] for id_, row in zip(shown["feature"], numbers, strict=True)
    ]
    if ranking.random is not None:
        rows.append(["random", *map(_cell, ranking.random.median().reindex(names[1:]))])
    while len((lines := aligned(rows, right=range(len(rows[0]))))[0]) > WIDTH:
        rows = [row[:-1] for row in rows]
    promoted = [["promotes"], *shown["promotes"]] if "promotes" in shown else []
    for line, tokens in zip(lines, promoted, strict=False):
        yield _packed(f"{line} ", tokens if isinstance(tokens, list) else [])[0].rstrip()
    yield from lines[len(promoted) :]


def _cell(value: float) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:z.3f}"


def _details(row: Mapping[Any, Any]) -> Iterator[str]:
    known = {name: value for name, value in row.items() if pd.isna(value) is not True}
    yield ""
    yield f"Feature {row['feature']}  {known.get('neuronpedia', '')}".rstrip()
    numbers = [f"{name} {_cell(one)}" for name, one in known.items() if isinstance(one, float)]
    yield from _packed(" ", _listed(numbers))
    if "promotes" in known:
        yield from _packed("  promotes:", known["promotes"])
    if known.get("moves_most"):
        twin = f", besides its twin {known['twin']}" if known.get("twin") else ""
        yield from _packed(f"  moves most{twin}:", _listed(known["moves_most"]))
    for name, context in known.items():
        if name.startswith("context_") and context:
            activation, _, text = printable(context).partition(" ")
            lead = f"  fires {activation} ..."
            while cell_len(lead + text) > WIDTH:
                text = text[1:]
            yield lead + text


def _listed(items: Sequence[str]) -> list[str]:
    return [*(f"{item}," for item in items[:-1]), *items[-1:]]


def _packed(lead: str, items: Sequence[str]) -> list[str]:
    """Lines that break only between items, since a token's own spaces matter."""
    lines = [lead]
    for item in map(printable, items):
        if cell_len(f"{lines[-1]} {item}") > WIDTH:
            lines.append("   ")
        lines[-1] += f" {item}"
    return lines


def _notes(ranking: Ranking, with_details: bool) -> Iterator[str]:
    table = ranking.rows
    if "neuronpedia" in table and not with_details:
        yield f"Each feature's page: {table['neuronpedia'].iloc[0].rpartition('/')[0]}/FEATURE"
    if ranking.manifest is None:
        yield CROWDING_CAVEAT
        return
    shows_counts = "low" in table and (with_details or ranking.random is None)
    if shows_counts:
        yield f"low, high: the 95% interval of {ranking.count}, over the choice of contexts."
    if ranking.random is None:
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
        if ranking.by == "damage" and "broad_per_damage" in table:
            yield DAMAGE_CAVEAT
    if shows_counts and "collateral_visible" in table:
        yield (
            "collateral is the paper's count, which includes changes that the model cannot see. "
            "collateral_visible leaves them out."
        )
    if not with_details:
        yield "--feature-ids I,J shows what those features move and where they fire."
    elif "twin" in table:
        yield (
            "moves most: downstream features, each with its mean change where collateral is "
            "measured. A twin is the downstream SAE's own copy of the feature."
        )


def render_generations(generations: pd.DataFrame) -> Iterator[str]:
    for feature, rows in generations.groupby("feature", sort=False):
        yield f"\nFeature {feature}, steered at the run's dose, with the same random draws:"
        row: Any
        for row in rows.itertuples():
            yield from wrapped(f"  {row.prompt}", "  ")
            yield from wrapped(f"    unsteered: {row.unsteered}", " " * 15)
            yield from wrapped(f"    steered:   {row.steered}", " " * 15)
