"""Options given in Python, as the plain values that a study file could hold."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from replication.errors import ReplicationError

# What each key takes in place of a name, and a method by which that is known without torch.
LOADED = {
    "model": ("a name, a folder, a Hugging Face model or a TransformerBridge", "state_dict"),
    "tokenizer": ("a loaded Hugging Face tokenizer", "batch_decode"),
    "steered": ("a folder, RELEASE:ID or a loaded sae_lens SAE", "get_W_dec_norm"),
    "downstream": ("a folder, RELEASE:ID or a loaded sae_lens SAE", "get_W_dec_norm"),
}


def split_objects(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options as plain values, with a placeholder for each object; and those objects."""
    values, objects = {}, {}
    for key, value in options.items():
        if not _is_object(key, value):
            values[key] = _plain(value)
            continue
        if key == "corpus":
            _check_records(value)
        elif not hasattr(value, LOADED[key][1]):
            raise ReplicationError(f"{key}: expected {LOADED[key][0]}, not {_kind(value)}")
        values[key] = f"<{_kind(value)} given in Python>"
        objects[key] = list(value) if getattr(value, "ndim", 0) else value  # An array's rows.
    if "model" in objects and "tokenizer" not in objects:
        objects["tokenizer"] = getattr(objects["model"], "tokenizer", None)  # A bridge has one.
        if objects["tokenizer"] is None:
            raise ReplicationError("model: a loaded model needs its tokenizer; pass tokenizer=")
    if "tokenizer" in objects and "model" not in objects:
        raise ReplicationError(
            "tokenizer: it goes with a loaded model; a model's name or folder brings its own"
        )
    return values, objects


def is_placeholder(name: str | None) -> bool:
    """Whether a study's key stands for an object that was given in Python."""
    return str(name).endswith(" given in Python>")


def plain_ids(features: Iterable[Any]) -> list[int]:
    """Feature ids from any container of integers."""
    ids = _plain(features)
    if not isinstance(ids, list) or not ids or not all(type(id_) is int for id_ in ids):
        raise ReplicationError("features: expected a list of feature ids, such as [49, 126]")
    return ids


def _is_object(key: str, value: object) -> bool:
    if key == "tokenizer":
        return True
    if isinstance(value, str | os.PathLike):
        return False
    if key == "corpus":
        return type(value) is not dict  # A DatasetDict is a dict too.
    return key in LOADED


def _check_records(corpus: object) -> None:
    if isinstance(corpus, Mapping):
        problem = f"choose one of its splits: {', '.join(map(str, corpus))}"
    elif hasattr(corpus, "columns"):
        problem = "give its column of texts"
    elif isinstance(corpus, Iterator):
        problem = "it can be read only once; give a list"
    elif isinstance(corpus, Set):
        problem = "it has no fixed order; give a list"
    elif isinstance(corpus, bytes) or not isinstance(corpus, Iterable):
        problem = "give a file, a list of strings, a datasets.Dataset or a tensor of tokens"
    else:
        return
    raise ReplicationError(f"corpus: {_kind(corpus)} was given; {problem}")


def _kind(value: object) -> str:
    name = type(value).__name__
    return f"an {name}" if name[0].lower() in "aeiou" else f"a {name}"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # The arrays and scalars of numpy, pandas and torch.
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | Set | Iterator):
        return [_plain(item) for item in value]
    return value
