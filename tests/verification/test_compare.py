import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import replication

RENAMED = ("--column", "collateral=collateral_raw")


def draw(seed, count=200, scale=1, shared=False):
    """A table of fixed features, from 48 contexts. `shared` gives all features the same ones."""
    features, contexts = np.random.default_rng(0), np.random.default_rng([seed, 1])
    means = scale * features.gamma(6, 2, (count, 1))
    counts = contexts.poisson(means * contexts.gamma(4, 1 / 4, (1 if shared else count, 48)))
    fixed = {"crowding": features.random(count), "frequency": features.random(count)}
    found = {"collateral": counts.mean(1), "collateral_se": counts.std(1, ddof=1) / 48**0.5}
    return pd.DataFrame({"feature": range(count), **fixed, **found})


def test_two_draws_of_contexts_agree_and_differ_by_what_is_expected():
    found = replication.verify(draw(1), against=draw(2).sample(frac=0.75, random_state=0))
    assert found.passed
    printed = " ".join(str(found).split())
    assert printed.startswith("PASS: ")
    assert "the 150 features that they share (of 200 and 150)" in printed
    differ, expected = (float(printed.split(x)[1][:4]) for x in ("differ by ", "would give "))
    assert differ == pytest.approx(expected, rel=0.15)


def test_shared_contexts_raise_few_false_alarms():
    pairs = [(draw(n, 30, shared=True), draw(n + 100, 30, shared=True)) for n in range(100)]
    assert sum(not replication.verify(one, against=other).passed for one, other in pairs) <= 5


@pytest.mark.parametrize("dropped", [[], ["collateral_se"]])
def test_another_strength_fails_though_the_order_is_the_same(dropped):
    one, other = draw(1).drop(columns=dropped), draw(2, scale=2).drop(columns=dropped)
    assert replication.verify(one, against=other).failures == ["collateral"]
    assert replication.verify(one, against=draw(2).drop(columns=dropped)).passed


def test_unrelated_values_fail_even_where_they_are_within_the_limit():
    one, other = (
        draw(0).drop(columns="collateral_se").assign(collateral=generator.normal(20, 1, 200))
        for generator in np.random.default_rng(0).spawn(2)
    )
    assert replication.verify(one, against=other).failures == ["the order of collateral"]


def test_crowding_and_frequency_must_be_equal_but_for_rounding():
    table = draw(1)
    assert replication.verify(table, against=table.round(3)).passed
    other = table.copy()
    other.loc[7, ["crowding", "frequency"]] += 0.01
    found = replication.verify(table, against=other)
    assert found.failures == ["crowding"]
    assert "Feature 7 has" in " ".join(str(found).split())
    other = table.assign(frequency=table["frequency"] + 0.01)
    assert replication.verify(table, against=other).failures == ["frequency"]


def test_what_cannot_be_compared_is_named():
    found = replication.verify(draw(1, 5), against=draw(2, 5).drop(columns="frequency"))
    assert [check.name for check in found.checks] == ["crowding", "collateral"]
    assert "frequency, which is not in both" in found.unchecked
    assert any(item.startswith("the order of collateral") for item in found.unchecked)


def test_a_run_is_compared_with_a_table_that_has_other_names(run_of, cli):
    run = run_of("synthetic-causal").evidence.path
    table = pd.read_csv(run / "features.csv")[["feature", "crowding", "collateral"]]
    table = table.rename(columns={"feature": "id", "collateral": "Collateral raw"})
    table.to_csv("theirs.csv", index=False)
    words = ("verify", run, "--against", "theirs.csv", "--column", "feature=id")
    assert cli(*words, *RENAMED).status == 0
    assert "has no column 'collateral'" in cli(*words).refusal()
    assert "neither table" in cli(*words, "--column", "collateral=raw").refusal()
    table.assign(id=table["id"] + 1000).to_csv("theirs.csv", index=False)
    assert "no feature id in common" in cli(*words, *RENAMED).refusal()
    table.assign(id=7).to_csv("theirs.csv", index=False)
    assert "repeats" in cli(*words, *RENAMED).refusal()


def test_two_seeds_of_one_study_agree_and_two_alphas_do_not(run_of):
    first, second, harder = (
        run_of("synthetic-causal", **options).evidence.path
        for options in ({}, {"seed": 1, "features": 40}, {"alpha": 2, "features": 40})
    )
    assert replication.verify(first, against=second).passed
    assert "collateral" in replication.verify(first, against=harder).failures


@pytest.mark.parametrize(
    ("one", "other", "status"), [("contexts-even", "contexts-odd", 0), ("unpadded", "alpha-4", 1)]
)
def test_the_follow_ups_tables(one, other, status, outside_data, cli):
    first, second = (outside_data / f"gpt2-{name}.csv" for name in (one, other))
    assert cli("verify", first, "--against", second, *RENAMED).status == status


@pytest.mark.slow
def test_comparing_never_imports_torch(run_of):
    program = (
        "import sys, replication as r;"
        "sys.exit(not r.verify(sys.argv[1], against=sys.argv[1]) or 'torch' in sys.modules)"
    )
    folder = run_of("synthetic-causal").evidence.path
    assert subprocess.run([sys.executable, "-c", program, folder]).returncode == 0
