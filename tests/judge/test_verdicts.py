import numpy as np
import pytest
from scipy import stats

import replication
from tests.tables import HEADLINE, estimates, feature_table, verdicts, write_claim, write_table

RAW, FREQUENCY, SURVIVES, LOW, HIGH = HEADLINE
XY = {"x": "crowding", "y": "collateral"}


@pytest.fixture
def judged(tmp_path):
    """The result of one claim on one table."""

    def judge(table=None, **claim):
        path = write_table(tmp_path, **table or {})
        return replication.check(path, claims=write_claim(tmp_path / "claims", **claim)).results[0]

    return judge


def test_holds_asks_for_the_whole_interval_and_not_the_estimate(judged):
    found = judged().estimate
    assert judged(holds={"above": found.low - 1e-9}).verdict == "pass"
    assert judged(holds={"below": found.high + 1e-9}).verdict == "pass"
    for holds in ({"above": found.low + 1e-9}, {"below": found.high - 1e-9}):
        assert (judged(holds=holds).verdict, judged(holds=holds).is_close) == ("fail", True)
    assert not judged(holds={"above": 0.95}).is_close
    assert not judged().is_close


def test_a_partial_correlation_must_keep_its_share_of_the_raw_one(judged):
    table = feature_table(n=3000, effect=3)
    noise = np.random.default_rng(1).normal(size=3000)
    confounded = {"n": 3000, "effect": 3, "frequency": table["collateral"] + 1.5 * noise}
    claim = {"statistic": XY | {"controls": ["frequency"]}}
    assert judged(confounded, **claim).verdict == "pass"
    result = judged(confounded, **claim, holds={"above": 0.1, "retains": 0.5})
    assert result.verdict == "fail"
    assert result.reason.startswith("Less than 50% of the raw correlation of 0.9")


def test_sizes_are_compared_only_on_the_studies_that_they_are_about(tmp_path):
    table = write_table(tmp_path, effect=3)
    assert verdicts(replication.check(table))[RAW] == "pass"
    assert verdicts(replication.check(table, study="pythia-70m"))[RAW] == "pass"
    as_published = replication.check(table, study="gpt2-small").results[0]
    assert as_published.verdict == "fail"
    assert "outside [0.327, 0.585]" in as_published.reason


def test_a_match_to_zero_says_what_it_cannot_exclude(tmp_path):
    result = replication.check(write_table(tmp_path)).results[1]
    largest = max(result.estimate.low, result.estimate.high, key=abs)
    assert f"as large as {largest:.3f} cannot be excluded" in result.reason


@pytest.mark.parametrize(("n", "failing"), [(100, set()), (99, {RAW, FREQUENCY, SURVIVES, HIGH})])
def test_noise_from_too_few_features_does_not_pass(n, failing, tmp_path):
    results = replication.check(write_table(tmp_path, n=n, effect=3)).results[:5]
    assert {result.id for result in results if "a verdict needs" in result.reason} == failing
    assert {result.id for result in results if result.verdict == "fail"} == failing


def test_ties_at_the_median_go_to_the_low_half(tmp_path):
    found = estimates(replication.check(write_table(tmp_path, frequency=np.repeat([1, 2, 3], 100))))
    assert (found[LOW].n, found[HIGH].n) == (200, 100)


def test_an_undefined_statistic_fails_with_its_cause(tmp_path):
    results = {r.id: r for r in replication.check(write_table(tmp_path, frequency=0.1)).results}
    assert results[FREQUENCY].reason == "The statistic is undefined: frequency is constant."
    assert "the high half of frequency is empty" in results[HIGH].reason
    assert results[FREQUENCY].verdict == results[HIGH].verdict == "fail"
    assert results[SURVIVES].verdict == "pass"
    assert "The control frequency is constant and was dropped." in results[SURVIVES].reason


def test_a_control_that_is_the_target_is_undefined(judged):
    result = judged(statistic=XY | {"controls": ["collateral"]})
    assert (result.verdict, result.estimate) == ("fail", None)


def test_a_difference_takes_what_it_leaves_out_from_the_first_correlation(judged):
    low = {"column": "frequency", "side": "low"}
    table = feature_table().query("frequency <= frequency.median()")
    expected = [
        stats.spearmanr(table[x], table["collateral"]).statistic for x in ("crowding", "act_mag")
    ]
    result = judged(statistic=XY | {"half": low, "minus": {"x": "act_mag"}})
    assert result.estimate.value == pytest.approx(expected[0] - expected[1])


def test_a_predictor_set_beats_a_baseline_only_if_it_knows_more(judged, tmp_path):
    statistic = {"predictors": ["crowding", "act_mag"], "y": "collateral"}
    better = judged(
        statistic=statistic | {"minus": {"predictors": ["frequency"]}}, holds={"above": 0}
    )
    assert better.verdict == "pass"
    feature_table().sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv")
    shuffled = replication.check(tmp_path / "shuffled.csv", claims=tmp_path / "claims")
    assert shuffled.results[0].estimate == better.estimate
    same = judged(statistic=statistic | {"minus": {"predictors": ["crowding"]}}, holds={"above": 0})
    assert same.verdict == "fail"


@pytest.mark.parametrize(("shift", "verdict"), [(1, "pass"), (0, "fail"), (-1, "fail")])
def test_screening_must_be_significant_in_the_right_direction(shift, verdict, judged):
    groups = np.repeat([1, -1, 0], [32, 32, 236])
    noise = np.random.default_rng(0).normal(size=300)
    table = {"screen": groups, "fresh": np.where(groups, shift * groups + noise, np.nan)}
    claim = {"statistic": {"groups": "screen", "y": "fresh"}, "holds": {"p_below": 0.05}}
    assert judged(table, **claim).verdict == verdict


def test_check_is_a_gate(cli, tmp_path):
    good, bad = write_table(tmp_path, "good.csv"), write_table(tmp_path, "bad.csv", effect=0)
    assert [cli("check", *paths).status for paths in ([good], [bad], [good, bad])] == [0, 1, 1]


def test_a_column_that_a_users_claim_needs_is_bad_input(cli, tmp_path):
    claims = write_claim(tmp_path / "claims", statistic={"x": "crowdng", "y": "collateral"})
    message = cli("check", write_table(tmp_path), "--claims", claims).refusal()
    assert "mine.yaml" in message
    assert "did you mean 'crowding'" in message


def test_a_claim_about_another_study_is_shown_as_not_run_and_is_no_pass(cli, tmp_path):
    table, claims = write_table(tmp_path), write_claim(tmp_path / "claims", studies=["other"])
    assert "no claim to judge" in cli("check", table, "--claims", claims).refusal()
    assert cli("check", table, "--claims", claims, "--study", "other").status == 0
    write_claim(claims, "general")
    assert verdicts(replication.check(table, claims=claims)) == {
        "general": "pass",
        "mine": "not run",
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--study", "gpt2-smal"), "did you mean 'gpt2-small'"),
        (("--study", "gpt2-small", "--study", "none"), "give it once"),
        (("--column", "collateral"), "expected OURS=THEIRS"),
        (("--column", "colateral=act_mag"), "did you mean 'collateral'"),
        (("--column", "collateral=actmag"), "did you mean 'act_mag'"),
    ],
)
def test_a_misspelt_option_is_refused(options, cause, cli, tmp_path):
    assert cause in cli("check", write_table(tmp_path), *options).refusal()


def test_a_run_cannot_be_checked_as_a_study_that_it_is_not(cli, run_of):
    folder = run_of("synthetic-null").evidence.path
    assert "is a run of 'synthetic-null'" in cli("check", folder, "--study", "gpt2-small").refusal()
