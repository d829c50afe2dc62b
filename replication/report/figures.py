"""The figures of a report, as SVG. matplotlib is imported only when one is drawn."""

import io
import math
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from replication.judge.estimates import Points
from replication.judge.robustness import CURVES, Probes, Specification
from replication.judge.verdicts import Result
from replication.report import wording
from replication.statistics.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

END = "<!-- The end of a figure of the claim report. -->"
INK, BLUE, BAND, GREY, RULE = "#1c2330", "#2558a8", "#cfe3d3", "#667085", "#e4e7ec"
RED, PALE = "#c2361f", "#98a2b3"
OUTCOME_COLOURS = {"supported": "#11602e", "refuted": RED, "inconclusive": "#9a6700"}
MOST_POINTS = 1500
LINE_INCHES = 0.24
LONGEST_LABEL, LONGEST_NAME = 48, 20

ForestRow = tuple[str, Sequence[tuple[str, Result]]]
"""A claim's id, and its result on each piece of evidence, by name. A lone one needs no name."""


@dataclass(frozen=True)
class Panel:
    """One scatter plot."""

    points: Points
    x: str
    y: str
    estimate: Estimate

    @classmethod
    def of(cls, result: Result) -> "Panel":
        assert result.points is not None
        assert result.estimate is not None
        statistic = result.claim.statistic
        prefix = "residual rank of " if statistic.controls else ""
        return cls(
            result.points, f"{prefix}{statistic.x}", f"{prefix}{statistic.y}", result.estimate
        )


@contextmanager
def style() -> Iterator[None]:
    _import_matplotlib()
    import matplotlib as mpl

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


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height))


def _svg(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue() + f"{END}\n".encode()


def _shortened(text: str, longest: int) -> str:
    text = wording.printable(text)
    return text if len(text) <= longest else f"…{text[1 - longest :]}"


def _accepted_ranges(axes: "Axes", row: int, result: Result, left: float, right: float) -> None:
    """What each test accepts. Limits on both sides make one band."""
    limits = []
    for test in result.criteria:
        if test.name == "matches":
            width = test.high - test.low
            axes.barh(row, width, 0.7, test.low, fill=False, edgecolor=BLUE, zorder=1.5)
        elif test.name == "retains":
            share = test.low if math.isfinite(test.low) else test.high
            axes.plot(share, row, "|", color=GREY, markersize=13, markeredgewidth=2)
        else:
            limits.append(test)
    if limits:
        low = max(left, *(test.low for test in limits))
        high = min(right, *(test.high for test in limits))
        axes.barh(row, max(high - low, 0), 0.7, low, color=BAND)


def forest(rows: Sequence[ForestRow]) -> bytes:
    """Each claim's intervals, against what its tests accept.

    A claim's id stands above them, so that a phone can show both.
    """
    results = [result for _, members in rows for _, result in members]
    limits = [end for one in results for test in one.criteria for end in (test.low, test.high)]
    limits += [
        end for one in results if one.estimate for end in (one.estimate.low, one.estimate.high)
    ]
    limits += [one.claim.reported.value for one in results if one.claim.reported]
    finite = [0, *filter(math.isfinite, limits)]
    margin = max(0.02, (max(finite) - min(finite)) * 0.08)
    left, right = min(finite) - margin, max(finite) + margin

    lines = len(rows) + len(results)
    height = LINE_INCHES * lines + 0.4
    start = 0.3 if any(name for _, members in rows for name, _ in members) else 0.02
    figure = _figure(5, height)
    axes = figure.add_axes((start, 0.35 / height, 0.79 - start, 1 - 0.4 / height))
    axes.set(xlim=(left, right), ylim=(lines - 0.3, -0.6), yticks=[])
    axes.locator_params(axis="x", nbins=5)
    axes.spines.left.set_visible(False)
    axes.axvline(0, color=GREY, linewidth=0.6, linestyle=":")

    def write(place: float, line: int, text: str, colour: str = INK) -> None:
        across = (place - start) / (0.79 - start)
        axes.text(across, line, text, transform=axes.get_yaxis_transform(), va="center", c=colour)

    line = 0
    for id_, members in rows:
        write(0.02, line, _shortened(id_, LONGEST_LABEL))
        for name, result in members:
            line += 1
            colour = OUTCOME_COLOURS[str(result.outcome)]
            write(0.02, line, _shortened(name, LONGEST_NAME), GREY)
            write(0.8, line, str(result.outcome), colour)
            _accepted_ranges(axes, line, result, left, right)
            if reported := result.claim.reported:
                axes.plot(reported.value, line, "D", color=BLUE, markerfacecolor="white", ms=6)
            if found := result.estimate:
                axes.plot([found.low, found.high], [line, line], color=colour, linewidth=1.8)
                axes.plot(found.value, line, "o", color=colour, markersize=6)
        line += 1
    return _svg(figure)


def specification_curve(found: Probes) -> bytes:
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
    figure = _figure(6, 0.165 * sum(ratios) + 0.5)
    figure.subplots_adjust(left=0.36, right=0.99, bottom=0.01, top=0.99, hspace=0.08)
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
    return _svg(figure)


def _numbers_first(value: str) -> tuple[float, str]:
    return math.inf if value[0].isalpha() else float(value), value


def _colour(one: Specification) -> str:
    if one.changed is None:
        return BLUE
    if one.is_placebo:
        return PALE
    return RED if one.turned else INK


def scatters(panels: Sequence[Panel]) -> bytes:
    """The panels side by side, on one vertical scale."""
    figure = _figure(1 + 2.2 * len(panels), 2.8)
    left = 0.65 / figure.get_figwidth()
    figure.subplots_adjust(left=left, right=0.98, bottom=0.17, top=0.9, wspace=0.25)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, panel in zip(row, panels, strict=True):
        x, y = panel.points.x, panel.points.y
        drawn = np.random.default_rng(0).permutation(len(x))[:MOST_POINTS]
        axes.plot(x[drawn], y[drawn], "o", color=BLUE, alpha=0.45, ms=3.5, markeredgewidth=0)
        axes.set(xlabel=wording.printable(panel.x), ylabel=wording.printable(panel.y))
        axes.set_title(f"rho {panel.estimate.value:z.2f}, n {len(x):,}", size=10)
        if panel.x == "frequency" and x.min() > 0 and x.max() > 20 * x.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    return _svg(figure)


def _import_matplotlib() -> None:
    """Import it even where `MPLBACKEND` names a backend that is not installed.

    A notebook passes its own backend on to `!replication`, whose environment may lack it, and
    matplotlib then refuses to be imported. Our figures need no backend.
    """
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):  # The caller's own plots keep a backend that does exist.
        matplotlib.rcParams["backend"] = backend
