"""Where the evidence came from, and the command that repeats it."""

import shlex
from pathlib import Path

from replication.judge.assessment import Assessment
from replication.judge.evidence import Evidence
from replication.judge.table_files import DATAFRAME
from replication.report.wording import CHECK_PUBLISHED


def command(assessment: Assessment) -> str:
    """What gives these outcomes again. A run under the built-in claims is measured again."""
    evidence, supplied = assessment.evidence, assessment.evidence.supplied
    options = [word for folder in assessment.claim_folders for word in ("--claims", str(folder))]
    if supplied:
        options += ["--with", str(supplied.path)]
    if evidence.manifest and not options:
        return evidence.manifest.command
    if evidence.publication:
        if folder := evidence.publication.folder:
            options += ["--tables", str(folder)]
        return shlex.join([*CHECK_PUBLISHED.split(), *options])
    sources = evidence.samples or (evidence,)
    tables = [source for source in sources if source.manifest is None]
    if DATAFRAME in [supplied and supplied.path, *(table.path for table in tables)]:
        return _python_call(assessment, (tables or sources)[0])
    words = ["replication", "check", *(str(source.path) for source in sources)]
    if evidence.samples:
        words.append("--pool")
    if any(table.study for table in tables):
        for table in tables:
            words += ["--study", table.study or "none"]
    if tables:
        for ours, theirs in tables[0].renames:
            words += ["--column", f"{ours}={theirs}"]
    return shlex.join([*words, *options])


def _python_call(assessment: Assessment, first: Evidence) -> str:
    def written(path: Path, variable: str) -> str:
        return variable if path == DATAFRAME else repr(str(path))

    evidence = assessment.evidence
    arguments = ["tables", "pool=True"] if evidence.samples else [written(evidence.path, "table")]
    if first.study and not first.manifest:
        arguments.append(f"study={first.study!r}")
    if first.renames:
        arguments.append(f"columns={dict(first.renames)}")
    if assessment.claim_folders:
        arguments.append(f"claims={list(map(str, assessment.claim_folders))}")
    if evidence.supplied:
        arguments.append(f"with_columns={written(evidence.supplied.path, 'extra')}")
    return f"replication.check({', '.join(arguments)})"


def provenance_rows(evidence: Evidence) -> list[tuple[str, str]]:
    """Pairs of a label and a fact."""
    rows = _source_rows(evidence)
    if supplied := evidence.supplied:
        rows.append(("supplied columns", f"{', '.join(supplied.columns)}, from {supplied.path}"))
        if supplied.sha256:
            rows.append(("SHA-256 of the supplied table", supplied.sha256))
    return rows


def _source_rows(evidence: Evidence) -> list[tuple[str, str]]:
    manifest, rows = evidence.manifest, str(len(evidence.table))
    if evidence.samples:
        return [("distinct features", rows)] + [
            (f"{sample.name}: {label}", fact)
            for sample in evidence.samples
            for label, fact in _source_rows(sample)
        ]
    if manifest is None:
        facts = [("table", str(evidence.path)), ("rows", rows)]
        if evidence.sha256:
            facts.append(("SHA-256", evidence.sha256))
        if evidence.publication:
            facts.append(("published at", evidence.publication.address))
        return facts
    study, corpus = manifest.study, manifest.study["corpus"]

    model = " at revision ".join(filter(None, [study["model"], study.get("revision")]))
    dataset = " ".join(filter(None, [corpus.get(key) for key in ("dataset", "config", "revision")]))

    def listed(values: dict[str, str] | dict[str, float]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items())

    return [
        ("measured by", manifest.command),
        ("model", model + (", centred" if study["centred"] else "")),
        ("steered SAE", study["steered"]),
        ("downstream SAE", study["downstream"] or "none"),
        ("corpus", corpus["file"] or dataset),
        ("contexts", f"{study['contexts']} of {study['context_tokens']} tokens, {study['cut']}"),
        ("features", f"{rows}, seed {study['seed']}"),
        (
            "steering",
            listed({key: manifest.settings[key] for key in ("alpha", "clamp", "threshold")}),
        ),
        ("device", manifest.device),
        ("seconds", listed(manifest.seconds)),
        ("libraries", listed(manifest.versions)),
        ("hashes", listed(manifest.hashes)),
    ]
