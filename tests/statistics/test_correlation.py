import numpy as np
import pandas as pd
import pingouin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from replication.statistics import estimate as resampling
from replication.statistics.correlation import (
    Correlation,
    mean_contrast,
    prediction_interval,
    superiority,
)
from replication.statistics.estimate import Estimate, UndefinedError
from replication.statistics.prediction import held_out_predictions


def difference(first, second):
    return mean_contrast([first], [second])


@st.composite
def frames(draw):
    """Four correlated columns, from continuous down to three distinct values."""
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, steps = draw(st.integers(60, 200)), draw(st.sampled_from([1, 5, 10**6]))
    values = generator.normal(size=(n, 4)) + generator.normal(size=(n, 1))
    return pd.DataFrame((np.tanh(values) * steps).round() / steps, columns=list("xyab"))


def of(frame, controls="", x="x", rows=None):
    return Correlation((x, frame[x]), ("y", frame["y"]), {c: frame[c] for c in controls}, rows)


@given(frames())
def test_a_raw_correlation_is_scipys(frame):
    expected, found = stats.spearmanr(frame["x"], frame["y"]), of(frame).estimate()
    assert found.value == pytest.approx(expected.statistic, abs=1e-12)
    assert found.p == pytest.approx(expected.pvalue, rel=1e-6, abs=0)


@given(frames())
def test_a_partial_correlation_is_pingouins(frame):
    row = pingouin.partial_corr(frame, "x", "y", ["a", "b"], method="spearman")
    expected, partial = row["r"].item(), of(frame, "ab")
    assert partial.estimate().p == pytest.approx(row["p_val"].item(), rel=1e-6, abs=0)
    assert partial.estimate().value == pytest.approx(expected, abs=1e-10)
    assert np.corrcoef(partial.residuals())[0, 1] == pytest.approx(expected, abs=1e-10)


@given(frames())
def test_a_subset_is_ranked_within_itself(frame):
    rows = np.arange(len(frame)) % 3 > 0
    assert of(frame, "a", rows=rows).estimate() == of(frame[rows], "a").estimate()


@given(frames())
def test_weights_stand_for_repeated_rows(frame):
    counts = np.random.default_rng(0).poisson(1, len(frame))
    repeated = of(frame.loc[frame.index.repeat(counts)], "ab").estimate().value
    weights = np.column_stack([counts, np.ones(len(frame)), np.arange(len(frame)) == 0])
    expected = [repeated, of(frame, "ab").estimate().value, np.nan]
    assert of(frame, "ab").weighted(weights) == pytest.approx(expected, abs=1e-10, nan_ok=True)


@given(frames())
def test_row_order_and_monotone_transforms_change_nothing(frame):
    def everything(frame):
        return of(frame, "ab").estimate(), difference(of(frame), of(frame, x="a"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resampling, "MOST_RESAMPLES", 40)
        patch.setattr(resampling, "FEWEST_RESAMPLES", 40)
        assert everything(np.exp(3 * frame.sample(frac=1, random_state=0))) == everything(frame)


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(300, 4)) + generator.normal(size=(300, 1))
    return pd.DataFrame(values, columns=list("xyab"))


def test_the_interval_is_fiellers(frame):
    found = of(frame, "ab").estimate()
    margin = stats.norm.ppf(0.975) * np.sqrt(1.06 / (300 - 3 - 2))
    expected = np.tanh(np.arctanh(found.value) + np.array([-margin, margin]))
    assert [found.low, found.high] == pytest.approx(expected)


@pytest.mark.parametrize(("reported", "expected"), [(0.466, (0.327, 0.585)), (0, (-0.164, 0.164))])
def test_the_prediction_interval_adds_both_variances(reported, expected):
    ours = Estimate(0, 0, 0, n=300, p=1)
    assert prediction_interval(reported, 300, ours) == pytest.approx(expected, abs=5e-4)


def test_the_paired_interval_is_scipys_bootstrap(frame):
    def margin(x, a, y):
        x, a, y = (stats.rankdata(column, axis=-1) for column in (x, a, y))
        return stats.pearsonr(x, y, axis=-1).statistic - stats.pearsonr(a, y, axis=-1).statistic

    columns = [frame[name].to_numpy() for name in "xay"]
    expected = stats.bootstrap(
        columns,
        lambda *c, axis: margin(*c),
        paired=True,
        method="percentile",
        n_resamples=3000,
        rng=1,
    ).confidence_interval
    found = difference(of(frame), of(frame, x="a"))
    assert (found.low, found.high) == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_differences_p_is_twice_the_share_of_resamples_beyond_0(sign, frame):
    frame = frame.assign(
        x=frame["x"] + 0.05 * sign * frame["y"], a=frame["a"] - 0.03 * sign * frame["y"]
    )
    rows = np.random.default_rng(1).integers(300, size=(4000, 300))
    x, a, y = (stats.rankdata(frame[name].to_numpy()[rows], axis=1) for name in "xay")
    draws = stats.pearsonr(x, y, axis=1).statistic - stats.pearsonr(a, y, axis=1).statistic
    expected = 2 * np.mean(sign * draws < 0)
    found = difference(of(frame), of(frame, x="a"))
    assert expected > 0.03
    assert found.p == pytest.approx(expected, rel=0.25)
    assert not found.p_is_bound


def test_a_difference_that_no_resample_reverses_has_a_bound_for_its_p(frame):
    frame = frame.assign(x=frame["y"] + frame["x"] / 9, b=1)
    found = difference(of(frame, "b"), of(frame, x="a", rows=np.arange(300) < 200))
    assert (found.p, found.p_is_bound) == (2 / 2001, True)
    assert (found.n, found.constant_controls) == (200, ("b",))


def test_a_difference_of_nothing_has_a_p_of_1(frame):
    assert difference(of(frame), of(frame)).p == 1


@pytest.mark.parametrize(("n", "resamples"), [(5000, 2000), (10_000, 1000), (30_000, 400)])
def test_long_tables_get_fewer_resamples_of_their_own_length(n, resamples):
    sizes = resampling.bootstrap(lambda weights: weights.sum(0), np.arange(n)[None])
    assert sizes.tolist() == [n] * resamples


def test_a_statistic_that_resamples_often_lack_has_no_interval():
    x = np.arange(100) < 2
    rare = Correlation(("x", x), ("y", np.arange(100)))
    with pytest.raises(UndefinedError, match="too many of its resamples"):
        difference(rare, rare)


def test_four_times_the_features_halve_the_interval_and_double_the_z_score():
    larger = Estimate(0.2, 0.1, 0.4, n=100, p=2 * stats.norm.sf(1)).with_more_features(4)
    assert (larger.value, larger.low, larger.high, larger.n) == pytest.approx((0.2, 0.15, 0.3, 400))
    assert larger.p == pytest.approx(2 * stats.norm.sf(2))
    assert Estimate(0.2, 0.1, 0.4, n=100, p=0).with_more_features(4).p == 0


def test_a_perfect_correlation_has_an_interval(frame):
    found = of(frame.assign(x=-frame["y"])).estimate()
    assert (found.value, found.low, found.high, found.p) == (-1, -1, -1, 0)


def test_a_constant_control_is_dropped_and_named(frame):
    found, without = of(frame.assign(b=1), "ab").estimate(), of(frame, "a").estimate()
    assert (found.value, found.low) == (without.value, without.low)
    assert found.constant_controls == ("b",)


def test_a_control_given_twice_counts_once(frame):
    found, once = of(frame.assign(b=2 * frame["a"]), "ab").estimate(), of(frame, "a").estimate()
    assert (found.value, found.low) == pytest.approx((once.value, once.low))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.assign(x=1), "x is constant"),
        (lambda frame: frame.assign(y=1), "y is constant"),
        (lambda frame: frame.assign(a=frame["y"]), "nothing of y"),
        (lambda frame: frame.assign(b=-np.exp(frame["y"])), "nothing of y"),
        (lambda frame: frame.assign(b=frame["x"] ** 3), "nothing of x"),
        (lambda frame: frame[:5], "only 5 rows"),
        (lambda frame: frame[:0], "no rows"),
    ],
)
def test_an_undefined_correlation_gives_its_cause(change, cause, frame):
    with pytest.raises(UndefinedError, match=cause):
        of(change(frame), "ab").estimate()


def test_two_groups_are_compared_as_pingouin_does(frame):
    first, second = (frame["x"][:30] + 0.8).round().to_numpy(), frame["y"][:40].round().to_numpy()
    expected, found = pingouin.mwu(first, second), superiority(first, second)
    assert (found.value, found.p) == pytest.approx(
        (expected["RBC"].item(), expected["p_val"].item())
    )
    assert found.n == 70


def test_the_groups_interval_is_the_middle_95_percent_of_resamples(frame):
    first, second = frame["x"].to_numpy()[:60] + 0.8, frame["y"].to_numpy()[100:180]

    def rank_biserial(a, b, axis):
        return 2 * stats.mannwhitneyu(a, b, axis=axis).statistic / (60 * 80) - 1

    expected = stats.bootstrap(
        (first, second), rank_biserial, method="percentile", n_resamples=4000, rng=1
    ).confidence_interval
    found = superiority(first, second)
    assert (found.low, found.high) == pytest.approx(expected, abs=0.015)  # 90% is 0.028 away.


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [([1], [1, 2, 3], "under 2"), ([1, 2, 3], [], "under 2"), ([1, 1], [1, 1], "constant")],
)
def test_groups_that_cannot_be_compared_give_the_cause(first, second, cause):
    with pytest.raises(UndefinedError, match=cause):
        superiority(np.array(first), np.array(second))


def test_held_out_predictions_are_those_of_a_standardised_ridge(frame):
    x, y = frame[["x", "a"]].to_numpy()[:40] * [1, 100], frame["y"].to_numpy()[:40]
    expected = np.empty(40)
    for held in np.split(np.random.RandomState(0).permutation(40), 5):
        rest = np.setdiff1d(np.arange(40), held)
        z = (x - x[rest].mean(0)) / x[rest].std(0)
        slopes = np.linalg.solve(z[rest].T @ z[rest] + np.eye(2), z[rest].T @ y[rest])
        expected[held] = z[held] @ slopes + y[rest].mean()
    assert held_out_predictions(x, y, with_intercept=True) == pytest.approx(expected)


def test_no_prediction_depends_on_its_own_rows_target(frame):
    predictors, target = frame[["x", "a"]].to_numpy(), frame["y"].to_numpy().copy()
    before = held_out_predictions(predictors, target)
    target[7] = 1e6
    unmoved = held_out_predictions(predictors, target) == before
    assert unmoved[7]
    assert unmoved.sum() == 60
