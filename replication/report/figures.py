"""The figures of the page, as SVG."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replication.judge.probes import CURVES, Probes, Specification
from replication.judge.verdicts import Result
from replication.report import probes, wording
from replication.statistics.estimate import Floats

INK, BLUE, BAND, GREY, RULE = "#1c2330", "#2558a8", "#cfe3d3", "#667085", "#e4e7ec"
RED, PALE = "#c2361f", "#98a2b3"
MOST_POINTS, MOST_SCATTERS = 1500, 6
ROW_INCHES = 0.52
LONGEST_LABEL = 48


@dataclass(frozen=True)
class Picture:
    """An SVG image, and what it shows."""

    caption: str
    svg: bytes


@contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        mpl.rcdefaults()
        mpl.rcParams.update(
            {
                "font.size": 10,
                "text.parse_math": False,
                "text.color": INK,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.edgecolor": GREY,
                "svg.fonttype": "none",
                "svg.hashsalt": "replication",
            }
        )
        yield


def _svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def _interval_axes(labels: Sequence[tuple[str, str]], limits: Sequence[float], axis: str) -> Axes:
    """A row for each label, which stands above its interval so that a phone can show both."""
    height = ROW_INCHES * len(labels) + 0.6
    axes = Figure(figsize=(6, height)).add_axes((0.03, 0.55 / height, 0.94, 1 - 0.6 / height))
    finite = [0, *filter(math.isfinite, limits)]
    margin = max(0.02, (max(finite) - min(finite)) * 0.08)
    axes.set(xlim=(min(finite) - margin, max(finite) + margin), ylim=(len(labels) - 0.67, -0.67))
    axes.set(yticks=[], xlabel=axis)
    axes.spines.left.set_visible(False)
    axes.axvline(0, color=GREY, linewidth=0.6, linestyle=":")
    place = axes.get_yaxis_transform()
    for row, (label, note) in enumerate(labels):
        label = wording.printable(label)
        label = label if len(label) <= LONGEST_LABEL else f"{label[:LONGEST_LABEL]}…"
        axes.axhline(row + 0.33, color=RULE, linewidth=0.6)
        axes.text(0, row - 0.28, label, transform=place)
        axes.text(1, row - 0.28, note[:30], transform=place, ha="right", weight="bold")
    return axes


def _interval(axes: Axes, row: int, value: float, low: float, high: float) -> None:
    axes.plot([low, high], [row, row], color=INK, linewidth=1.6)
    axes.plot(value, row, "o", color=INK, markersize=6)


def _accepted_ranges(axes: Axes, row: int, result: Result, left: float, right: float) -> None:
    """What each test accepts. Limits on both sides make one band."""
    limits = []
    for test in result.criteria:
        if test.name == "matches":
            width = test.high - test.low
            axes.barh(row, width, 0.36, test.low, fill=False, edgecolor=BLUE, zorder=1.5)
        elif test.name == "retains":
            share = test.low if math.isfinite(test.low) else test.high
            axes.plot(share, row, "|", color=GREY, markersize=13, markeredgewidth=2)
        else:
            limits.append(test)
    if limits:
        low = max(left, *(test.low for test in limits))
        high = min(right, *(test.high for test in limits))
        axes.barh(row, max(high - low, 0), 0.36, low, color=BAND)


def forest(results: Sequence[Result]) -> Picture:
    """Each claim's interval, against what its tests accept."""
    tests = [test for result in results for test in result.criteria]
    intervals = [result.estimate for result in results if result.estimate]
    limits = [end for test in tests for end in (test.low, test.high)]
    limits += [end for interval in intervals for end in (interval.low, interval.high)]
    limits += [result.claim.reported.value for result in results if result.claim.reported]
    labels = [(result.id, wording.outcome(result)) for result in results]
    axes = _interval_axes(labels, limits, "estimate")
    left, right = axes.get_xlim()
    for row, result in enumerate(results):
        _accepted_ranges(axes, row, result, left, right)
        if reported := result.claim.reported:
            axes.plot(reported.value, row, "D", color=BLUE, markerfacecolor="white", markersize=6)
        if found := result.estimate:
            _interval(axes, row, found.value, found.low, found.high)
    caption = (
        "Dot and line: the estimate and its 95% interval. Shaded: where the whole interval must "
        "lie. Outlined box: where the estimate must lie to match the source. Diamond: the source's "
        "value. Upright tick: the share of the raw correlation that must remain."
    )
    return Picture(caption, _svg(axes))


def specification_curve(found: Probes) -> Picture:
    """Each variant's estimates, sorted, above the choices that it made (Simonsohn et al. 2020)."""

    def height(one: Specification) -> float:
        return one.estimates["crowding"].value if "crowding" in one.estimates else -math.inf

    ordered = sorted(found.specifications, key=height)
    own = found.specifications[0].choices
    rows = [
        (key, v)
        for key in own
        for v in sorted({one.choices[key] for one in ordered}, key=_numbers_first)
    ]
    ratios = [7] * len(CURVES) + [len(rows)]
    figure = Figure(figsize=(6, 0.165 * sum(ratios) + 0.5), layout="constrained")
    *panels, choices = figure.subplots(len(ratios), sharex=True, height_ratios=ratios)
    for place, one in enumerate(ordered):
        colour = _colour(one)
        for axes, name in zip(panels, CURVES, strict=True):
            if estimate := one.estimates.get(name):
                axes.plot([place, place], [estimate.low, estimate.high], color=colour)
                axes.plot(place, estimate.value, "o", color=colour, markersize=4)
        for key, value in one.choices.items():
            shade = 1 if one.changed in (key, None) else 0.2
            choices.plot(place, rows.index((key, value)), "s", color=colour, alpha=shade, ms=5)
    for axes, name in zip(panels, CURVES, strict=True):
        axes.axhline(0, color=GREY, linewidth=0.6, linestyle=":")
        axes.set_ylabel(name.replace(" given", "\ngiven"), rotation=0, ha="right", va="center")
    for row in range(1, len(rows)):
        if rows[row][0] != rows[row - 1][0]:
            choices.axhline(row - 0.5, color=GREY, linewidth=0.4)
    choices.set_yticks(range(len(rows)), [wording.printable(" ".join(row)) for row in rows], size=9)
    choices.set(ylim=(len(rows) - 0.5, -0.5), xticks=[])
    return Picture(probes.caption(), _svg(choices))


def _numbers_first(value: str) -> tuple[float, str]:
    return math.inf if value[0].isalpha() else float(value), value


def _colour(one: Specification) -> str:
    if one.changed is None:
        return BLUE
    if one.is_placebo:
        return PALE
    return RED if one.turned else INK


def scatters(results: Sequence[Result]) -> list[Picture]:
    """The data behind the first few headline claims, or the user's own."""
    pictures: list[Picture] = []
    for result in results:
        found, points, statistic = result.estimate, result.points, result.claim.statistic
        if found is None or points is None:
            continue
        names = [wording.printable(name) for name in (statistic.x, statistic.y)]
        if statistic.controls:
            names = [f"residual rank of {name}" for name in names]
        drawn = f", of which {MOST_POINTS} are drawn" if found.n > MOST_POINTS else ""
        caption = f"{result.id}: rho {found.value:.3f} over {found.n} features{drawn}."
        pictures.append(Picture(caption, _scatter(points.x, points.y, names)))
        if len(pictures) == MOST_SCATTERS:
            break
    return pictures


def _scatter(x: Floats, y: Floats, names: Sequence[str]) -> bytes:
    axes = Figure(figsize=(3.6, 3)).add_axes((0.2, 0.17, 0.76, 0.8))
    drawn = np.random.default_rng(0).permutation(len(x))[:MOST_POINTS]
    axes.plot(x[drawn], y[drawn], "o", color=BLUE, alpha=0.45, markersize=3.5, markeredgewidth=0)
    axes.set(xlabel=names[0], ylabel=names[1])
    if names[0] == "frequency" and x.min() > 0 and x.max() > 20 * x.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    return _svg(axes)
