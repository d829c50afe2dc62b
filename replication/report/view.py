"""The report on one assessment, or on several side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from replication.judge.assessment import Assessment
from replication.judge.evidence import Evidence, told_apart
from replication.judge.verdicts import Result
from replication.report import (
    caveats,
    figures,
    grids,
    provenance,
    reasons,
    robustness_view,
    wording,
)
from replication.report.blocks import Block, Cell, Grid, Picture, Report, Section, Text

MOST_SCATTERS = 6
DOTS = f"Each dot is a feature, and at most {figures.MOST_POINTS:,} are drawn."
PROBES, CONTROL = "probes", "control"
LEGEND = Text(wording.LEGEND, tone="aside")


def report_on(assessments: Sequence[Assessment]) -> Report:
    assessments = named_apart(assessments)
    evidences = [one.evidence for one in assessments]
    names = ", ".join(one.name for one in evidences)
    if len(assessments) == 1:
        subject, blocks = names, list(assessment_blocks(assessments[0]))
    else:
        subject, blocks = f"these {len(assessments)} side by side", list(_across(assessments))
    summary = wording.summary(assessments, subject)
    return Report(names, wording.passed(assessments), summary, [*blocks, LEGEND])


def named_apart(assessments: Sequence[Assessment]) -> list[Assessment]:
    pairs = zip(assessments, told_apart([one.evidence for one in assessments]), strict=True)
    return [replace(one, evidence=evidence) for one, evidence in pairs]


def assessment_blocks(assessment: Assessment, is_drawn: bool = True) -> Iterator[Block]:
    """What the evidence is, the claims by group, and then the details, folded."""
    evidence = assessment.evidence
    yield Text(caveats.evidence_note(evidence))
    yield from (Text(one, "Note:", tone="warning") for one in caveats.warnings(assessment))
    groups = dict.fromkeys(result.claim.group for result in assessment.results)
    sections = [group_section(assessment, group) for group in groups if group != PROBES]
    if assessment.probes:
        sections.append(robustness_view.section(assessment.probes))
    if section := group_section(assessment, PROBES):
        sections.append(replace(section, is_folded=True))
    if scatters := _scatters(assessment):
        sections.append(Section("The data", [], scatters, is_folded=True, is_printed=False))
    for section in filter(None, sections):
        if is_drawn or section.blocks:
            yield section if is_drawn else replace(section, pictures=())
    yield from _details(assessment)


def group_section(assessment: Assessment, group: str) -> Section | None:
    """A group's claims, with the reason for each that does not pass."""
    members = [result for result in assessment.results if result.claim.group == group]
    shown = [result for result in members if result.outcome or group == CONTROL]
    if not shown:
        return None
    blocks: list[Block] = [grids.claim_grid(shown)]
    if group == CONTROL:
        blocks.append(Text(wording.CONTROL_MEANING))
        pictures = _control_scatters(assessment, shown[0])
    else:
        pictures = [grids.forest(f"{group}-claims", shown)] if len(shown) > 1 else []
    if group == "headline" and (note := wording.frequency_note(assessment.results)):
        blocks.append(Text(note))
    if any(result.papers_estimate is not None for result in shown):
        blocks.append(Text(wording.AS_THE_PAPER, tone="aside"))
    failed = [result for result in shown if result.verdict != "pass"]
    blocks += reasons_for(failed, assessment.evidence)
    if group == CONTROL and assessment.evidence.publication:
        command = f"{wording.RUN_PUBLISHED} --features all"
        blocks.append(Text("No public table has it. This would decide it:", command=command))
    return Section(f"{wording.GROUP_TITLES[group]}: {wording.tally(shown)}", blocks, pictures)


def reasons_for(results: Sequence[Result], evidence: Evidence) -> list[Text]:
    grouped = reasons.grouped(results, evidence)
    return [Text(why, f"{ids}:", tone="aside") for ids, why in grouped]


def _control_scatters(assessment: Assessment, control: Result) -> list[Picture]:
    """The paper's count and the visible one, each against the control's predictor."""
    if not control.points:
        return []
    statistic = control.claim.statistic.model_copy(update={"y": "collateral"})
    raw = [one for one in assessment.results if one.points and one.claim.statistic == statistic]
    panels = [figures.Panel.of(one) for one in (*raw[:1], control)]
    caption = f"Collateral as the paper counts it, and as the model sees it. {DOTS}"
    return [Picture("null-direction-control", caption, partial(figures.scatters, panels))]


def _scatters(assessment: Assessment) -> list[Picture]:
    results = [one for one in assessment.results if one.points and one.claim.group != CONTROL]
    return [
        Picture(one.id, f"{one.id}. {DOTS}", partial(figures.scatters, [figures.Panel.of(one)]))
        for one in results[:MOST_SCATTERS]
    ]


def _details(assessment: Assessment) -> Iterator[Section]:
    evidence, aside = assessment.evidence, partial(Section, is_folded=True, is_printed=False)
    if lines := reasons.not_run(assessment):
        texts = [Text(why, f"{ids}:") for ids, why in lines]
        yield Section("Not run", texts, is_folded=True)
    tests: list[Block] = [grids.tests_grid(assessment), Text(wording.TESTS_LEGEND, tone="aside")]
    yield aside("Direction, size and p of each claim", tests)
    if assessment.samples:
        yield aside("Each sample of the pool, alone", [grids.matrix(assessment.samples)])
    if health := caveats.health_rows(evidence):
        yield Section("Health of the SAEs", [Grid.of_facts(health)], is_folded=True)
    repeat = Text("To repeat this:", command=provenance.command(assessment))
    hashes = [(f"SHA-256 of claim {file.id}", file.sha256) for file in assessment.claims]
    facts = provenance.provenance_rows(evidence) + hashes
    yield aside("Provenance", [repeat, Text(caveats.question(evidence)), Grid.of_facts(facts)])


def _across(assessments: Sequence[Assessment]) -> Iterator[Block]:
    header = ("run", "evidence", "hook", "n", "push", "verdict")
    runs = Grid(header, [_run_row(one) for one in assessments])
    blocks: list[Block] = [grids.matrix(assessments), runs, Text(wording.PUSH, tone="aside")]
    yield Section("Side by side", blocks, [grids.forest_across("side-by-side", assessments)])
    for one in assessments:
        # The first stays open as the main one, and no warning is folded away.
        is_folded = one is not assessments[0] and not caveats.warnings(one)
        title = f"{one.evidence.name}: {wording.verdict(one)}"
        yield Section(title, list(assessment_blocks(one)), is_folded=is_folded)


def _run_row(assessment: Assessment) -> list[Cell]:
    evidence, hook, push = assessment.evidence, "-", "-"
    manifest = evidence.first_run
    if manifest and manifest.findings:
        hook = manifest.findings.saes["steered"].hook
        if manifest.findings.alpha_share and not evidence.lacks_downstream:
            push = wording.percentage(manifest.findings.alpha_share)
    size, verdict = f"{len(evidence.table):,}", wording.verdict(assessment)
    return [Cell(text) for text in (evidence.name, evidence.kind, hook, size, push, verdict)]
