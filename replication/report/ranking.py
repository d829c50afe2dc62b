"""A ranking, as lines for the terminal and as CSV."""

import csv
from collections.abc import Iterator

import pandas as pd

from replication.report.terminal import aligned, wrapped
from replication.report.wording import printable

SHOWN_CHARACTERS = 80
CROWDING_CAVEAT = (
    "Crowding predicts collateral on some dictionaries only: on the published GPT-2 SAEs, and not "
    "on the published Pythia-70M ones. Measure yours with `replication run` and rank that run."
)
LABELS_ADVICE = "Effect and stability were not measured; a new run with --measure labels adds them."


def as_csv(ranking: pd.DataFrame) -> str:
    # By default a carriage return is left unquoted, and readers take it for the end of a row.
    return ranking.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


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
