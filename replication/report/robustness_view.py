"""The headline outcomes under each variant: their table and their specification curve."""

from collections.abc import Iterator
from functools import partial

from replication.judge.robustness import (
    CURVES,
    GIVEN_CROWDING,
    SAMPLE_SIZE,
    SAMPLES,
    Probes,
    Specification,
)
from replication.report import figures, grids, wording
from replication.report.blocks import Block, Cell, Grid, Picture, Section, Text

CAPTION = (
    f"The specification curve. Above: rho with collateral of {', of '.join(CURVES)}, with its "
    "95% interval, under each variant, sorted by the first. Below: the choices that each "
    "variant made. Blue: the study itself. Red: an outcome turns. Grey: a placebo."
)


def section(probes: Probes, title: str = "How far do the outcomes hold?") -> Section:
    first = probes.specifications[0]
    header = ["variant", *(result.id for result in first.results), GIVEN_CROWDING]
    grid = Grid(header, [_row(one) for one in probes.specifications], "matrix")
    blocks: list[Block] = [Text(_lead(probes)), grid]
    blocks += [Text(note, tone="aside") for note in _notes(probes)]
    curve = Picture("specification-curve", CAPTION, partial(figures.specification_curve, probes))
    return Section(title, blocks, [curve])


def label(one: Specification) -> str:
    if one.changed is None:
        return "the study itself"
    return f"{'placebo: ' if one.is_placebo else ''}{one.changed} {one.choices[one.changed]}"


def _lead(probes: Probes) -> str:
    variants = [one for one in probes.specifications if one.changed and not one.is_placebo]
    lead = (
        "Each variant measures the same features with one choice changed, and is judged on "
        "direction alone. Each cell has a rho."
    )
    if probes.specifications[0].changed:
        return lead  # The study's own table is missing, so nothing can turn.
    turning = sum(bool(one.turned) for one in variants)
    return (
        f"{lead} In {turning} of {len(variants)} an outcome turns, which means that it differs "
        "from the study's own. Those come first, with such outcomes marked."
    )


def _row(one: Specification) -> list[Cell]:
    partial_rho = one.estimates.get(GIVEN_CROWDING)
    return [
        Cell(label(one)),
        *(grids.estimate_cell(result, result.id in one.turned) for result in one.results),
        Cell(wording.number(partial_rho.value if partial_rho else None, 2)),
    ]


def _notes(probes: Probes) -> Iterator[str]:
    """What the table leaves out: the placebo's range, and the luck of the sample."""
    own = probes.specifications[0]
    for one in (one for one in probes.specifications if one.is_placebo):
        yield (
            "A placebo steers along directions that are not features, and speaks only for the "
            "range of crowding that they cover: {:.2f} to {:.2f}, against the features' {:.2f} to "
            "{:.2f} (middle 90%).".format(*one.crowding_range, *own.crowding_range)
        )
    if probes.sample_outcomes:
        shares = [
            f"{id_} {', '.join(f'{outcome} {100 * share:g}%' for outcome, share in shares.items())}"
            for id_, shares in probes.sample_outcomes.items()
        ]
        yield (
            f"Outcomes in {SAMPLES} samples of {SAMPLE_SIZE} from all {probes.eligible:,} eligible "
            f"features: {'; '.join(shares)}."
        )
