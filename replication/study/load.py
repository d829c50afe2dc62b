"""From a study's name or file, and options, to the settings of one run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from replication import bundled
from replication.documents import YAML_SUFFIXES, read_yaml, validate
from replication.errors import ReplicationError, suggestion
from replication.study.families import OPTIONAL
from replication.study.schema import OPEN_QUESTION, Study

# Any other key that differs from the named study's takes a run out of that study's setting.
SAME_SETTING = {
    "question",
    "evidence",
    "features",
    "seed",
    "measure",
    "other_thresholds",
    "other_neighbours",
}
WEIGHT_KEYS = ("model", "steered", "downstream")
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

    def varied(self, **settings: Any) -> "ResolvedStudy":
        study = validate(Study, self.study.model_dump() | settings, self.name)
        return replace(self, study=study)


def resolve_study(argument: str | Path | None = None, **options: Any) -> ResolvedStudy:
    """Resolve a study. Options are keys of the study file; those that are None are left out."""
    options = {key: value for key, value in options.items() if value is not None}
    path = _find(str(argument or bundled.DEFAULT_STUDY), Path())
    name = path.stem
    written = validate(Study, _read(path), path)
    study = validate(Study, _with_options(written, options), "option") if options else written

    # A file that borrows a built-in name must not pass for that study.
    built_in = bundled.STUDIES / f"{name}.yaml"
    named = validate(Study, _read(built_in), built_in) if built_in.is_file() else written
    changed = [
        key for key, value in study if key not in SAME_SETTING and value != getattr(named, key)
    ]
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
    return ResolvedStudy(name, study, tuple(changed), given, tuple(options.items()))


def _find(argument: str, base: Path) -> Path:
    if argument in bundled.study_names():
        return bundled.STUDIES / f"{argument}.yaml"
    path = base / Path(argument).expanduser()
    if path.is_file() or path.suffix.lower() in YAML_SUFFIXES:
        return path
    raise ReplicationError(
        f"unknown study '{argument}'; {suggestion(argument, bundled.study_names())}"
    )


def _read(path: Path, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's keys over those of the study that it extends, with paths made absolute."""
    if path.resolve() in descendants:
        raise ReplicationError(f"{path}: extends: the study extends itself")
    data = _anchored(read_yaml(path), path.parent)
    if (parent := data.pop("extends", None)) is None:
        return data
    try:
        parent_path = _find(str(parent), path.parent)
    except ReplicationError as error:
        raise ReplicationError(f"{path}: extends: {error}") from error
    inherited = _read(parent_path, (*descendants, path.resolve()))
    inherited.pop("question", None)
    return _overlaid(inherited, data)


def _overlaid(base: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """New keys over old ones, less those that described weights which are now replaced."""
    stale: set[str] = set()
    if any(new.get(key, base.get(key)) != base.get(key) for key in WEIGHT_KEYS):
        stale = {"known", "question", "evidence"}
    if new.get("steered", base.get("steered")) != base.get("steered"):
        stale |= {"centred", "bos"}
    return {key: value for key, value in base.items() if key not in stale} | new


def _anchored(data: dict[str, Any], base: Path) -> dict[str, Any]:
    """Make paths absolute. A value that names no folder is a name on the Hub."""
    data = dict(data)
    for key in WEIGHT_KEYS:
        value = data.get(key)
        if isinstance(value, str | Path) and str(value):
            folder = base / Path(value).expanduser()
            data[key] = str(folder.resolve() if folder.is_dir() else value)
    corpus = data.get("corpus")
    if isinstance(corpus, str | Path):
        corpus = data["corpus"] = corpus_from(str(corpus))
    if isinstance(corpus, dict) and isinstance(corpus.get("file"), str):
        file = base / Path(corpus["file"]).expanduser()
        # A link keeps its own name, whose suffix tells the format; Hub downloads are such links.
        data["corpus"] = corpus | {"file": str(file.parent.resolve() / file.name)}
    return data


def corpus_from(argument: str) -> dict[str, Any]:
    """A corpus from a path or from `hf:NAME[:CONFIG[:SPLIT]]`."""
    if not argument.startswith(DATASET_PREFIX):
        return {"file": argument}
    parts = argument.removeprefix(DATASET_PREFIX).split(":", maxsplit=2)
    named = zip(("dataset", "config", "split"), parts, strict=False)
    return {key: part for key, part in named if part}


def _with_options(study: Study, options: dict[str, Any]) -> dict[str, Any]:
    options = _anchored(options, Path())
    if "corpus" in options:
        options.setdefault("cut", "unpadded")
    if "field" in options:
        corpus = options.get("corpus", study.corpus.model_dump())
        options["corpus"] = corpus | {"field": options.pop("field")}
    if "measure" in options:
        asked = options["measure"]
        asked = [asked] if isinstance(asked, str) else asked
        options["measure"] = [*study.measure, *(OPTIONAL if "all" in asked else asked)]
    return _overlaid(study.model_dump(), options)
