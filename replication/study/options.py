"""The keys of a study as options of the command line, in both directions."""

from collections.abc import Mapping
from typing import Any

from replication.documents import Flag
from replication.errors import ReplicationError
from replication.study.corpus import Corpus
from replication.study.schema import Study

FEATURE_IDS = "feature_ids"
OPTIONS = Flag.keys_of(Study) | Flag.keys_of(Corpus)
OPTIONS[FEATURE_IDS] = Flag("I,J", "Steer just these features.")


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def parse_ids(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise ReplicationError(f"--feature-ids: expected feature ids such as 49,126, not '{text}'")
    return [int(word) for word in words]


def from_command_line(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The study keys that typed options stand for."""
    keys = {key: value for key, value in typed.items() if value is not None}
    if FEATURE_IDS in keys:
        if "features" in keys:
            raise ReplicationError("give --features or --feature-ids, not both")
        keys["features"] = parse_ids(keys.pop(FEATURE_IDS))
    for key in ("measure", "doses"):
        if key in keys:
            keys[key] = keys[key].replace(",", " ").split()
    return keys


def to_command_line(keys: Mapping[str, Any]) -> list[str] | None:
    """The options that stand for study keys; None if only Python can give one of them."""
    words = []
    for key, value in keys.items():
        if key not in OPTIONS or isinstance(value, dict):
            return None
        if isinstance(value, bool):
            words.append(flag(key if value else f"no_{key}"))
        elif isinstance(value, list | tuple):
            words += [flag(FEATURE_IDS if key == "features" else key), ",".join(map(str, value))]
        else:
            words += [flag(key), str(value)]
    return words
