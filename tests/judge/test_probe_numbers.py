"""Each variant's numbers, recomputed with pandas from a run folder that is kept in the tests."""

from pathlib import Path

import numpy as np
import pandas as pd
import pingouin
import pytest

from replication.judge import robustness as probes
from replication.judge.evidence import load_evidence
from replication.report.robustness_view import label
from tests.tables import HEADLINE

FOLDER = Path(__file__).parents[1] / "run_folder" / "format-1"
TABLE = pd.read_csv(FOLDER / "features.csv").merge(pd.read_csv(FOLDER / "probes.csv"))
SAMPLES = 40


@pytest.fixture(scope="module")
def found():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probes, "SAMPLES", SAMPLES)
        return probes.answer_probes(load_evidence(FOLDER))


@pytest.mark.parametrize(
    ("variant", "crowding", "frequency", "collateral"),
    [
        ("the study itself", "", "", ""),
        ("alpha feature-p95", "", "", "_alpha_own"),
        ("cut packed", "", "_packed", "_packed"),
        ("threshold 0.1", "", "", "_at_0.1_robust"),
        ("neighbours 5", "_over_5_robust", "", ""),
        ("contexts counted random", "", "", "_random"),
        ("placebo: directions random", "_placebo", "", "_placebo"),
    ],
)
def test_each_variant_reads_its_own_columns(variant, crowding, frequency, collateral, found):
    (one,) = (one for one in found.specifications if label(one) == variant)
    x, f, y = "crowding" + crowding, "frequency" + frequency, "collateral" + collateral
    partial = pingouin.partial_corr(TABLE, f, y, x, method="spearman")["r"].item()
    expected = [TABLE[name].corr(TABLE[y], "spearman") for name in (x, f)]
    assert [estimate.value for estimate in one.estimates.values()] == pytest.approx(
        [*expected, partial]
    )
    assert [result.estimate.value for result in one.results[:2]] == pytest.approx(expected)
    assert one.crowding_range == pytest.approx(TABLE[x].quantile([0.05, 0.95]).tolist())


def test_variants_that_turn_an_outcome_come_first_and_the_studys_own_stands_once(found):
    own, *variants, placebo = found.specifications
    assert placebo.is_placebo
    assert len({tuple(one.choices.values()) for one in found.specifications}) == len(variants) + 2
    outcomes = np.array([[result.outcome for result in one.results] for one in (own, *variants)])
    turns = (outcomes[1:] != outcomes[0]).sum(1).tolist()
    assert [len(one.turned) for one in variants] == turns == sorted(turns, reverse=True)
    assert turns[0] > turns[-1]


def test_luck_is_the_share_of_seeded_samples_of_300(found):
    population, generator = pd.read_csv(FOLDER / "population.csv"), np.random.default_rng(0)
    samples = [population.iloc[generator.choice(480, 300, replace=False)] for _ in range(SAMPLES)]
    values = np.array([one["frequency"].corr(one["collateral"], "spearman") for one in samples])
    share = np.mean(np.arctanh(abs(values)) + 1.96 * np.sqrt(1.06 / 297) < np.arctanh(0.2))
    assert found.sample_outcomes[HEADLINE[1]] == pytest.approx(
        {"supported": share, "inconclusive": 1 - share}
    )
    assert found.eligible == 480
