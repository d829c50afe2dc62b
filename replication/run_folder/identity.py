"""What makes two runs the same run, and the record of it."""

import json
import shlex
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

from replication import __version__, bundled
from replication.errors import ReplicationError
from replication.run_folder.manifest import MEASUREMENT, Manifest
from replication.study.corpus import DEFAULT_FIELD
from replication.study.options import flag, to_command_line
from replication.study.resolve import CORPUS_OPTIONS, ResolvedStudy, resolve_study
from replication.study.schema import WEIGHT_KEYS, Study

LIBRARIES = ("torch", "sae_lens", "transformers", "numpy")
# Weights and text identify a run by their content, and the rest of these change no number.
NOT_BY_VALUE = {*WEIGHT_KEYS, "revision", "corpus", "centred", "bos", "question", "known"}


def settings(resolved: ResolvedStudy) -> dict[str, Any]:
    """The keys that identify a run by their value."""
    return resolved.study.model_dump(mode="json", exclude=NOT_BY_VALUE)


def of(resolved: ResolvedStudy, loaded: Mapping[str, object]) -> str:
    """A run's identity. `loaded` is what only loading tells, such as the hashes of the weights.

    Keys at their defaults are left out, so that a release which adds a key changes no identity.
    """
    chosen = resolved.study.model_dump(mode="json", exclude=NOT_BY_VALUE, exclude_defaults=True)
    described = json.dumps([MEASUREMENT, resolved.name, chosen, loaded], sort_keys=True)
    return xxhash.xxh3_128_hexdigest(described.encode())


def recorded_study(resolved: ResolvedStudy, **decided: object) -> dict[str, Any]:
    """The resolved study, without the place where this package happens to be installed."""
    study: dict[str, Any] = resolved.study.model_dump(mode="json") | decided
    for holder, key in [(study["corpus"], "file"), *((study, key) for key in WEIGHT_KEYS)]:
        if holder[key] and Path(holder[key]).is_relative_to(bundled.FIXTURES):
            holder[key] = Path(holder[key]).relative_to(bundled.FIXTURES.parent).as_posix()
    return study


def study_of_run(manifest: Manifest, given: Mapping[str, Any]) -> ResolvedStudy:
    """A run's study again, with the names or objects `given` in place of those it recorded."""
    keys = {key: value for key, value in manifest.study.items() if key in Study.model_fields}
    for key in WEIGHT_KEYS:
        if key in given and not keys.get(key):
            raise ReplicationError(f"{key}: the run was measured without one")
        keys[key] = given.get(key, _located(keys.get(key)))
    if "model" in given and given["model"] != manifest.study.get("model"):
        keys["revision"] = None  # It belongs to the name on the Hub.
    corpus, texts = dict(keys.get("corpus", {})), given.get("corpus")
    if corpus.get("field") == DEFAULT_FIELD:  # Format 1 wrote it out, even for plain text.
        del corpus["field"]
    if isinstance(texts, str | Path | None):
        keys["corpus"] = corpus | {"file": str(texts) if texts else _located(corpus.get("file"))}
    else:
        keys |= {key: corpus.get(key) for key in CORPUS_OPTIONS} | {"corpus": texts}
    return resolve_study(**keys, tokenizer=given.get("tokenizer"))


def _located(name: str | None) -> str | None:
    return str(bundled.FIXTURES.parent / name) if name and name.startswith("fixtures/") else name


def command(resolved: ResolvedStudy, device: object, out: Path | None, probe: bool = False) -> str:
    """The command line that repeats or resumes a run."""
    where = {key: str(value) for key, value in (("device", device), ("out", out)) if value}
    options = to_command_line(dict(resolved.options))
    if options is None or resolved.objects:
        keys = {"study": resolved.argument, **dict(resolved.options), **where}
        plain = json.loads(json.dumps(keys | {"probe": True} if probe else keys, default=str))
        return shlex.join(["python", "-c", f"import replication; replication.run(**{plain})"])
    for key, value in where.items():
        options += [flag(key), value]
    verb = "probe" if probe else "run"
    return shlex.join(["replication", verb, *filter(None, [resolved.argument]), *options])


@cache
def versions() -> dict[str, str]:
    return {"replication": __version__} | {name: version(name) for name in LIBRARIES}
