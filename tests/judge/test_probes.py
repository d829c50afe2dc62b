"""Each probe must find the answer that the synthetic worlds are built to have."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import replication
from replication.report.robustness_view import label
from tests.tables import HEADLINE, verdicts

pytestmark = pytest.mark.slow


@pytest.fixture
def probed(run_of):
    return lambda world: run_of(f"synthetic-{world}", probe=True, features=300)


def variant(assessment, name):
    (found,) = (one for one in assessment.probes.specifications if label(one) == name)
    return found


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
    own_percentile = variant(probed("null"), "alpha feature-p95")
    assert own_percentile.estimates["frequency"].high < -0.2
    assert abs(variant(probed("null"), "alpha 2").estimates["frequency"].value) < 0.15
    assert HEADLINE[1] in own_percentile.turned


def test_the_cut_of_random_words_changes_the_contexts_and_not_the_correlations(probed):
    assessment = probed("causal")
    table = variants(assessment)
    assert (table["collateral_packed"] != table["collateral_unpadded"]).mean() > 0.9
    assert (table["frequency_padded"] != table["frequency_unpadded"]).mean() > 0.5
    own, packed = variant(assessment, "the study itself"), variant(assessment, "cut packed")
    for name in ("crowding", "frequency"):
        assert packed.estimates[name].value == pytest.approx(own.estimates[name].value, abs=0.15)


def test_a_push_moves_most_where_its_neighbours_already_fire(probed):
    table = probed("causal").evidence.table
    most, random, least = (
        table.numbers(f"collateral_{group}") for group in ("most_active", "random", "least_active")
    )
    assert most.mean() / 2 > random.mean() > least.mean()
    assert (most + random + least) / 3 == pytest.approx(table.numbers("collateral"))


@pytest.mark.parametrize(("world", "share"), [("causal", 1), ("null", 0)])
def test_every_sample_agrees_with_the_planted_truth(world, share, probed):
    assert probed(world).probes.sample_outcomes[HEADLINE[0]].get("supported", 0) == share


def test_the_placebo_spans_the_features_crowding(probed):
    own, *_, placebo = probed("causal").probes.specifications
    assert placebo.crowding_range == pytest.approx(own.crowding_range, abs=0.06)


@pytest.mark.parametrize(("world", "verdict"), [("causal", "pass"), ("null", "fail")])
def test_the_placebo_works_only_where_geometry_is_the_cause(world, verdict, probed):
    assert verdicts(probed(world))["crowding-predicts-placebo"] == verdict


def test_crowding_stops_mattering_at_a_threshold_that_no_neighbour_can_reach(probed):
    """A push moves even a parallel downstream feature by only 0.11 in this world."""
    high = variant(probed("causal"), "threshold 0.1")
    assert high.estimates["crowding"].high < 0.3
    assert HEADLINE[0] in high.turned
    assert not variant(probed("causal"), "neighbours 100").turned


def test_the_direct_path_explains_crowding_away_where_the_blocks_do_little(probed):
    cells = pd.read_csv(probed("causal").evidence.path / "features.csv").corr("spearman")
    assert cells["collateral"]["direct_path"] > 0.95
    assert cells["collateral"]["direct_path_scatter"] > 0.85
    assert verdicts(probed("causal"))["crowding-survives-direct-path"] == "fail"


def test_on_visible_collateral_crowding_holds_only_where_the_model_can_see_its_cause(probed):
    assert not variant(probed("causal"), "collateral visible").turned
    visible = variant(probed("invisible"), "collateral visible")
    assert set(visible.turned) >= {HEADLINE[0], *HEADLINE[2:]}
    table = pd.read_csv(probed("invisible").evidence.table.path)
    expected = table["crowding"].corr(table["collateral_visible"], "spearman")
    assert visible.results[0].estimate.value == pytest.approx(expected)


def test_every_form_of_the_report_has_the_table_of_outcomes(probed, cli):
    folder = probed("causal").evidence.path
    listed = json.loads((folder / "report.json").read_text())["runs"][0]["variants"]
    turned = sum(len(one["turned"]) for one in listed)
    page, markdown = ((folder / f"report.{kind}").read_text() for kind in ("html", "md"))
    printed = cli("check", folder).out
    assert turned == page.count(' turned"') == len(re.findall(r"\d [SRI]\*", printed)) > 0
    assert turned == len(re.findall(r"\d \*\*\w+\*\* \|", markdown))
    assert "The specification curve" in page


def test_our_own_claims_stand_apart_and_never_decide(probed):
    assessment = probed("causal")
    report = json.loads((assessment.evidence.path / "report.json").read_text())
    ours = [claim for claim in report["claims"] if claim["group"] == "probes"]
    assert {claim["verdict"] for claim in ours} == {"pass", "fail"}
    assert not any(claim["counts"] for claim in ours)
    assert replication.check(assessment.evidence.path).passed


def test_the_papers_general_claims_pass_where_geometry_is_the_cause(run_of):
    assessment = run_of("synthetic-causal", measure="all")
    chosen = np.load(assessment.evidence.path / "selection.npz")
    assert not set(map(tuple, chosen["tokens"])) & set(map(tuple, chosen["fresh_tokens"]))
    found = verdicts(assessment)
    assert "not run" not in found.values()
    assert found["predictors-beat-frequency"] == found["predictors-beat-magnitude"] == "pass"
    assert found["screening-picks-cleaner-features"] == "pass"
