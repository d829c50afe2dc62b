"""Results as tables and forest plots: of one piece of evidence, or of several side by side."""

from collections.abc import Sequence
from functools import partial

from replication.judge.assessment import Assessment
from replication.judge.verdicts import Result
from replication.report import figures, reasons, wording
from replication.report.blocks import Cell, Grid, Picture

FOREST_CAPTION = (
    "Dot and line: the estimate and its 95% interval. Shaded: where the whole interval must lie. "
    "Diamond: the source's value. Outlined box: where the estimate must lie to match it."
)
TICK_CAPTION = " Upright tick: the share of the raw correlation that must remain."


def claim_grid(results: Sequence[Result]) -> Grid:
    """A row for each claim. A column that would be empty is left out."""
    cells = [wording.cells(result) for result in results]
    columns = {
        "claim": [Cell(one.id, detail=one.claim.statement) for one in results],
        "value": [Cell(one.estimate) for one in cells],
        "95% interval": [Cell(one.interval) for one in cells],
        "as the paper": [Cell(wording.number(one.papers_estimate)) for one in results],
        "source": [Cell(one.source) for one in cells],
        "outcome": [Cell(outcome=one.outcome) for one in cells],
    }
    kept = {name: column for name, column in columns.items() if set(column) != {Cell("-")}}
    return Grid(list(kept), list(zip(*kept.values(), strict=True)), "claims")


def tests_grid(assessment: Assessment) -> Grid:
    """For each claim that was run: p, n, direction and size, with its source."""
    rows = []
    for result in assessment.results:
        if result.outcome:
            cells, source = wording.cells(result), result.claim.source
            why = reasons.explain(result, assessment.evidence) if result.verdict == "pass" else ""
            first = Cell(result.id, detail=f"{why} Source: {source}" if source else why)
            rows.append([first, *map(Cell, (cells.p, cells.n, cells.direction, cells.size))])
    return Grid(("claim", "p", "n", "direction", "size"), rows)


def estimate_cell(result: Result | None, is_marked: bool = False) -> Cell:
    if result is None or result.outcome is None:
        return Cell("-")
    value = wording.number(result.estimate.value if result.estimate else None, 2)
    return Cell(value, wording.outcome(result), is_marked=is_marked)


def matrix(assessments: Sequence[Assessment]) -> Grid:
    """A column for each assessment, and a row for each claim that was run on any of them."""
    by_id = [{result.id: result for result in one.results} for one in assessments]
    rows = [
        [Cell(id_), *(estimate_cell(results.get(id_)) for results in by_id)]
        for id_ in _ids_run(assessments)
    ]
    return Grid(["claim", *(one.evidence.name for one in assessments)], rows, "matrix")


def forest(name: str, results: Sequence[Result]) -> Picture:
    return _forest(name, [(one.id, [("", one)]) for one in results if one.outcome])


def forest_across(name: str, assessments: Sequence[Assessment]) -> Picture:
    """Under each claim, an interval for each assessment."""
    run = [(one.evidence.name, result) for one in assessments for result in one.results]
    rows = [
        (id_, [(of, result) for of, result in run if result.id == id_ and result.outcome])
        for id_ in _ids_run(assessments)
    ]
    return _forest(name, rows)


def _forest(name: str, rows: Sequence[figures.ForestRow]) -> Picture:
    tests = {test.name for _, members in rows for _, one in members for test in one.criteria}
    caption = FOREST_CAPTION + (TICK_CAPTION if "retains" in tests else "")
    return Picture(name, caption, partial(figures.forest, rows))


def _ids_run(assessments: Sequence[Assessment]) -> list[str]:
    run = [result for one in assessments for result in one.results if result.outcome]
    return list(dict.fromkeys(one.id for one in run if one.claim.group != "probes"))
