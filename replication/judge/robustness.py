"""The headline claims under each variant of a protocol, and over samples of a run's features."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from replication.judge import estimates
from replication.judge.claims import ClaimFile, Statistic, load_claims
from replication.judge.criteria import Outcome
from replication.judge.evidence import Evidence
from replication.judge.tables import Table
from replication.judge.verdicts import Result, judge
from replication.run_folder.manifest import Manifest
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
RAW_COUNT = {"collateral": "raw"}

Variant = tuple[dict[str, str], Table]
"""The one choice that it changes, or none, and its table with COLUMNS."""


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
    """How far the headline outcomes hold."""

    specifications: list[Specification]
    """The study's own, those that turn the most outcomes, the others, and the placebo."""
    eligible: int = 0
    sample_outcomes: dict[str, dict[Outcome, float]] = field(default_factory=dict)
    """By claim, each outcome's share of SAMPLES samples of SAMPLE_SIZE, if more are eligible."""


def answer_probes(evidence: Evidence) -> Probes | None:
    """None, unless the evidence is a run that was probed."""
    manifest, table, population = evidence.manifest, evidence.table, evidence.population
    if manifest is None or population is None:
        return None
    others = list(_variants(manifest))
    settings = manifest.settings | {COUNTED: "all"}
    choices = {key: _written(settings[key]) for key, _, _ in others}
    own = {name: name for name in COLUMNS}
    variants: list[Variant] = [({}, table.part(own))]
    if "collateral_visible" in table:
        choices |= RAW_COUNT
        visible = table.part(own | {"collateral": "collateral_visible"})
        variants.append(({"collateral": "visible"}, visible))
    for key, value, columns in others:
        if _written(value) != choices[key]:
            variants.append(({key: _written(value)}, table.part(own | columns)))
    shares = _sample_outcomes(replace(evidence, table=population), _headline_claims())
    return Probes(judge_variants(choices, variants), len(population), shares)


def judge_variants(choices: Mapping[str, str], variants: Sequence[Variant]) -> list[Specification]:
    """Judge each as no study, and so on direction alone: a variant is out of any setting.

    `choices` are the study's own. If its table is among the variants, it comes first.
    """
    claims, found = _headline_claims(), []
    own_outcomes: dict[str, Outcome | None] = {}
    for change, table in variants:
        results = [judge(file, Evidence("", table.path, table, None)) for file in claims]
        if not change:
            own_outcomes = {result.id: result.outcome for result in results}
        turned = [one.id for one in results if own_outcomes.get(one.id, one.outcome) != one.outcome]
        curves = {}
        for name, statistic in CURVES.items():
            with suppress(UndefinedError):
                curves[name] = estimates.estimate(statistic, table)
        low, high = np.quantile(table.numbers("crowding"), [0.05, 0.95]).tolist()
        changed = next(iter(change), None)
        found.append(
            Specification({**choices, **change}, changed, curves, results, turned, (low, high))
        )
    return sorted(found, key=lambda one: (bool(one.changed), one.is_placebo, -len(one.turned)))


def _headline_claims() -> list[ClaimFile]:
    return [file for file in load_claims() if file.claim.group == "headline"]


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
                is_rule = key == "alpha" and isinstance(value, str) and value != manifest.study[key]
                if is_rule and variant.alpha:
                    value = f"{value} ({variant.alpha:.3g})"  # What the rule came to.
                yield key, value, {column: f"{column}_{name}" for column in COLUMNS}
    for group in ("most_active", "random", "least_active"):
        yield COUNTED, group.replace("_", " "), {"collateral": f"collateral_{group}"}


def _sample_outcomes(
    population: Evidence, claims: Sequence[ClaimFile]
) -> dict[str, dict[Outcome, float]]:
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
