"""What a reader must be told of the evidence: what it is, how it was steered, and its health."""

from replication.judge.assessment import Assessment
from replication.judge.evidence import OUTSIDE_TABLE, Evidence
from replication.report.wording import percentage
from replication.run_folder.manifest import POOR_VARIANCE_EXPLAINED, BackendChoice, Manifest

_NO_VERDICT_ON_PAPER = "Its answer neither confirms nor refutes the paper."
_EVIDENCE = {
    "synthetic": "This world has a planted truth, in which claims may be built to fail. "
    f"It tests the suite. {_NO_VERDICT_ON_PAPER}",
    "another dictionary": f"This is not a published setting. {_NO_VERDICT_ON_PAPER}",
    "changed setting": f"This is not a published setting. {_NO_VERDICT_ON_PAPER}",
    "published setting": "Measured by this suite, on the published SAEs and their protocol.",
    OUTSIDE_TABLE: "This table was supplied, not measured by us.",
}


def question(evidence: Evidence) -> str:
    if evidence.manifest:
        return str(evidence.manifest.study["question"])
    if evidence.publication:
        return f"Do the claims hold on the published SAEs ({evidence.name})?"
    if evidence.samples:
        return f"Do the claims hold on these {len(evidence.samples)} samples as one?"
    return f"Do the claims hold on {evidence.name}?"


def evidence_note(evidence: Evidence) -> str:
    """What the evidence is, and how far it can be trusted."""
    sentences = [_EVIDENCE[evidence.kind]]
    if evidence.publication:
        sentences = [f"Measured by {evidence.publication.repository}, not by us."]
        if evidence.publication.setting.follows_study:
            sentences.append(f"Its protocol is that of {evidence.study}, not quite the paper's.")
        else:
            sentences.append("Its protocol is not the paper's, so Table 2's sizes are not tested.")
    elif evidence.kind == OUTSIDE_TABLE and evidence.study:
        sentences.append(f"It is checked as {evidence.study} on the word of whoever supplied it.")
    if evidence.samples:
        sizes = ", ".join(f"{sample.name} ({len(sample.table)})" for sample in evidence.samples)
        sentences.append(
            f"It pools {sizes} into {len(evidence.table)} distinct features; only the pool decides."
        )
    else:
        sentences.append(f"The claims are judged on {len(evidence.table):,} features.")
    if supplied := evidence.supplied:
        sentences.append(
            f"These columns were supplied in {supplied.path.name}, not measured by us: "
            f"{', '.join(supplied.columns)}."
        )
    if manifest := evidence.first_run:
        sentences.append(strength(manifest))
    return " ".join(sentences)


def strength(manifest: Manifest, dose: float | None = None) -> str:
    """How hard a run steered, as a share of the residual stream. `dose` is another of its doses."""
    found, study, sentences = manifest.findings, manifest.study, []
    assert found is not None
    if dose := dose or found.dose:
        sentences.append(
            f"Damage is the change in the model's predictions at a dose of {100 * dose:g}% "
            "of the stream's norm, added at every token."
        )
    if study["downstream"]:
        alpha = f"{found.alpha:g}" if found.alpha else study["alpha"]
        share = "a share of the stream that this run did not record"
        if found.alpha_share:
            share = f"{percentage(found.alpha_share)} of the stream's norm"
        clamp = manifest.settings["clamp"]
        how = f"at alpha {alpha}" if clamp == "none" else f"by clamping ({clamp})"
        sentences.append(f"Collateral is measured {how}, which adds {share} at one token.")
    return " ".join(sentences)


def placebo_note(manifest: Manifest) -> str:
    if manifest.study["directions"] == "decoder":
        return ""
    return "This run is a placebo: it steers along random directions, and not the features' own."


def warnings(assessment: Assessment) -> list[str]:
    evidence, found = assessment.evidence, []
    for manifest in (one.manifest for one in (evidence, *evidence.samples) if one.manifest):
        if manifest.changed:
            found.append(
                f"This run changes {', '.join(manifest.changed)}, so it is out of the setting of "
                f"{manifest.name} and published sizes are not compared."
            )
        if note := placebo_note(manifest):
            found.append(note)
        if manifest.trained_on:
            found.append(
                f"The SAEs were trained on {manifest.trained_on}, and are carried over to this "
                "one with --transfer."
            )
        if manifest.findings:
            found += [
                f"The {role} SAE explains only {health.variance_explained:.2f} of the variance "
                f"(under {POOR_VARIANCE_EXPLAINED}), so these verdicts rest on a poor dictionary."
                for role, health in manifest.findings.saes.items()
                if health.is_poor
            ]
    read = {name for result in assessment.results for name in result.claim.statistic.columns}
    if evidence.supplied and read.isdisjoint(evidence.supplied.columns):
        found.append("No claim reads a supplied column. Write one that does, and give --claims.")
    if evidence.study is None and any(sample.study for sample in evidence.samples):
        found.append("The samples are not all of one study, so the pool is checked as none.")
    found += [
        f"{id_} names {', '.join(dict.fromkeys(names))}, which is neither a built-in study nor "
        "checked here. Correct the name or, if it is yours, list it under own_studies."
        for id_, names in assessment.unknown_studies.items()
    ]
    return list(dict.fromkeys(found))


def _backend(choice: BackendChoice) -> str:
    if choice.reason:
        return f"{choice.name}, since {choice.reason}"
    if choice.error is None:
        return f"{choice.name}, not compared with plain forward passes under steering"
    return f"{choice.name}, within {choice.error:.1e} of plain forward passes"


def health_rows(evidence: Evidence) -> list[tuple[str, str]]:
    manifest = evidence.first_run
    if manifest is None or (findings := manifest.findings) is None:
        return []
    known = manifest.study["known"]["shown"]

    def beside(key: str) -> str:
        return f" (known value: {known[key]:g})" if key in known else ""

    return [
        *(
            (
                f"{role} SAE",
                f"{health.features} features at {health.hook}, L0 {health.l0:.1f}"
                f"{beside(f'{role}_l0')}, variance explained {health.variance_explained:.2f}",
            )
            for role, health in findings.saes.items()
        ),
        *(
            (f"median damage of {of}", f"{kl:.3g} nats")
            for of, kl in findings.median_damage.items()
        ),
        ("eligible features", f"{findings.eligible}{beside('eligible')}"),
        ("contexts that end in end-of-text", f"{findings.padded}{beside('padded')}"),
        ("backend", _backend(findings.backend)),
    ]
