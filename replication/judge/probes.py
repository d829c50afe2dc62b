"""The numbers that answer each question of `replication probe`."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replication.folder.manifest import MeasuredVariant
from replication.judge import estimates
from replication.judge.claims import Statistic, load_claims
from replication.judge.criteria import Outcome
from replication.judge.evidence import Evidence
from replication.judge.tables import Table
from replication.judge.verdicts import judge
from replication.statistics.bootstrap import percentile_interval
from replication.statistics.correlation import highest_reachable
from replication.statistics.estimate import UndefinedError

SAMPLE_SIZE, SAMPLES = 300, 500
FLOOR = 0.1
PREDICTORS = ("frequency", "crowding")
DIRECT_PATHS = ("direct_path", "direct_path_scatter")
CONTEXT_GROUPS = ("most_active", "random", "least_active")


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% interval. If it is undefined, all three are NaN."""

    value: float
    low: float
    high: float
    undefined_because: str = ""


@dataclass(frozen=True)
class Shifts:
    """How one predictor's correlation with collateral changes under each variant, by name."""

    own: float
    changes: dict[str, Interval]
    values: dict[str, float]
    largest: str | None
    """The variant that moves it most, of those whose interval leaves out 0."""


@dataclass(frozen=True)
class Sensitivity:
    """What varying one part of the protocol does, by predictor."""

    id: str
    shifts: dict[str, Shifts]


@dataclass(frozen=True)
class Luck:
    """The headline claims, by id, over many samples of all the eligible features."""

    eligible: int
    spreads: dict[str, Interval]
    """The median and the middle 95% of the estimates."""
    shares: dict[str, dict[Outcome, float]]


@dataclass(frozen=True)
class Robustness:
    """Crowding's correlation at other thresholds and numbers of neighbours."""

    by_threshold: dict[float, Interval]
    by_neighbours: dict[int, Interval]
    lowest: float
    highest: float
    above_floor: int
    """In how many of these settings the interval lies above FLOOR."""
    agreement: Interval
    """Between collateral on two disjoint halves of the contexts."""
    ceiling: float | None


@dataclass(frozen=True)
class Placebo:
    """Crowding's correlation and standard deviation, for decoder rows and for random directions."""

    real: Interval
    random: Interval
    real_spread: float
    random_spread: float


@dataclass(frozen=True)
class Mechanism:
    """Crowding's correlation, raw and with the direct path held fixed, beside the path's own."""

    raw: Interval
    partial: Interval
    direct: dict[str, Interval]


Probe = Sensitivity | Luck | Robustness | Placebo | Mechanism


def answer_probes(evidence: Evidence) -> list[Probe]:
    """Nothing, unless the evidence is a run that was probed."""
    table, manifest = evidence.table, evidence.manifest
    if manifest is None or evidence.population is None:
        return []

    def variants(probe: str) -> dict[str, MeasuredVariant]:
        return {name: found for name, found in manifest.probes.items() if found.probe == probe}

    def suffixes(probe: str) -> dict[str, tuple[str, str]]:
        return {name: (f"_{name}", f"_{name}") for name in variants(probe)}

    return [
        _sensitivity("coefficient", table, suffixes("coefficient")),
        _sensitivity("contexts", table, suffixes("contexts")),
        _sensitivity("groups", table, {name: ("", f"_{name}") for name in CONTEXT_GROUPS}),
        _luck(evidence, evidence.population),
        *(_robustness(table, name, variant) for name, variant in variants("robustness").items()),
        *(_placebo(table, name) for name in variants("placebo")),
        _mechanism(table),
    ]


def _rho(table: Table, x: str, y: str = "collateral", **keys: Any) -> Interval:
    try:
        found = estimates.estimate(Statistic(x=x, y=y, **keys), table)
    except UndefinedError as error:
        return Interval(math.nan, math.nan, math.nan, str(error))
    return Interval(found.value, found.low, found.high)


def _sensitivity(id_: str, table: Table, suffixes: dict[str, tuple[str, str]]) -> Sensitivity:
    """`suffixes` gives, for each variant, the endings of its predictor's and collateral's names."""
    shifts = {}
    for predictor in PREDICTORS:
        own = _rho(table, predictor).value
        own_columns = {"x": predictor, "y": "collateral"}
        changes = {
            name: _rho(table, predictor + x_suffix, "collateral" + y_suffix, minus=own_columns)
            for name, (x_suffix, y_suffix) in suffixes.items()
        }
        moved = [name for name, change in changes.items() if change.low > 0 or change.high < 0]
        largest = max(moved, key=lambda name: abs(changes[name].value), default=None)
        values = {name: own + change.value for name, change in changes.items()}
        shifts[predictor] = Shifts(own, changes, values, largest)
    return Sensitivity(id_, shifts)


def _luck(evidence: Evidence, population: Table) -> Luck:
    if len(population) <= SAMPLE_SIZE:
        return Luck(len(population), {}, {})
    claims = [file for file in load_claims() if file.claim.group == "headline"]
    names = {name for file in claims for name in file.claim.statistic.columns}
    generator = np.random.default_rng(0)
    draws = (generator.choice(len(population), SAMPLE_SIZE, replace=False) for _ in range(SAMPLES))
    samples = [replace(evidence, table=population.sample(names, rows)) for rows in draws]
    spreads, shares = {}, {}
    for file in claims:
        results = [judge(file, sample) for sample in samples]
        values = np.array([one.estimate.value for one in results if one.estimate] or [math.nan])
        spreads[file.id] = Interval(float(np.median(values)), *percentile_interval(values))
        counts = Counter(one.outcome for one in results if one.outcome)
        shares[file.id] = {outcome: count / SAMPLES for outcome, count in counts.most_common()}
    return Luck(len(population), spreads, shares)


def _robustness(table: Table, name: str, variant: MeasuredVariant) -> Robustness:
    by_threshold = {
        value: _rho(table, "crowding", f"collateral_at_{value:g}_{name}")
        for value in variant.change.get("other_thresholds", [])
    }
    by_neighbours = {
        count: _rho(table, f"crowding_over_{count}_{name}")
        for count in variant.change.get("other_neighbours", [])
    }
    settings = [*by_threshold.values(), *by_neighbours.values()]
    values = [one.value for one in settings if not one.undefined_because]
    agreement = _rho(table, "collateral_even", "collateral_odd")
    return Robustness(
        by_threshold,
        by_neighbours,
        lowest=min(values, default=math.nan),
        highest=max(values, default=math.nan),
        above_floor=sum(one.low > FLOOR for one in settings),
        agreement=agreement,
        ceiling=highest_reachable(agreement.value) if agreement.value > 0 else None,
    )


def _placebo(table: Table, name: str) -> Placebo:
    return Placebo(
        real=_rho(table, "crowding"),
        random=_rho(table, f"crowding_{name}", f"collateral_{name}"),
        real_spread=float(table.numbers("crowding").std()),
        random_spread=float(table.numbers(f"crowding_{name}").std()),
    )


def _mechanism(table: Table) -> Mechanism:
    return Mechanism(
        raw=_rho(table, "crowding"),
        partial=_rho(table, "crowding", controls=["direct_path"]),
        direct={name: _rho(table, name) for name in DIRECT_PATHS if name in table},
    )
