"""The claim language, and folders of claim files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from replication import bundled
from replication.documents import (
    NUMERIC,
    YAML_SUFFIXES,
    Document,
    Text,
    expecting,
    read_yaml,
    validate,
)
from replication.errors import ReplicationError

Group = Literal["headline", "yours", "notebook", "paper", "probes"]


def column_name(name: str) -> str:
    """Case and spacing do not tell columns apart."""
    return "_".join(name.lower().split())


Name = Annotated[Text, AfterValidator(column_name)]
Limit = Annotated[float, Field(ge=-2, le=2), NUMERIC]
Studies = Annotated[
    Literal["all"] | Annotated[list[Text], Field(min_length=1)],
    expecting("'all', or a list of study names such as [gpt2-small]"),
]


class Half(Document):
    """The rows on one side of a column's median."""

    column: Name
    side: Literal["low", "high"]
    """low: at or below the median. high: above it."""


class Term(Document):
    """One Spearman correlation."""

    x: Name | None = None
    """The predictor's column."""
    predictors: Annotated[list[Name], Field(min_length=1)] | None = None
    """In place of x: columns whose cross-validated ridge prediction of y is correlated with y."""
    y: Name | None = None
    """The target's column."""
    controls: list[Name] = []
    """Columns to hold fixed."""
    half: Half | None = None

    @property
    def columns(self) -> list[str]:
        half = self.half and self.half.column
        named = [self.x, *(self.predictors or []), self.y, *self.controls, half]
        return [name for name in named if name]


class Statistic(Term):
    """A correlation, the difference of two, or the comparison of two groups."""

    minus: Term | None = None
    """A second correlation, to subtract. It takes from the first any key that it leaves out."""
    groups: Name | None = None
    """In place of x: a column that marks two groups by 1 and -1, whose y is compared."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.y is None:
            raise ValueError("y is required")
        if sum(map(bool, (self.x, self.predictors, self.groups))) != 1:
            raise ValueError("give exactly one of x, predictors and groups")
        if self.groups and (self.controls or self.half or self.minus):
            raise ValueError("groups takes no controls, half or minus")
        for term in self.terms:
            if term.y is None or (not self.groups and bool(term.x) == bool(term.predictors)):
                raise ValueError("minus needs a y, and exactly one of x and predictors")
            if term.y in (term.x, *(term.predictors or [])):
                raise ValueError(f"'{term.y}' cannot predict itself")
        if self.minus and self.terms[0] == self.terms[1]:
            raise ValueError("minus must differ from the first correlation")
        return self

    @property
    def terms(self) -> list[Term]:
        first = Term(**{key: getattr(self, key) for key in Term.model_fields})
        if self.minus is None:
            return [first]
        own = {key: getattr(self.minus, key) for key in self.minus.model_fields_set}
        replaced = {"x": None, "predictors": None} if {"x", "predictors"} & set(own) else {}
        return [first, first.model_copy(update=replaced | own)]

    @property
    def columns(self) -> list[str]:
        named = [name for term in self.terms for name in term.columns]
        return list(dict.fromkeys([*named, *filter(None, [self.groups])]))


class Holds(Document):
    """Tests of direction, made on every study that the claim is about."""

    above: Limit | None = None
    """The 95% interval lies wholly above this."""
    below: Limit | None = None
    """The 95% interval lies wholly below this."""
    retains: Annotated[float, Field(gt=0, le=1), NUMERIC] | None = None
    """The partial correlation is at least this share of the raw one."""
    p_below: Annotated[float, Field(gt=0, lt=1), NUMERIC] | None = None
    """The estimate is positive, at a two-sided p below this."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("give at least one of above, below, retains and p_below")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("no interval lies both above `above` and below `below`")
        return self


class Reported(Document):
    """What the source found."""

    value: Limit
    n: Annotated[int, Field(ge=4), NUMERIC] | None = None
    """The source's sample size. Without it the value is shown and not tested."""
    studies: Studies
    """The studies on which our estimate must match the value."""


class Claim(Document):
    """A statement, and the tests that decide it. The file's name is its id."""

    statement: Text
    source: Text | None = None
    group: Group = "yours"
    """Where the report lists it. Claims of the last three are not run if a column is missing."""
    studies: Studies = "all"
    """The studies that the claim is about."""
    statistic: Statistic
    holds: Holds | None = None
    reported: Reported | None = None
    known_failures: dict[Text, Text] = {}
    """By study, why the claim is known to fail there. An xfail in pytest; still FAIL in reports."""

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        statistic, reported = self.statistic, self.reported
        is_single = not (statistic.minus or statistic.groups)
        if not self.holds and not (reported and reported.n):
            raise ValueError("the claim tests nothing; give holds, or reported with its n")
        if self.holds and self.holds.retains and not (is_single and statistic.controls):
            raise ValueError("holds.retains: needs a single correlation with controls")
        if reported and reported.n:
            if not is_single:
                raise ValueError("reported.n: only a single correlation can be matched; omit n")
            if not abs(reported.value) < 1:
                raise ValueError("reported.value: a correlation lies between -1 and 1")
            if reported.n <= 3 + len(statistic.controls):
                raise ValueError("reported.n: too small for this many controls")
        return self

    @property
    def needs_its_columns(self) -> bool:
        return self.group in ("headline", "yours")


@dataclass(frozen=True)
class ClaimFile:
    path: Path
    claim: Claim

    @property
    def id(self) -> str:
        return self.path.stem


def load_claims(folder: Path | None = None) -> list[ClaimFile]:
    """Every claim in a folder and below it; by default the built-in ones."""
    folder = folder or bundled.CLAIMS
    if not folder.is_dir():
        raise ReplicationError(f"{folder}: no such folder of claims")
    found: dict[str, ClaimFile] = {}
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in YAML_SUFFIXES and not hidden:
            if twin := found.get(path.stem.lower()):
                raise ReplicationError(f"{path} and {twin.path} share the id '{path.stem}'")
            found[path.stem.lower()] = ClaimFile(path, validate(Claim, read_yaml(path), path))
    if not found:
        raise ReplicationError(f"{folder}: no claim to judge; it holds no .yaml or .yml file")

    def reading_order(file: ClaimFile) -> tuple[int, bool, bool, int]:
        statistic = file.claim.statistic
        group = get_args(Group).index(file.claim.group)
        is_high = bool(statistic.half and statistic.half.side == "high")
        return group, bool(statistic.half), is_high, len(statistic.controls)

    return sorted(found.values(), key=reading_order)
