"""The claim language, and folders of claim files."""

from collections.abc import Iterator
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
from replication.run_folder.store import sha256

Group = Literal[
    "headline", "control", "yours", "notebook", "paper", "follow-up", "damage", "probes"
]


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
    regressed_out: list[Name] = []
    """Columns whose ridge fit is subtracted from y's values, before anything else."""
    half: Half | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        named = [self.x, *(self.predictors or []), self.y, *self.controls, *self.regressed_out]
        if self.half:
            named.append(self.half.column)
        return [name for name in named if name]


class Statistic(Term):
    """A correlation, the difference of two, a mean of either, or the comparison of two groups."""

    targets: Annotated[list[Name], Field(min_length=2)] | None = None
    """In place of y: columns over which the statistic is averaged."""
    minus: Term | None = None
    """A second correlation, to subtract. It takes from the first any key that it leaves out."""
    groups: Name | None = None
    """In place of x: a column that marks two groups by 1 and -1, whose y is compared."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.targets and (self.y or (self.minus and self.minus.y)):
            raise ValueError("targets takes the place of y, in minus too")
        if self.y is None and self.targets is None:
            raise ValueError("y is required")
        if sum(map(bool, (self.x, self.predictors, self.groups))) != 1:
            raise ValueError("give exactly one of x, predictors and groups")
        if self.groups and any(
            [self.targets, self.regressed_out, self.controls, self.half, self.minus]
        ):
            raise ValueError("groups takes no targets, regressed_out, controls, half or minus")
        for term in self.terms:
            if term.y is None or (not self.groups and bool(term.x) == bool(term.predictors)):
                raise ValueError("minus needs a y, and exactly one of x and predictors")
            if term.y in (term.x, *(term.predictors or []), *term.regressed_out):
                raise ValueError(f"'{term.y}' cannot predict itself")
        if self.minus and self.terms[0] == self.terms[1]:
            raise ValueError("minus must differ from the first correlation")
        return self

    @property
    def terms(self) -> list[Term]:
        """For each target in turn: the first correlation and any second one, in full."""
        first = Term(**{key: getattr(self, key) for key in Term.model_fields})
        if self.targets is None:
            return self._with_second(first)
        firsts = [first.model_copy(update={"y": target}) for target in self.targets]
        return [term for one in firsts for term in self._with_second(one)]

    def _with_second(self, first: Term) -> list[Term]:
        if self.minus is None:
            return [first]
        given = {key: getattr(self.minus, key) for key in self.minus.model_fields_set}
        if "x" in given or "predictors" in given:
            given = {"x": None, "predictors": None} | given  # Either one replaces both.
        return [first, first.model_copy(update=given)]

    @property
    def columns(self) -> list[str]:
        named = [name for term in self.terms for name in term.columns]
        if self.groups:
            named.append(self.groups)
        return list(dict.fromkeys(named))

    @property
    def kind(self) -> Literal["correlation", "mean", "difference", "groups"]:
        """A difference may be averaged over targets too."""
        if self.groups:
            return "groups"
        if self.minus:
            return "difference"
        return "mean" if self.targets else "correlation"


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
    sign: Literal["positive", "negative"] | None = None
    """With p_below: the sign that the estimate must have, if not positive."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.sign and self.p_below is None:
            raise ValueError("sign goes with p_below")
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
    """Where the report lists it. Only `headline` and `yours` take a missing column as an error."""
    studies: Studies = "all"
    """The studies that the claim is about."""
    statistic: Statistic
    holds: Holds | None = None
    reported: Reported | None = None
    known_failures: dict[Text, Text] = {}
    """By study, why the claim is known to fail there. An xfail in pytest; `check` still fails."""
    own_studies: list[Text] = []
    """Your own studies among those named above, so that they are not taken for misspellings."""

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        statistic, reported = self.statistic, self.reported
        is_single = statistic.kind == "correlation"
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
        """Whether a missing column is bad input, and not just a reason to leave the claim out."""
        return self.group in ("headline", "yours")

    @property
    def lists_of_studies(self) -> list[list[str]]:
        """Each place where the claim names studies."""
        places = [self.studies, list(self.known_failures)]
        if self.reported:
            places.append(self.reported.studies)
        return [names for names in places if isinstance(names, list)]


@dataclass(frozen=True)
class ClaimFile:
    """A claim, and the file that gives it its id."""

    path: Path
    claim: Claim
    sha256: str

    @property
    def id(self) -> str:
        return self.path.stem


def load_claims(*folders: Path) -> list[ClaimFile]:
    """Every claim in these folders and below them; by default the built-in ones."""
    found: dict[str, ClaimFile] = {}
    for folder in folders or [bundled.CLAIMS]:
        if not folder.is_dir():
            raise ReplicationError(f"{folder}: no such folder of claims")
        paths = list(_claim_paths(folder))
        if not paths:
            raise ReplicationError(f"{folder}: no claim to judge; it holds no .yaml or .yml file")
        for path in paths:
            twin = found.get(path.stem.lower())
            if twin is None:
                claim = validate(Claim, read_yaml(path), path)
                found[path.stem.lower()] = ClaimFile(path, claim, sha256(path))
            elif not path.samefile(twin.path):
                raise ReplicationError(f"{path} and {twin.path} share the id '{path.stem}'")
    return sorted(found.values(), key=_reading_order)


def _claim_paths(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The YAML files that are not hidden. Links are followed, except in a circle."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.exists():
            raise ReplicationError(f"{path}: the link is broken, so claims may be missing")
        if path.is_dir():
            yield from _claim_paths(path, (*above, folder.resolve()))
        elif path.suffix.lower() in YAML_SUFFIXES:
            yield path


def _reading_order(file: ClaimFile) -> tuple[int, int, int]:
    """By group; within it plain correlations, partial ones, the low half and the high half."""
    statistic = file.claim.statistic
    half = 0
    if statistic.half:
        half = 1 if statistic.half.side == "low" else 2
    return get_args(Group).index(file.claim.group), half, len(statistic.controls)
