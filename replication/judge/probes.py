"""The headline claims under each variant of a probed run, and over samples of its features."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from replication.folder.manifest import Manifest
from replication.judge import estimates
from replication.judge.claims import ClaimFile, Statistic, load_claims
from replication.judge.criteria import Outcome
from replication.judge.evidence import Evidence
from replication.judge.verdicts import Result, judge
from replication.statistics.estimate import Estimate, UndefinedError

SAMPLE_SIZE, SAMPLES = 300, 500
COLUMNS = ("crowding", "frequency", "act_mag", "collateral")
GIVEN_CROWDING = "frequency given crowding"
CURVES = {
    "crowding": Statistic(x="crowding", y="collateral"),
    "frequency": Statistic(x="frequency", y="collateral"),
    GIVEN_CROWDING: Statistic(x="frequency", y="collateral", controls=["crowding"]),
}
COUNTED = "contexts counted"


@dataclass(frozen=True)
class Specification:
    """One way to measure the study's features: its own, or that with one choice changed."""

    choices: dict[str, str]
    changed: str | None
    estimates: dict[str, Estimate]
    """Those of CURVES that are defined."""
    results: list[Result]
    turned: list[str]
    """The headline claims whose outcome is not the study's own."""
    crowding_range: tuple[float, float]
    """From the 5th to the 95th percentile."""

    @property
    def is_placebo(self) -> bool:
        return self.changed == "directions"


@dataclass(frozen=True)
class Probes:
    """How far a run's headline outcomes hold."""

    specifications: list[Specification]
    """The study's own, those that turn the most outcomes, the others, and the placebo."""
    eligible: int
    luck: dict[str, dict[Outcome, float]]
    """By claim, each outcome's share of SAMPLES samples of SAMPLE_SIZE, if more are eligible."""


def answer_probes(evidence: Evidence) -> Probes | None:
    """None, unless the evidence is a run that was probed."""
    manifest, population = evidence.manifest, evidence.population
    if manifest is None or population is None:
        return None
    claims = [file for file in load_claims() if file.claim.group == "headline"]
    keys = ("alpha", "cut", "threshold", "neighbours", "directions")
    choices = {key: _written(manifest.study[key]) for key in keys} | {COUNTED: "all"}
    found = [_specification(evidence, claims, choices, None, {}, None)]
    for key, value, columns in _variants(manifest):
        if _written(value) != choices[key]:
            changed = choices | {key: _written(value)}
            found.append(_specification(evidence, claims, changed, key, columns, found[0]))
    found[1:] = sorted(found[1:], key=lambda one: (one.is_placebo, -len(one.turned)))
    return Probes(found, len(population), _luck(replace(evidence, table=population), claims))


def _written(value: object) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _variants(manifest: Manifest) -> Iterator[tuple[str, object, dict[str, str]]]:
    """Each choice and its value, with the columns that then take the place of the study's own."""
    for name, variant in manifest.probes.items():
        for key, value in variant.change.items():
            if key == "other_thresholds":
                for one in value:
                    yield "threshold", one, {"collateral": f"collateral_at_{one:g}_{name}"}
            elif key == "other_neighbours":
                for one in value:
                    yield "neighbours", one, {"crowding": f"crowding_over_{one}_{name}"}
            else:
                if (
                    key == "alpha"
                    and variant.alpha
                    and value not in (variant.alpha, manifest.study[key])
                ):
                    value = f"{value} ({variant.alpha:.3g})"  # What the rule came to.
                yield key, value, {column: f"{column}_{name}" for column in COLUMNS}
    for group in ("most_active", "random", "least_active"):
        yield COUNTED, group.replace("_", " "), {"collateral": f"collateral_{group}"}


def _specification(
    evidence: Evidence,
    claims: Sequence[ClaimFile],
    choices: dict[str, str],
    changed: str | None,
    columns: dict[str, str],
    own: Specification | None,
) -> Specification:
    table = evidence.table.part({name: columns.get(name, name) for name in COLUMNS})
    results = [judge(file, replace(evidence, table=table)) for file in claims]
    curves = {}
    for name, statistic in CURVES.items():
        with suppress(UndefinedError):
            curves[name] = estimates.estimate(statistic, table)
    pairs = zip(results, own.results if own else results, strict=True)
    turned = [result.id for result, theirs in pairs if result.outcome != theirs.outcome]
    low, high = np.quantile(table.numbers("crowding"), [0.05, 0.95]).tolist()
    return Specification(choices, changed, curves, results, turned, (low, high))


def _luck(population: Evidence, claims: Sequence[ClaimFile]) -> dict[str, dict[Outcome, float]]:
    table, generator = population.table, np.random.default_rng(0)
    if len(table) <= SAMPLE_SIZE:
        return {}
    draws = (generator.choice(len(table), SAMPLE_SIZE, replace=False) for _ in range(SAMPLES))
    parts = (table.part({name: name for name in COLUMNS}, rows) for rows in draws)
    samples = [replace(population, table=part) for part in parts]
    shares = {}
    for file in claims:
        counts = Counter(judge(file, sample).outcome for sample in samples)
        shares[file.id] = {one: count / SAMPLES for one, count in counts.most_common() if one}
    return shares
