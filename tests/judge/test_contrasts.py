"""The paper's ridge contrast, against closed-form ridge and SciPy's bootstrap."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import KFold

from replication.judge.claims import Statistic, load_claims
from replication.judge.estimates import estimate, papers_estimate, points
from replication.judge.table_files import table_of_frame
from replication.statistics import estimate as resampling

TARGETS = ["first", "second"]


def frame(n=120):
    a, b, size, *noise = np.random.default_rng(0).normal(size=(5, n))
    columns = {"a": a, "b": b, "size": size, "first": a + size + noise[0], "second": b + noise[1]}
    return pd.DataFrame(columns)


def fitted(seen, target, unseen):
    scaled, others = ((rows - seen.mean(0)) / seen.std(0) for rows in (seen, unseen))
    slopes = np.linalg.solve(scaled.T @ scaled + np.eye(seen.shape[1]), scaled.T @ target)
    return others @ slopes + target.mean()


def held_out(predictors, target, with_intercept=False):
    predicted = np.empty(len(target))
    for seen, unseen in KFold(5, shuffle=True, random_state=0).split(target):
        predicted[unseen] = fitted(predictors[seen], target[seen], predictors[unseen])
        if not with_intercept:
            predicted[unseen] -= target[seen].mean()
    return predicted


@pytest.mark.parametrize("baseline", [["size"], None])
def test_a_contrast_is_the_mean_over_its_targets(baseline, monkeypatch):
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 600)
    other = {"minus": {"predictors": baseline}} if baseline else {"regressed_out": ["size"]}
    statistic = Statistic(predictors=["a", "b"], targets=TARGETS, **other)
    found = estimate(statistic, table_of_frame(frame()))

    table = frame().sort_values(statistic.columns[-1])  # The order in which folds are dealt.
    size, pairs = table[["size"]].to_numpy(), []
    for target in table[TARGETS].to_numpy().T:
        y = target if baseline else target - fitted(size, target, size)
        pairs.append((1, held_out(table[["a", "b"]].to_numpy(), y), y))
        if baseline:
            pairs.append((-1, held_out(size, y), y))

    def contrast(rows, axis=-1):
        ranked = [
            (sign, *(stats.rankdata(v[rows], axis=-1) for v in both)) for sign, *both in pairs
        ]
        return sum(sign * stats.pearsonr(x, y, axis=axis).statistic for sign, x, y in ranked) / 2

    rows = np.arange(len(table))
    expected = stats.bootstrap(
        [rows], contrast, n_resamples=600, method="percentile", random_state=0
    )
    assert found.value == pytest.approx(contrast(rows))
    widened = found.value + np.sqrt(2) * (np.array(expected.confidence_interval) - found.value)
    assert (found.low, found.high) == pytest.approx(widened, abs=0.035)
    assert (found.n, found.p, found.p_is_bound) == (120, 2 / 601, True)


def test_the_papers_estimate_keeps_each_folds_intercept():
    statistic = Statistic(predictors=["a"], y="second", minus={"predictors": ["size"]})
    table = frame().sort_values(statistic.columns[-1])
    y = table["second"].to_numpy()
    first, second = (
        stats.spearmanr(held_out(table[[name]].to_numpy(), y, with_intercept=True), y).statistic
        for name in ("a", "size")
    )
    assert papers_estimate(statistic, table_of_frame(frame())) == pytest.approx(first - second)
    assert papers_estimate(Statistic(x="a", y="first"), table_of_frame(frame())) is None


@pytest.mark.slow
def test_a_large_set_of_noise_does_not_beat_a_small_one(monkeypatch):
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 400)
    large, targets = [f"x{i}" for i in range(21)], [f"y{i}" for i in range(8)]
    statistic = Statistic(predictors=large, targets=targets, minus={"predictors": large[:2]})
    noise = np.random.default_rng(0).normal(size=(20, 300, 29))
    tables = [table_of_frame(pd.DataFrame(one, columns=large + targets)) for one in noise]
    found = [estimate(statistic, table) for table in tables]
    assert sum(one.low > 0 for one in found) <= 2
    assert abs(np.mean([one.value for one in found])) < 0.02
    assert np.mean([papers_estimate(statistic, table) for table in tables]) > 0.02


def test_what_is_regressed_out_cannot_carry_a_correlation():
    table, raw = table_of_frame(frame()), Statistic(x="size", y="first")
    residualised = raw.model_copy(update={"regressed_out": ["size"]})
    assert abs(estimate(residualised, table).value) < 0.05 < 0.4 < estimate(raw, table).value
    assert points(residualised, table) is None


@pytest.mark.parametrize(
    ("prefix", "predictors", "frequency", "magnitude"), [("", 21, 2, 7), ("llama-", 16, 1, 4)]
)
def test_the_papers_baselines_are_as_large_as_in_its_scripts(
    prefix, predictors, frequency, magnitude
):
    claims = {file.id: file.claim.statistic for file in load_claims()}
    for name, size in (("frequency", frequency), ("magnitude", magnitude)):
        statistic = claims[f"{prefix}predictors-beat-{name}"]
        assert (len(statistic.predictors), len(set(statistic.targets))) == (predictors, 8)
        assert len(set(statistic.minus.predictors)) == size
    assert not set(statistic.predictors) & set(statistic.minus.predictors)
