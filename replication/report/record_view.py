"""The report on the public record: the paper's own claims first, and then how far they reach."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from replication.judge.assessment import Assessment
from replication.judge.published import PublishedRecord, RandomDirections
from replication.judge.published_tables import PublishedSetting
from replication.judge.robustness import Probes
from replication.report import figures, grids, robustness_view, view, wording
from replication.report.blocks import Block, Cell, Grid, Picture, Report, Section, Text

SUBJECT = "other people's measurements of the published SAEs"
CARRIED_OVER = (
    "The paper and the notebook make their headline claims about GPT-2 alone. Here those, and the "
    "follow-up's control for effect, are only tried on other models, with no say in the verdict."
)
RANDOM_DIRECTIONS = (
    "A direction's null share is its cosine with all ones, which LayerNorm hides from the model. "
    "Where it predicts collateral, and not the effect on the logits, the paper's count responds to "
    "what the model cannot see. Models with no null direction are the negative controls. The null "
    "shares of the published features are not public, so whether crowding survives there is open."
)


def report_on_any(assessments: Sequence[Assessment]) -> Report:
    """The report on the public record if that is what they are, and otherwise the usual one."""
    if not isinstance(assessments, PublishedRecord):
        return view.report_on(assessments)
    summary = wording.summary(assessments, SUBJECT)
    if lacking := len(assessments.missing):
        summary = f"{summary.removesuffix('.')}; {lacking} of the tables could not be found."
    blocks = list(filter(None, _blocks(assessments)))
    return Report("the published SAEs", wording.passed(assessments), summary, blocks)


def _blocks(record: PublishedRecord) -> Iterator[Block | None]:
    yield Text(
        f"Measured by {record.repository}, not by us, under protocols that are not quite the "
        "paper's. The samples of each model are pooled."
    )
    main = [one for one in record if not _setting(one).is_secondary]
    for one in main:
        if not _setting(one).is_other_model:
            yield _titled(view.group_section(one, "headline"), one)
            yield view.group_section(one, "control")
    yield _table_2(main)
    yield from (_titled(view.group_section(one, "yours"), one) for one in record)
    yield _random_directions(record.random)
    yield _carried_over(main)
    if record.probes:
        section = robustness_view.section(record.probes, "How far do the outcomes hold on GPT-2?")
        yield replace(section, blocks=[*section.blocks, *_coefficient(record.probes)])
    if record.missing:
        yield Text(f"{', '.join(record.missing)}.", "Missing, and so not judged:", tone="warning")
    for one in record:
        title = f"All claims on {one.evidence.name}, with provenance"
        blocks = list(view.assessment_blocks(one, is_drawn=False))
        yield Section(title, blocks, is_folded=True, is_printed=False)
    yield view.LEGEND


def _setting(assessment: Assessment) -> PublishedSetting:
    assert assessment.evidence.publication is not None
    return assessment.evidence.publication.setting


def _titled(section: Section | None, assessment: Assessment) -> Section | None:
    name, size = assessment.evidence.name, len(assessment.evidence.table)
    return section and replace(section, title=f"{section.title} ({name}, {size} features)")


def _table_2(assessments: Sequence[Assessment]) -> Section | None:
    """The claims that give a value of that table, each on the model that it is about."""
    results, blocks = [], []
    for one in assessments:
        cited = [result for result in one.results if "Table 2" in (result.claim.source or "")]
        counted = [result for result in cited if result.counts]
        results += counted
        blocks += view.reasons_for([it for it in counted if it.verdict == "fail"], one.evidence)
    if not results:
        return None
    title = f"The paper's Table 2, each claim on its own model: {wording.tally(results)}"
    return Section(title, [grids.claim_grid(results), *blocks], [grids.forest("table-2", results)])


def _carried_over(assessments: Sequence[Assessment]) -> Section | None:
    carried = [
        replace(one, results=[result for result in one.results if result.is_carried_over])
        for one in assessments
    ]
    carried = [one for one in carried if one.results]
    if not carried:
        return None
    sizes = ", ".join(f"{one.evidence.name} {len(one.evidence.table)}" for one in carried)
    blocks: list[Block] = [grids.matrix(carried), Text(f"{CARRIED_OVER} Features: {sizes}.")]
    picture = grids.forest_across("other-models", carried)
    return Section("Carrying GPT-2's claims to other models", blocks, [picture])


def _coefficient(found: Probes) -> Iterator[Text]:
    """What the variants of alpha say to the notebook's suspicion."""
    own = found.specifications[0]
    alphas = [one for one in found.specifications if one.changed == "alpha"]
    if own.changed or not alphas:
        return
    crowding, frequency = (
        [one.estimates[name].value for one in (own, *alphas)] for name in ("crowding", "frequency")
    )
    nearer = "None" if min(map(abs, frequency)) == abs(frequency[0]) else "At least one"
    yield Text(
        "The notebook suspects that its alpha of 1 explains its gap from the paper. Over "
        f"{len(crowding)} choices of alpha, crowding gives {min(crowding):.2f} to "
        f"{max(crowding):.2f} and frequency {min(frequency):.2f} to {max(frequency):.2f}. "
        f"{nearer} of the others brings frequency nearer to the paper's 0 than alpha 1 does."
    )


def _random_directions(tables: Sequence[RandomDirections]) -> Section | None:
    if not tables:
        return None
    header = ("model", "null direction", "with collateral", "95% interval", "with effect")
    rows = [
        [
            Cell(one.name),
            Cell("yes" if one.has_null_direction else "no"),
            Cell(wording.number(one.with_collateral.value)),
            Cell(wording.interval(one.with_collateral)),
            Cell(wording.number(one.with_effect.value)),
        ]
        for one in tables
    ]
    first = tables[0]
    panel = figures.Panel(first.points, "null share", "collateral", first.with_collateral)
    caption = (
        f"Each dot is a random unit direction, steered on {first.name} with its published SAEs."
    )
    picture = Picture("null-share", caption, partial(figures.scatters, [panel]))
    blocks: list[Block] = [Grid(header, rows), Text(RANDOM_DIRECTIONS)]
    return Section("The null direction: rho of null share, in random directions", blocks, [picture])
