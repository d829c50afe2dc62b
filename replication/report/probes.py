"""The table of a probed run's outcomes under each variant, and the words around it."""

from replication.judge.probes import (
    CURVES,
    GIVEN_CROWDING,
    SAMPLE_SIZE,
    SAMPLES,
    Probes,
    Specification,
)

TITLE = "How far do the outcomes hold?"


def label(one: Specification) -> str:
    if one.changed is None:
        return "the study itself"
    return f"{'placebo: ' if one.is_placebo else ''}{one.changed} {one.choices[one.changed]}"


def header(probes: Probes) -> list[str]:
    return ["variant", *(result.id for result in probes.specifications[0].results), GIVEN_CROWDING]


def lead(probes: Probes) -> str:
    variants = [one for one in probes.specifications[1:] if not one.is_placebo]
    turning = sum(bool(one.turned) for one in variants)
    return (
        f"Each variant measures the same features with one choice changed. In {turning} of "
        f"{len(variants)} an outcome turns, which means that it differs from the study's own. "
        "Those come first, with such outcomes marked. Each cell has a rho."
    )


def estimates(one: Specification) -> list[str]:
    """A cell's number for each claim, and then that of frequency given crowding."""
    found = [*(result.estimate for result in one.results), one.estimates.get(GIVEN_CROWDING)]
    return [f"{estimate.value:z.2f}" if estimate else "-" for estimate in found]


def notes(probes: Probes) -> list[str]:
    """What the table leaves out: the placebo's range, and the luck of the sample."""
    own, found = probes.specifications[0], []
    for one in (one for one in probes.specifications if one.is_placebo):
        found.append(
            "A placebo steers along directions that are not features, and speaks only for the "
            "range of crowding that they cover: {:.2f} to {:.2f}, against the features' {:.2f} to "
            "{:.2f} (middle 90%).".format(*one.crowding_range, *own.crowding_range)
        )
    if probes.luck:
        shares = [
            f"{id_} {', '.join(f'{outcome} {100 * share:g}%' for outcome, share in shares.items())}"
            for id_, shares in probes.luck.items()
        ]
        found.append(
            f"Outcomes in {SAMPLES} samples of {SAMPLE_SIZE} from all {probes.eligible:,} eligible "
            f"features: {'; '.join(shares)}."
        )
    return found


def caption() -> str:
    return (
        f"The specification curve. Above: rho with collateral of {', of '.join(CURVES)}, with its "
        "95% interval, under each variant, sorted by the first. Below: the choices that each "
        "variant made. Blue: the study itself. Red: an outcome turns. Grey: the placebo."
    )
