import numpy as np
import pandas as pd
import pingouin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from replication.statistics import correlation
from replication.statistics.correlation import (
    Correlation,
    Estimate,
    UndefinedError,
    difference,
    prediction_interval,
)
from replication.statistics.groups import superiority
from replication.statistics.prediction import held_out_predictions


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
    expected = stats.spearmanr(frame["x"], frame["y"]).statistic
    assert of(frame).estimate().value == pytest.approx(expected, abs=1e-12)


@given(frames())
def test_a_partial_correlation_is_pingouins(frame):
    expected = pingouin.partial_corr(frame, "x", "y", ["a", "b"], method="spearman")["r"].item()
    partial = of(frame, "ab")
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
    assert of(frame, "ab").weighted(counts.astype(float)) == pytest.approx(repeated, abs=1e-10)


@given(frames())
def test_row_order_and_monotone_transforms_change_nothing(frame):
    def everything(frame):
        return of(frame, "ab").estimate(), difference(of(frame), of(frame, x="a"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(correlation, "MOST_RESAMPLES", 40)
        patch.setattr(correlation, "FEWEST_RESAMPLES", 40)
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


def test_a_perfect_correlation_has_an_interval(frame):
    found = of(frame.assign(x=-frame["y"])).estimate()
    assert (found.value, found.low, found.high) == (-1, -1, -1)


def test_a_constant_control_is_dropped_with_a_note(frame):
    found, without = of(frame.assign(b=1), "ab").estimate(), of(frame, "a").estimate()
    assert (found.value, found.low) == (without.value, without.low)
    assert found.notes == ("The control b is constant and was dropped.",)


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
    assert found.low < found.value < found.high


def test_no_prediction_depends_on_its_own_rows_target(frame):
    predictors, target = frame[["x", "a"]].to_numpy(), frame["y"].to_numpy().copy()
    before = held_out_predictions(predictors, target)
    target[7] = 1e6
    unmoved = held_out_predictions(predictors, target) == before
    assert unmoved[7]
    assert unmoved.sum() == 60
