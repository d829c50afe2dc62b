"""What every form of the report says, as plain text."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from replication.folder.manifest import POOR_VARIANCE_EXPLAINED
from replication.judge.assessment import Assessment
from replication.judge.evidence import OUTSIDE_TABLE, Evidence
from replication.judge.verdicts import Result

COLUMNS = ("claim", "source", "ours", "95% interval", "n", "verdict")
NOT_COMPARED = "A source's value in brackets is shown for reference and was not tested against."
CLOSE = "A verdict is close when the interval straddles a limit that decides it."
PUBLISHED_COMMAND = "replication run gpt2-small"
GROUP_TITLES = {
    "headline": "Headline claims",
    "yours": "Your claims",
    "notebook": "Further claims of the notebook",
    "paper": "Further claims of the paper",
    "probes": "Our own claims, not the sources' (these never decide the exit status)",
}
_NO_VERDICT_ON_PAPER = "Its answer neither confirms nor refutes the paper."
_EVIDENCE = {
    "synthetic": f"This world has a planted truth and tests the suite. {_NO_VERDICT_ON_PAPER}",
    "another dictionary": f"This is not a published setting. {_NO_VERDICT_ON_PAPER}",
    "changed setting": f"This is not a published setting. {_NO_VERDICT_ON_PAPER}",
    "published setting": "Measured by this suite, on the published SAEs and their protocol.",
    OUTSIDE_TABLE: "This table was supplied, not measured by us.",
}
# Control characters, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line that cannot drive a terminal."""
    return _UNPRINTABLE.sub("\ufffd", re.sub(r"[ \t\r\n]*[\t\r\n][ \t\r\n]*", " ", str(text)))


def question(evidence: Evidence) -> str:
    if evidence.manifest:
        return str(evidence.manifest.study["question"])
    return f"Do the claims hold on {evidence.name}?"


def evidence_note(evidence: Evidence) -> str:
    note = _EVIDENCE[evidence.kind]
    if evidence.kind == OUTSIDE_TABLE and evidence.study:
        note += f" It is checked as {evidence.study} on the word of whoever supplied it."
    return note


def warnings(evidence: Evidence) -> list[str]:
    manifest, found = evidence.manifest, []
    if manifest and manifest.changed:
        found.append(
            f"This run changes {', '.join(manifest.changed)}, so it is out of the setting of "
            f"{manifest.name} and published sizes are not compared."
        )
    if manifest and manifest.findings:
        found += [
            f"The {role} SAE explains only {health.variance_explained:.2f} of the variance "
            f"(under {POOR_VARIANCE_EXPLAINED}), so these verdicts rest on a poor dictionary."
            for role, health in manifest.findings.saes.items()
            if health.is_poor
        ]
    return found


def needs_published_run(assessments: Sequence[Assessment]) -> bool:
    return all(one.evidence.kind != "published setting" for one in assessments)


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    if counts["not run"] == len(results):
        return f"{len(results)} not run"
    not_run = f", {counts['not run']} not run" if counts["not run"] else ""
    return f"{counts['pass']} passed, {counts['fail']} failed{not_run}"


def groups(results: Sequence[Result]) -> list[tuple[str, list[Result]]]:
    by_group = groupby(results, key=lambda result: result.claim.group)
    return [(GROUP_TITLES[group], list(members)) for group, members in by_group]


def verdict(result: Result) -> str:
    if result.verdict == "not run":
        return result.verdict
    return result.verdict.upper() + (" (close)" if result.is_close else "")


def cells(result: Result) -> tuple[str, ...]:
    """A row of the claim table, under COLUMNS."""
    source, found = "-", result.estimate
    if reported := result.claim.reported:
        source = f"{reported.value:.3f}" if result.size_compared else f"({reported.value:.3f})"
    if found is None:
        return result.id, source, "-", "-", "-", verdict(result)
    interval = f"[{found.low:.3f}, {found.high:.3f}]"
    return result.id, source, f"{found.value:.3f}", interval, str(found.n), verdict(result)


def explanation(result: Result) -> str:
    known = result.known_failure if result.verdict == "fail" else None
    return f"{result.reason} Known failure: {known}" if known else result.reason


def health_rows(evidence: Evidence) -> list[tuple[str, str]]:
    manifest = evidence.manifest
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
        ("eligible features", f"{findings.eligible}{beside('eligible')}"),
        ("contexts that end in end-of-text", f"{findings.padded}{beside('padded')}"),
        ("backend", findings.backend.name),
    ]
