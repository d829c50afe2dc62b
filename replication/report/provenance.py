"""Where the evidence came from, and the command that repeats it."""

import shlex

from replication.judge.evidence import Evidence
from replication.judge.tables import DATAFRAME
from replication.report.wording import CHECK_PUBLISHED


def command(evidence: Evidence) -> str:
    if manifest := evidence.manifest:
        return manifest.command
    if evidence.publication:
        return CHECK_PUBLISHED
    sources = evidence.samples or (evidence,)
    tables = [source for source in sources if source.manifest is None]
    if any(table.path == DATAFRAME for table in tables):
        return _python_call(evidence, tables[0])
    words = ["replication", "check", *(str(source.path) for source in sources)]
    if evidence.samples:
        words.append("--pool")
    if any(table.study for table in tables):
        for table in tables:
            words += ["--study", table.study or "none"]
    if tables:
        for ours, theirs in tables[0].renames:
            words += ["--column", f"{ours}={theirs}"]
    return shlex.join(words)


def _python_call(evidence: Evidence, table: Evidence) -> str:
    arguments = ["tables", "pool=True"] if evidence.samples else ["table"]
    if table.study:
        arguments.append(f"study={table.study!r}")
    if table.renames:
        arguments.append(f"columns={dict(table.renames)}")
    return f"replication.check({', '.join(arguments)})"


def provenance_rows(evidence: Evidence) -> list[tuple[str, str]]:
    """Pairs of a label and a fact."""
    manifest, rows = evidence.manifest, str(len(evidence.table))
    if evidence.samples:
        return [("distinct features", rows)] + [
            (f"{sample.name}: {label}", fact)
            for sample in evidence.samples
            for label, fact in provenance_rows(sample)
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
        ("model", model + (", centred" if study["centred"] else "")),
        ("steered SAE", study["steered"]),
        ("downstream SAE", study["downstream"] or "none"),
        ("corpus", corpus["file"] or dataset),
        ("contexts", f"{study['contexts']} of {study['context_tokens']} tokens, {study['cut']}"),
        ("features", f"{rows}, seed {study['seed']}"),
        ("steering", f"alpha {study['alpha']}, threshold {study['threshold']}"),
        ("device", manifest.device),
        ("seconds", listed(manifest.seconds)),
        ("libraries", listed(manifest.versions)),
        ("hashes", listed(manifest.hashes)),
    ]
