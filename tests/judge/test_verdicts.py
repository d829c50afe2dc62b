import re
import shutil

import numpy as np
import pytest
from scipy import stats

import replication
from replication import bundled
from replication.judge.claims import load_claims
from tests.tables import (
    HEADLINE,
    estimates,
    feature_table,
    outcomes,
    reason,
    verdicts,
    write_claim,
    write_table,
)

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
        result = judged(holds=holds)
        assert (result.verdict, result.outcome) == ("fail", "inconclusive")
    result = judged(holds={"above": 0.95})
    assert (result.verdict, result.outcome, result.features_needed) == ("fail", "refuted", None)


def test_each_built_in_statement_gives_the_numbers_that_it_is_tested_against():
    for file in load_claims():
        holds, reported, statement = file.claim.holds, file.claim.reported, file.claim.statement
        limits = [holds.above, holds.below, holds.p_below] if holds else []
        if reported and reported.n:
            limits.append(reported.value)
        for limit in filter(None, limits):
            assert f"{abs(limit):g}" in statement, file.id
        assert ("matches" in statement) == bool(reported and reported.n), file.id


@pytest.mark.slow
def test_less_data_never_turns_the_frequency_claim_into_a_pass():
    for n in (100, 300, 1000):
        # The same correlation, of 0.148, at every size.
        table = feature_table(n=n)
        ranks, noise = table["collateral"].rank(), np.random.default_rng(n).permutation(n)
        mixes = (noise + share * ranks for share in np.linspace(-0.2, 0.5, 36))
        table["frequency"] = min(mixes, key=lambda mix: abs(mix.rank().corr(ranks) - 0.148))
        assert outcomes(replication.check(table, study="gpt2-small"))[FREQUENCY] == (
            "inconclusive" if n < 1000 else "refuted"
        )


@pytest.mark.parametrize("study", ["gpt2-small", "gpt2-small-unpadded", "pythia-70m", None])
def test_the_size_of_frequency_is_tested_only_under_the_papers_protocol(study, tmp_path):
    shutil.copy(bundled.CLAIMS / f"{FREQUENCY}.yaml", tmp_path)
    table = feature_table(n=6000)
    table["frequency"] = np.log(table["frequency"]) + table["collateral"] / 27
    (result,) = replication.check(table, study=study, claims=tmp_path).results
    assert 0.12 < result.estimate.low < result.estimate.high < 0.2
    assert result.outcome == ("refuted" if study == "gpt2-small" else "supported")


def test_an_inconclusive_claim_says_how_many_features_would_decide_it(judged):
    found = judged(statistic=XY | {"half": {"column": "frequency", "side": "low"}}).estimate
    holds = {"above": found.value - (found.value - found.low) / 2}
    result = judged(statistic=XY | {"half": {"column": "frequency", "side": "low"}}, holds=holds)
    assert result.features_needed == 1300  # Half the interval: just over four times the table.
    assert judged(holds={"above": judged().estimate.value}).features_needed is None


def test_a_partial_correlation_must_keep_its_share_of_the_raw_one(judged):
    table = feature_table(n=3000, effect=3)
    noise = np.random.default_rng(1).normal(size=3000)
    confounded = {"n": 3000, "effect": 3, "frequency": table["collateral"] + 1.5 * noise}
    claim = {"statistic": XY | {"controls": ["frequency"]}}
    assert judged(confounded, **claim).verdict == "pass"
    result = judged(confounded, **claim, holds={"above": 0.1, "retains": 0.5})
    assert result.outcome == "refuted"
    assert result.raw == pytest.approx(table["crowding"].corr(table["collateral"], "spearman"))


def test_sizes_are_compared_only_on_the_studies_that_they_are_about(tmp_path):
    table = write_table(tmp_path, effect=3)
    for study in (None, "pythia-70m"):
        result = replication.check(table, study=study).results[0]
        assert (result.outcome, result.direction, result.size) == ("supported", "supported", None)
    as_published = replication.check(table, study="gpt2-small")
    result = as_published.results[0]
    assert (result.outcome, result.direction, result.size) == ("refuted", "supported", "refuted")
    assert "outside [0.327, 0.585]" in reason(as_published, RAW)


def test_the_notebooks_sizes_are_claims_of_their_own(tmp_path):
    table = write_table(tmp_path, effect=3)
    found = outcomes(replication.check(table, study="gpt2-small-notebook"))
    assert [found[claim] for claim in (SURVIVES, LOW, HIGH)] == ["supported"] * 3
    sizes = ["notebook-partial", "notebook-low-firing", "notebook-high-firing"]
    assert [found[claim] for claim in sizes] == ["refuted"] * 3
    assert not set(sizes) & set(outcomes(replication.check(table, study="gpt2-small")))


@pytest.mark.parametrize(("n", "too_few"), [(100, set()), (99, {RAW, FREQUENCY, SURVIVES, HIGH})])
def test_noise_from_too_few_features_decides_nothing(n, too_few):
    assessment = replication.check(feature_table(n=n, effect=3))
    assert {claim for claim in HEADLINE if "too few" in reason(assessment, claim)} == too_few
    assert {outcomes(assessment)[claim] for claim in too_few} <= {"inconclusive"}
    assert outcomes(assessment)[LOW] == "supported"


@pytest.mark.parametrize("ids", ["3,7", "1,2,3,4,5,6,7,8,9,10,11,12"])
def test_a_run_on_a_few_features_is_inconclusive_and_says_where_more_are(ids, cli):
    out = cli("run", "synthetic-causal", "--feature-ids", ids, "--out", "a few").out
    assert "Headline claims: 5 inconclusive" in out
    assert "refuted" not in out
    assert cli("check", "a few").status == 1
    assert "A run with --features all steers all 480" in " ".join(out.split())


def test_ties_at_the_median_go_to_the_low_half(tmp_path):
    found = estimates(replication.check(write_table(tmp_path, frequency=np.repeat([1, 2, 3], 100))))
    assert (found[LOW].n, found[HIGH].n) == (200, 100)


def test_an_undefined_statistic_is_inconclusive_and_gives_its_cause():
    assessment = replication.check(feature_table(n=100, frequency=0.1))
    assert "undefined: frequency is constant." in reason(assessment, FREQUENCY)
    assert "the high half of frequency is empty" in reason(assessment, HIGH)
    assert outcomes(assessment)[FREQUENCY] == outcomes(assessment)[HIGH] == "inconclusive"
    assert verdicts(assessment)[SURVIVES] == "pass"
    assert "The control frequency is constant and was dropped." in reason(assessment, SURVIVES)


def test_the_points_behind_a_claim_give_its_estimate():
    for result in replication.check(feature_table()).results[:5]:
        correlate = stats.pearsonr if result.id == SURVIVES else stats.spearmanr
        expected = correlate(result.points.x, result.points.y).statistic
        assert result.estimate.value == pytest.approx(expected)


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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("shift", "outcome"), [(1, "supported"), (0, "inconclusive"), (-1, "refuted")]
)
def test_screening_must_be_significant_in_the_right_direction(shift, outcome, judged):
    groups = np.repeat([1, -1, 0], [32, 32, 236])
    noise = np.random.default_rng(0).normal(size=300)
    table = {"screen": groups, "fresh": np.where(groups, shift * groups + noise, np.nan)}
    claim = {"statistic": {"groups": "screen", "y": "fresh"}, "holds": {"p_below": 0.05}}
    assert judged(table, **claim).outcome == outcome
    claim["holds"]["sign"] = "negative"
    assert judged(table | {"fresh": -table["fresh"]}, **claim).outcome == outcome


def test_check_is_a_gate(cli, tmp_path):
    good, bad = (
        write_table(tmp_path, "good.csv", n=1000),
        write_table(tmp_path, "bad.csv", effect=0),
    )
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
    assessment = replication.check(table, claims=claims)
    assert verdicts(assessment) == {"general": "pass", "mine": "not run"}
    assert reason(assessment, "mine") == "Tested only in the setting of other."


def test_a_claim_of_size_alone_is_not_run_outside_its_setting(tmp_path):
    reported = {"value": 0.7, "n": 300, "studies": ["gpt2-small"]}
    write_claim(write_claim(tmp_path, "general"), holds=None, reported=reported)
    assessment = replication.check(feature_table(), claims=tmp_path)
    assert reason(assessment, "mine") == "Tested only in the setting of gpt2-small."


def naming(key, name):
    return {
        "studies": {"studies": [name]},
        "reported": {"reported": {"value": 0.1, "n": 300, "studies": [name]}},
        "known_failures": {"known_failures": {name: "Known."}},
    }[key]


@pytest.mark.parametrize("key", ["studies", "reported", "known_failures"])
@pytest.mark.parametrize("name", ["gpt2-smal", "GPT-2 small", "gpt2_small", "gtp2-small"])
def test_a_misspelt_study_in_a_claim_is_refused(key, name, tmp_path):
    write_claim(tmp_path, **naming(key, name))
    with pytest.raises(replication.ReplicationError, match=r"mine\.yaml.*mean 'gpt2-small'"):
        replication.check(feature_table(), study="gpt2-small", claims=tmp_path)


def test_a_study_that_nothing_knows_is_pointed_out(cli, tmp_path):
    table, claims = write_table(tmp_path), write_claim(tmp_path / "c", **naming("reported", "gpt"))
    for options in ((), ("--study", "gpt2-small")):
        assert (
            "Note: mine names gpt, which" in cli("check", table, "--claims", claims, *options).out
        )


def test_users_own_studies_stay_usable_however_alike(cli, tmp_path):
    table, claims = write_table(tmp_path), tmp_path / "claims"

    def check(first, second, *studies, **keys):
        write_claim(claims, "first", studies=[first])
        write_claim(claims, "second", studies=[second], **keys)
        options = [word for study in studies for word in (table, "--study", study)]
        return cli("check", *options, "--claims", claims)

    assert check("layer-8", "layer-10", "layer-8").status == 0
    assert "own_studies: [my-study-b]" in check("my-study-a", "my-study-b", "my-study-a").refusal()
    for fine in (
        check("my-study-a", "my-study-b", "my-study-a", "my-study-b"),
        check("my-study-a", "my-study-b", "my-study-a", own_studies=["my-study-b"]),
    ):
        assert (fine.status, "Note" in fine.out) == (0, False)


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
    folder = run_of("synthetic-causal").evidence.path
    assert (
        "is a run of 'synthetic-causal'" in cli("check", folder, "--study", "gpt2-small").refusal()
    )


def test_each_outcome_is_explained_by_the_tests_that_decide_it(tmp_path):
    def why(holds):
        assessment = replication.check(feature_table(), claims=write_claim(tmp_path, holds=holds))
        return reason(assessment, "mine").partition("] ")[2]

    assert why({"above": 0.1, "below": 0.9}) == "lies above 0.1 and lies below 0.9."
    assert why({"above": 0.1, "below": 0.2}) == "lies wholly above the ceiling of 0.2."
    assert why({"above": 0.9}) == "lies wholly below the floor of 0.9."
    assert re.fullmatch(
        r"straddles the floor of 0.7. At this estimate, about [\d,]+ features would decide it. "
        "Add samples of the same dictionary and protocol, and pool them.",
        why({"above": 0.7}),
    )


@pytest.mark.parametrize(
    ("effect", "outcome"), [(-1, "supported"), (-0.01, "inconclusive"), (1, "refuted")]
)
def test_a_negative_sign_needs_a_significant_negative_estimate(effect, outcome, judged):
    result = judged({"effect": effect}, holds={"p_below": 0.001, "sign": "negative"})
    assert result.outcome == outcome
    assert result.criteria[0].high == 0


def test_two_groups_are_the_rows_marked_1_and_minus_1_and_no_others(judged):
    marks, table = np.repeat([1, -1, 0], [30, 40, 230]), feature_table()
    claim = {"statistic": {"groups": "screen", "y": "collateral"}, "holds": {"p_below": 0.05}}
    found = judged({"screen": marks}, **claim).estimate
    expected = stats.mannwhitneyu(table["collateral"][:30], table["collateral"][30:70])
    assert (found.n, found.p) == (70, pytest.approx(expected.pvalue))
    assert found.value == pytest.approx(2 * expected.statistic / (30 * 40) - 1)
