"""Each probe's numbers, recomputed with pandas from a run folder that is kept in the tests."""

from pathlib import Path

import numpy as np
import pandas as pd
import pingouin
import pytest

import replication
from replication.judge import probes
from replication.statistics import bootstrap
from tests.tables import HEADLINE

FOLDER = Path(__file__).parents[1] / "folder" / "format-1"
TABLE = pd.read_csv(FOLDER / "features.csv").merge(pd.read_csv(FOLDER / "probes.csv"))
SAMPLES = 40


@pytest.fixture(scope="module")
def found():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bootstrap, "MOST_RESAMPLES", 200)
        patch.setattr(bootstrap, "FEWEST_RESAMPLES", 200)
        patch.setattr(probes, "SAMPLES", SAMPLES)
        answers = replication.check(FOLDER).probes
    return {getattr(probe, "id", type(probe).__name__): probe for probe in answers}


def rho(x, y="collateral", table=TABLE):
    return pytest.approx(table[x].corr(table[y], "spearman"))


def test_a_variant_is_compared_with_the_studys_own_columns(found):
    shifts = found["coefficient"].shifts["frequency"]
    assert shifts.own == rho("frequency")
    assert shifts.values["alpha_own"] == rho("frequency_alpha_own", "collateral_alpha_own")
    assert shifts.largest == "alpha_own"
    packed = found["contexts"].shifts["frequency"]
    assert packed.values["packed"] == rho("frequency_packed", "collateral_packed")
    assert packed.largest is None
    assert found["groups"].shifts["crowding"].values["random"] == rho(
        "crowding", "collateral_random"
    )


def test_luck_is_the_spread_over_seeded_samples_of_300(found):
    population, generator = pd.read_csv(FOLDER / "population.csv"), np.random.default_rng(0)
    samples = [population.iloc[generator.choice(480, 300, replace=False)] for _ in range(SAMPLES)]
    values = np.array([one["frequency"].corr(one["collateral"], "spearman") for one in samples])
    spread = found["Luck"].spreads[HEADLINE[1]]
    assert [spread.low, spread.value, spread.high] == pytest.approx(
        np.percentile(values, [2.5, 50, 97.5])
    )
    share = np.mean(np.arctanh(abs(values)) + 1.96 * np.sqrt(1.06 / 297) < np.arctanh(0.2))
    assert found["Luck"].shares[HEADLINE[1]] == pytest.approx(
        {"supported": share, "inconclusive": 1 - share}
    )
    assert found["Luck"].eligible == 480


def test_robustness_covers_each_setting_and_the_ceiling(found):
    robustness = found["Robustness"]
    assert robustness.by_neighbours[5].value == rho("crowding_over_5_robust")
    assert robustness.by_threshold[0.1].value == rho("crowding", "collateral_at_0.1_robust")
    values = [one.value for one in (robustness.by_threshold | robustness.by_neighbours).values()]
    assert (robustness.lowest, robustness.highest) == (min(values), max(values))
    assert robustness.above_floor == 4
    agreement = TABLE["collateral_even"].corr(TABLE["collateral_odd"], "spearman")
    assert robustness.ceiling == pytest.approx(np.sqrt(2 * agreement / (1 + agreement)))


def test_the_placebo_and_the_mechanism_read_their_own_columns(found):
    placebo, mechanism = found["Placebo"], found["Mechanism"]
    assert placebo.real.value == mechanism.raw.value == rho("crowding")
    assert placebo.random.value == rho("crowding_placebo", "collateral_placebo")
    assert [placebo.real_spread, placebo.random_spread] == pytest.approx(
        TABLE[["crowding", "crowding_placebo"]].std(ddof=0).tolist()
    )
    partial = pingouin.partial_corr(
        TABLE, "crowding", "collateral", "direct_path", method="spearman"
    )
    assert mechanism.partial.value == pytest.approx(partial["r"].item())
    assert mechanism.direct["direct_path"].value == rho("direct_path")
