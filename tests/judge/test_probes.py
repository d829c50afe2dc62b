"""Each probe must find the answer that the synthetic worlds are built to have."""

import json

import numpy as np
import pandas as pd
import pytest

import replication
from replication.report.probes import answers
from tests.tables import HEADLINE, verdicts

pytestmark = pytest.mark.slow


@pytest.fixture
def probed(run_of):
    return lambda world: run_of(f"synthetic-{world}", probe=True, features=300)


def answer(assessment, probe):
    (found,) = (found for found in answers(assessment) if found.id == probe)
    return found.sentence, {row.label: row for row in found.rows}


def variants(assessment):
    return pd.read_csv(assessment.evidence.path / "probes.csv")


def test_a_push_twice_as_large_does_what_a_threshold_half_as_high_does(probed):
    table = variants(probed("causal"))
    means = [table[f"collateral_alpha_{name}"].mean() for name in ("half", "one", "two", "four")]
    assert means == sorted(set(means))
    assert table["collateral_at_0.1_robust"].mean() == pytest.approx(means[0], rel=0.1, abs=0.02)
    assert table["collateral_at_0.05_robust"].tolist() == table["collateral_alpha_one"].tolist()
    assert table["crowding_over_20_robust"].tolist() == table["crowding_alpha_one"].tolist()
    assert (table["crowding_over_5_robust"] > table["crowding_over_100_robust"]).all()


def test_a_coefficient_that_follows_firing_rate_makes_a_frequency_correlation(probed):
    """Rarer features have larger activations here, so their own percentile pushes them harder."""
    sentence, rows = answer(probed("null"), "coefficient")
    assert rows["frequency: each feature's 95th percentile"].high < -0.25
    assert abs(rows["frequency: alpha 2"].value) < 0.1
    assert "moves most with each feature's 95th percentile" in sentence


def test_the_cut_of_random_words_changes_the_contexts_and_not_the_correlations(probed):
    assessment = probed("causal")
    table = variants(assessment)
    assert (table["collateral_packed"] != table["collateral_unpadded"]).mean() > 0.9
    assert (table["frequency_padded"] != table["frequency_unpadded"]).mean() > 0.5
    assert all(abs(row.value) < 0.15 for row in answer(assessment, "contexts")[1].values())


def test_a_push_moves_most_where_its_neighbours_already_fire(probed):
    table = probed("causal").evidence.table
    most, random, least = (
        table.numbers(f"collateral_{group}") for group in ("most_active", "random", "least_active")
    )
    assert most.mean() / 2 > random.mean() > least.mean()
    assert (most + random + least) / 3 == pytest.approx(table.numbers("collateral"))


@pytest.mark.parametrize(("world", "share"), [("causal", "100%"), ("null", "0%")])
def test_every_sample_agrees_with_the_planted_truth(world, share, probed):
    sentence, rows = answer(probed(world), "luck")
    row = rows[HEADLINE[0]]
    population = pd.read_csv(probed(world).evidence.path / "population.csv")
    assert row.note == f"supported in {share}"
    assert row.low < population["crowding"].corr(population["collateral"], "spearman") < row.high
    assert f"all {len(population)} eligible features" in sentence


@pytest.mark.parametrize(("world", "verdict"), [("causal", "pass"), ("disguise", "fail")])
def test_the_placebo_works_only_where_geometry_is_the_cause(world, verdict, probed):
    assert verdicts(probed(world))["crowding-predicts-placebo"] == verdict
    spread = variants(probed(world))["crowding_placebo"].std(ddof=0)
    assert f"{spread:.3f} among the random directions" in answer(probed(world), "placebo")[0]


def test_the_halves_of_the_contexts_agree_and_set_a_ceiling(probed):
    sentence, rows = answer(probed("causal"), "robustness")
    agreement = rows["one half of the contexts with the other"].value
    assert agreement > 0.8
    assert f"about {np.sqrt(2 * agreement / (1 + agreement)):.2f}" in sentence
    assert verdicts(probed("causal"))["crowding-holds-many-neighbours"] == "pass"


def test_crowding_stops_mattering_at_a_threshold_that_no_neighbour_can_reach(probed):
    """A push moves even a parallel downstream feature by only 0.11 in this world."""
    _, rows = answer(probed("causal"), "robustness")
    assert rows["crowding, threshold 0.05"].low > 0.8
    assert rows["crowding, threshold 0.1"].high < 0.3
    assert verdicts(probed("causal"))["crowding-holds-high-threshold"] == "fail"


def test_the_direct_path_explains_crowding_away_where_the_blocks_do_little(probed):
    _, rows = answer(probed("causal"), "mechanism")
    assert rows["direct_path"].low > 0.95
    assert rows["direct_path_scatter"].low > 0.85
    assert rows["crowding, direct_path held fixed"].high < rows["crowding"].value / 2


def test_our_own_claims_stand_apart_and_never_decide(probed):
    assessment = probed("causal")
    report = json.loads((assessment.evidence.path / "report.json").read_text())
    ours = [claim for claim in report["claims"] if claim["group"] == "probes"]
    assert {claim["verdict"] for claim in ours} == {"pass", "fail"}
    assert not any(claim["counts"] for claim in ours)
    assert replication.check(assessment.evidence.path).passed
    page = (assessment.evidence.path / "report.html").read_text()
    assert page.count('class="finding') == len(report["runs"][0]["probes"]) == 7


def test_the_papers_general_claims_pass_where_geometry_is_the_cause(run_of):
    assessment = run_of("synthetic-causal", measure="all")
    chosen = np.load(assessment.evidence.path / "selection.npz")
    assert not set(map(tuple, chosen["tokens"])) & set(map(tuple, chosen["fresh_tokens"]))
    found = verdicts(assessment)
    assert found["predictors-beat-frequency"] == found["predictors-beat-magnitude"] == "pass"
    assert found["screening-picks-cleaner-features"] == "pass"
