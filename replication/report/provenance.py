"""Where the evidence came from, and the command that repeats it."""

import shlex

from replication.folder.store import sha256
from replication.judge.evidence import Evidence


def command(evidence: Evidence) -> str:
    if manifest := evidence.manifest:
        verb = "probe" if manifest.probes else "run"
        return manifest.command.replace("replication run", f"replication {verb}", 1)
    words = ["replication", "check", str(evidence.path)]
    words += ["--study", evidence.study] if evidence.study else []
    for ours, theirs in evidence.renames:
        words += ["--column", f"{ours}={theirs}"]
    return shlex.join(words)


def provenance_rows(evidence: Evidence) -> list[tuple[str, str]]:
    manifest, rows = evidence.manifest, str(len(evidence.table))
    if manifest is None:
        path = evidence.path
        return [("table", str(path)), ("rows", rows), ("SHA-256", sha256(path))]
    study, corpus = manifest.study, manifest.study["corpus"]

    def listed(values: dict[str, str] | dict[str, float]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items())

    return [
        ("model", study["model"] + (", centred" if study["centred"] else "")),
        ("steered SAE", study["steered"]),
        ("downstream SAE", study["downstream"]),
        ("corpus", corpus["file"] or " ".join(filter(None, [corpus["dataset"], corpus["config"]]))),
        ("contexts", f"{study['contexts']} of {study['context_tokens']} tokens, {study['cut']}"),
        ("features", f"{rows}, seed {study['seed']}"),
        ("steering", f"alpha {study['alpha']}, threshold {study['threshold']}"),
        ("device", manifest.device),
        ("seconds", listed(manifest.seconds)),
        ("libraries", listed(manifest.versions)),
        ("hashes", listed(manifest.hashes)),
    ]
