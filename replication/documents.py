"""Claim and study files: YAML 1.2, validated, with one-line errors."""

from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from replication.errors import ReplicationError, cause, suggestion

LARGEST_FILE_KB, LARGEST_EXPANDED_KB = 64, 256
YAML_SUFFIXES = (".yaml", ".yml")


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


NUMERIC = BeforeValidator(_not_a_truth_value)
Number = Annotated[float, NUMERIC]
Count = Annotated[int, Field(ge=1), NUMERIC]
Index = Annotated[int, Field(ge=0), NUMERIC]
Share = Annotated[float, Field(ge=0, le=1), NUMERIC]
Positive = Annotated[float, Field(gt=0), NUMERIC]
Text = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class Flag:
    """Marks a key that is also an option of the command line. Its flag is the key, with hyphens."""

    metavar: str | None = None
    """What stands for its value in `--help`; None for a switch."""
    help: str | None = None
    """By default the key's own description."""

    @classmethod
    def keys_of(cls, document: type[BaseModel]) -> dict[str, "Flag"]:
        """The marked keys of a document, each with its help."""
        return {
            key: cls(marker.metavar, marker.help or field.description)
            for key, field in document.model_fields.items()
            for marker in field.metadata
            if isinstance(marker, cls)
        }


def expecting(what: str) -> WrapValidator:
    """One message for a union, where pydantic would give one for each member."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {what}") from None

    return WrapValidator(validate)


class Document(BaseModel):
    """A mapping in a file that people type."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _has_only_known_keys(cls, data: object) -> object:
        if isinstance(data, cls):
            return data
        if not isinstance(data, dict):
            raise ValueError(f"expected keys with values ({', '.join(cls.model_fields)})")
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggestion(str(key), cls.model_fields)}")
        return data


Schema = TypeVar("Schema", bound=BaseModel)


def validate(model: type[Schema], data: object, origin: object) -> Schema:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        parts = [origin, ".".join(map(str, first["loc"])), first["msg"]]
        message = ": ".join(str(part).removeprefix("Value error, ") for part in parts if part)
        raise ReplicationError(message) from error


@lru_cache(256)
def _parsed(content: bytes) -> object:
    """Kept, since each check reads the same few dozen claims and this parser is slow."""
    yaml = YAML(typ="safe", pure=True)
    root = yaml.compose(content)
    if root is None:
        return None
    _check_expanded_size(root)
    return yaml.constructor.construct_document(root)


def _check_expanded_size(root: Node) -> None:
    """Aliases of aliases let a few lines stand for gigabytes, or for a value without end."""
    size, waiting = 0, [root]
    while waiting:
        node = waiting.pop()
        size += len(node.value)  # Characters, items or pairs.
        if size > LARGEST_EXPANDED_KB * 1024:
            problem = f"its aliases (*name) expand past the limit of {LARGEST_EXPANDED_KB} KB"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if isinstance(node, MappingNode):
            waiting += chain.from_iterable(node.value)
        elif not isinstance(node, ScalarNode):
            waiting += node.value


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_FILE_KB * 1024:
            raise ReplicationError(f"{path}: larger than the limit of {LARGEST_FILE_KB} KB")
        data = deepcopy(_parsed(path.read_bytes()))
    except OSError as error:
        raise ReplicationError(f"{path}: {error.strerror}") from error
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise ReplicationError(f"{path}: line {line}: {cause(Exception(error.problem))}") from error
    except (YAMLError, ValueError, RecursionError) as error:
        raise ReplicationError(f"{path}: not readable as UTF-8 YAML: {cause(error)}") from error
    if not isinstance(data, dict):
        problem = "is empty" if data is None else "must hold keys with values"
        raise ReplicationError(f"{path}: the file {problem}")
    return data
