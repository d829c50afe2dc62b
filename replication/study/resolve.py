"""From a study's name or file, and options, to the settings of one run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replication import bundled
from replication.documents import YAML_SUFFIXES, Flag, read_yaml, validate
from replication.errors import ReplicationError, suggestion
from replication.files import expand_home
from replication.study.corpus import Corpus
from replication.study.objects import split_objects
from replication.study.schema import (
    NEED_DOWNSTREAM,
    OPEN_QUESTION,
    OPTIONAL_FAMILIES,
    ROLES,
    SAMPLE_KEYS,
    WEIGHT_KEYS,
    Study,
)

# Keys of the corpus that are also options.
CORPUS_OPTIONS = tuple(Flag.keys_of(Corpus))
DATASET_PREFIX = "hf:"
OWN_DICTIONARY = "custom"


@dataclass(frozen=True)
class ResolvedStudy:
    """A study with its options applied."""

    name: str
    study: Study
    changed: tuple[str, ...] = ()
    """The keys that take this run out of the named study's setting."""
    argument: str | None = None
    """STUDY, as the user gave it."""
    options: tuple[tuple[str, Any], ...] = ()
    """The options, as plain values and placeholders."""
    objects: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    """The loaded model, tokenizer and SAEs that were given in Python, by their keys."""

    def varied(self, **settings: Any) -> "ResolvedStudy":
        # Not a dump of the corpus, which would lose the texts that were given in Python.
        keys = self.study.model_dump() | {"corpus": self.study.corpus} | settings
        return replace(self, study=validate(Study, keys, self.name))


def resolve_study(argument: str | Path | None = None, **options: Any) -> ResolvedStudy:
    """Resolve a study. Options are keys of the study file; those that are None are left out."""
    options, objects = split_objects(
        {key: value for key, value in options.items() if value is not None}
    )
    records = objects.pop("corpus", None)
    path = _find(str(argument or bundled.DEFAULT_STUDY), Path())
    name = path.stem
    written = validate(Study, _read(path), path)
    if not argument:
        _refuse_default_saes(written, options)
    base = written
    if not argument and "steered" in options and "downstream" not in options:
        base = written.model_copy(update={"downstream": None})
    study = validate(Study, _with_options(base, options), "option")
    if records is not None:
        corpus = study.corpus.model_copy(update={"file": options["corpus"]})
        study = study.model_copy(update={"corpus": corpus.holding(records)})

    # A file that borrows a built-in name must not pass for that study.
    built_in = bundled.STUDIES / f"{name}.yaml"
    named = validate(Study, _read(built_in), built_in) if built_in.is_file() else written
    free = SAMPLE_KEYS | {"damage_contexts", "damage_tokens"}  # No source has damage.
    changed = [key for key, value in study if key not in free and value != getattr(named, key)]
    if isinstance(study.features, list):
        changed.append("features")  # Chosen features are no sample of the study's.
    if argument is None and set(changed) & set(WEIGHT_KEYS):
        name, changed = OWN_DICTIONARY, []
    if study.evidence == "published setting" and (
        changed or not built_in.is_file() or named.evidence != study.evidence
    ):
        same_weights = named.evidence == study.evidence and not set(changed) & set(WEIGHT_KEYS)
        kind = "changed setting" if same_weights else "another dictionary"
        study = study.model_copy(update={"evidence": kind, "question": OPEN_QUESTION})
    given = str(argument) if argument else None
    return ResolvedStudy(name, study, tuple(changed), given, tuple(options.items()), objects)


def _refuse_default_saes(default: Study, options: dict[str, Any]) -> None:
    """Whoever brings weights of their own, and names no study, has not asked for its SAEs."""
    given = anchored(options, Path())
    own = [key for key in WEIGHT_KEYS if key in given and given[key] != getattr(default, key)]
    if own and "steered" not in given:
        raise ReplicationError(
            f"--{own[-1]} needs --steered as well; to use the SAEs of a study "
            f"such as {bundled.DEFAULT_STUDY}, name that study"
        )


def _find(argument: str, base: Path) -> Path:
    if argument in bundled.study_names():
        return bundled.STUDIES / f"{argument}.yaml"
    path = base / expand_home(argument)
    if path.is_file() or path.suffix.lower() in YAML_SUFFIXES:
        return path
    raise ReplicationError(
        f"unknown study '{argument}'; {suggestion(argument, bundled.study_names())}"
    )


def _read(path: Path, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's keys over those of the study that it extends, with paths made absolute."""
    if path.resolve() in descendants:
        raise ReplicationError(f"{path}: extends: the study extends itself")
    data = anchored(read_yaml(path), path.parent)
    if (parent := data.pop("extends", None)) is None:
        return data
    try:
        parent_path = _find(str(parent), path.parent)
    except ReplicationError as error:
        raise ReplicationError(f"{path}: extends: {error}") from error
    inherited = _read(parent_path, (*descendants, path.resolve()))
    inherited.pop("question", None)
    return _overlaid(inherited, data, path)


def _overlaid(base: dict[str, Any], new: dict[str, Any], origin: object) -> dict[str, Any]:
    """New keys over old ones, less those that described weights which are now replaced."""
    replaced = {key for key in WEIGHT_KEYS if key in base and new.get(key, base[key]) != base[key]}
    kept = [key for key in ROLES if base.get(key) and key not in new]
    if "model" in replaced and len(replaced) > 1 and kept:
        raise ReplicationError(
            f"{origin}: {kept[0]}: give this SAE too; the study's own belongs to the model "
            "that is replaced"
        )
    stale: set[str] = set()
    if replaced:
        stale |= {"known", "question", "evidence"}
    if "model" in replaced:
        stale |= {"revision", "transfer"}
    if "steered" in replaced:
        stale |= {"centred", "bos"}
    return {key: value for key, value in base.items() if key not in stale} | new


def anchored(data: dict[str, Any], base: Path) -> dict[str, Any]:
    """Make paths absolute. A value that names no folder is a name on the Hub."""
    data = dict(data)
    for key in WEIGHT_KEYS:
        value = data.get(key)
        if isinstance(value, str | Path) and str(value):
            folder = base / expand_home(value)
            data[key] = str(folder.resolve() if os.path.isdir(folder) else value)  # noqa: PTH112
    corpus = data.get("corpus")
    if isinstance(corpus, str | Path):
        corpus = data["corpus"] = corpus_from(str(corpus))
    if isinstance(corpus, dict) and isinstance(corpus.get("file"), str):
        file = base / expand_home(corpus["file"])
        # A link keeps its own name, whose suffix tells the format; Hub downloads are such links.
        data["corpus"] = corpus | {"file": str(file.parent.resolve() / file.name)}
    if isinstance(corpus, dict) and isinstance(corpus.get("dataset"), str):
        folder = base / expand_home(corpus["dataset"])
        if os.path.isdir(folder):  # noqa: PTH112
            data["corpus"] = corpus | {"dataset": str(folder.resolve())}
    return data


def corpus_from(argument: str) -> dict[str, Any]:
    """A corpus from a path or from `hf:NAME[:CONFIG[:SPLIT]]`."""
    if not argument.startswith(DATASET_PREFIX):
        return {"file": argument}
    parts = argument.removeprefix(DATASET_PREFIX).split(":", maxsplit=2)
    named = zip(("dataset", "config", "split"), parts, strict=False)
    return {key: part for key, part in named if part}


def _with_options(study: Study, options: dict[str, Any]) -> dict[str, Any]:
    options = anchored(options, Path())
    options.pop("tokenizer", None)  # It is part of the model, and no key of a study.
    if "corpus" in options:
        options.setdefault("cut", "unpadded")
    if of_corpus := {key: options.pop(key) for key in CORPUS_OPTIONS if key in options}:
        options["corpus"] = options.get("corpus", study.corpus.model_dump()) | of_corpus
    if "measure" in options:
        asked = options["measure"]
        asked = asked if isinstance(asked, list) else [asked]
        if "all" in asked:
            has_downstream = options.get("downstream", study.downstream) is not None
            asked = [
                name for name in OPTIONAL_FAMILIES if has_downstream or name not in NEED_DOWNSTREAM
            ]
        options["measure"] = [*study.measure, *asked]
    return _overlaid(study.model_dump(), options, "option")
