import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replication
from replication import ReplicationError
from tests.tables import HEADLINE, estimates, feature_table, outcomes, reason, write_claim

WHOLE = feature_table(n=400, effect=0.3)
FIRST, SECOND = WHOLE[:220], WHOLE[180:]


@pytest.fixture
def claims(tmp_path):
    return write_claim(tmp_path / "claims")


def test_each_feature_counts_once_and_its_rows_are_averaged(claims):
    noise = np.random.default_rng(1).normal(size=220)
    second = SECOND.assign(collateral=SECOND["collateral"] + noise).sample(frac=1, random_state=0)
    expected = WHOLE["collateral"] + np.concatenate([np.zeros(180), noise[:40] / 2, noise[40:]])
    found = estimates(replication.check([FIRST, second], pool=True, claims=claims))["mine"]
    assert found.n == 400
    assert found.value == pytest.approx(stats.spearmanr(WHOLE["crowding"], expected).statistic)


@pytest.mark.slow
def test_a_table_pooled_with_itself_gains_nothing_and_keeps_its_ties():
    table = WHOLE.assign(frequency=np.resize([0.1, 0.7, 0.2], 400))
    pooled = replication.check([table, table[:150], table[:90]], pool=True)
    assert estimates(pooled) == estimates(replication.check(table))


def test_only_the_pool_decides_and_each_sample_stands_beside_it(cli, claims):
    WHOLE[:90].to_csv("a.csv")
    WHOLE[80:].to_csv("b.csv")
    assert cli("check", "a.csv", "b.csv", "--claims", claims).status == 1
    pooled = cli("check", "a.csv", "b.csv", "--pool", "--claims", claims, "--out", "out")
    assert pooled.status == 0
    report = json.loads(Path("out/report.json").read_text())
    assert [claim["n"] for claim in report["claims"]] == [400]
    assert [one["claims"][0]["n"] for one in report["runs"][0]["samples"]] == [90, 320]
    assert report["runs"][0]["command"] == f"replication check a.csv b.csv --pool --claims {claims}"
    row = r"\| mine \| \S+ inconclusive \| \S+ supported \|"
    assert re.search(
        rf"\| claim \| a.csv \| b.csv \|\n.*\n{row}", Path("out/report.md").read_text()
    )


def changed(column, rows, by):
    return SECOND.assign(**{column: SECOND[column] + by * (np.arange(220) < rows)})


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (changed("crowding", 1, 0.002), "feature 180 has crowding .* not of one dictionary"),
        (changed("frequency", 3, 1 / 2048), "3 of their 40 shared features differ in frequency"),
        (SECOND.assign(collateral=2 * SECOND["collateral"]), "collateral is distributed"),
        (changed("crowding", 220, 0.1)[40:], "crowding is distributed"),
        (changed("frequency", 220, 0.1)[40:], "frequency is distributed"),
        (SECOND.drop(columns="feature"), "pooling needs feature ids"),
        (SECOND.assign(act_mag=["x", *range(219)]), "row 1, column 'act_mag'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables_that_are_not_samples_of_one_thing_are_refused(second, cause):
    with pytest.raises(ReplicationError, match=cause):
        replication.check([FIRST, second], pool=True)


@pytest.mark.parametrize("name", ["alpha", "dose"])
def test_tables_that_state_different_pushes_are_refused_but_float32_is_no_difference(name, claims):
    def pooled(first, second):
        tables = [FIRST.assign(**{name: first}), SECOND.assign(**{name: second})]
        return replication.check(tables, pool=True, claims=claims).evidence.table

    own = WHOLE["act_mag"]
    assert len(pooled(0.4, np.float32(0.4))) == len(pooled(own, own.astype("float32"))) == 400
    for first, second in ((0.4, 0.5), (0.4, own), (own, 2 * own)):
        with pytest.raises(ReplicationError, match=f"they state different {name}s"):
            pooled(first, second)


def test_two_groups_are_pooled_only_if_every_feature_has_one_mark(claims):
    statistic = {"groups": "screen", "y": "collateral"}
    write_claim(claims, "screened", statistic=statistic, holds={"p_below": 0.05})
    marks = pd.Series(np.resize([1, -1, 0, 0], 400))
    first = FIRST.assign(screen=marks)
    alike = replication.check([first, SECOND.assign(screen=marks)], pool=True, claims=claims)
    assert estimates(alike)["screened"].n == 200
    unlike = replication.check([first, SECOND.assign(screen=-marks)], pool=True, claims=claims)
    assert outcomes(unlike)["screened"] is None
    assert "different groups" in reason(unlike, "screened")
    assert [estimates(sample)["screened"].n for sample in unlike.samples] == [110, 110]


@pytest.mark.parametrize(
    "second",
    [
        SECOND.round({"crowding": 3, "frequency": 4}),
        changed("frequency", 2, 1 / 2048),
        SECOND.assign(note="text", feature=SECOND["feature"].astype(str) + ".0"),
    ],
)
def test_rounding_and_other_columns_do_not_stand_in_the_way(second, claims):
    assert len(replication.check([FIRST, second], pool=True, claims=claims).evidence.table) == 400


@pytest.mark.slow
def test_a_pool_is_checked_as_the_study_of_all_its_samples(cli):
    FIRST.to_csv("a.csv")
    SECOND.to_csv("b.csv")
    command = ("check", "a.csv", "b.csv", "--pool", "--study", "gpt2-small")
    assert "the range that matches the reported 0.466" in " ".join(cli(*command).out.split())
    assert "different studies" in cli(*command, "--study", "gpt2-small-notebook").refusal()
    assert "the pool is checked as none" in " ".join(cli(*command, "--study", "none").out.split())


def test_several_tables_need_pool_and_a_pool_needs_several():
    with pytest.raises(ReplicationError, match="pool=True"):
        replication.check([FIRST, SECOND])
    with pytest.raises(ReplicationError, match="two or more"):
        replication.check(FIRST, pool=True)


@pytest.mark.slow
def test_runs_pool_across_seeds_but_not_across_protocols_or_dictionaries(run_of, tmp_path):
    def folder(study="synthetic-causal", **options):
        return run_of(study, **{"features": 70} | options).evidence.path

    folders = [folder(seed=1), folder(seed=2)]
    pooled = replication.check(folders, pool=True)
    ids = pd.concat(pd.read_csv(one / "features.csv") for one in folders)["feature"]
    assert estimates(pooled)[HEADLINE[0]].n == ids.nunique() > 100
    assert (pooled.evidence.kind, pooled.evidence.setting) == ("synthetic", "synthetic-causal")
    assert outcomes(pooled)[HEADLINE[0]] == "supported"
    assert {outcomes(sample)[HEADLINE[0]] for sample in pooled.samples} == {"inconclusive"}

    mixed = replication.check([folders[0], folders[1] / "features.csv"], pool=True)
    assert mixed.evidence.kind == "outside table"
    chosen = replication.run("synthetic-causal", features=[1, 2], out=tmp_path / "chosen")
    assert replication.check([folders[0], chosen.evidence.path], pool=True).evidence.setting is None

    lines = Path(replication.bundled.FIXTURES, "synthetic/corpus.txt").read_text().splitlines()
    (tmp_path / "text.txt").write_text("\n".join(reversed(lines)))
    corpus = {"file": str(tmp_path / "text.txt"), "longer_than": 0}
    other_text = replication.run("synthetic-causal", features=3, corpus=corpus, out=tmp_path / "t")
    for other, cause in (
        (folder(features=3, alpha=2), "differ in alpha: 1.0 and 2.0"),
        (folder("synthetic-disguise", features=3), "'steered' weights differ"),
        (other_text.evidence.path, "different contexts"),
    ):
        with pytest.raises(ReplicationError, match=cause):
            replication.check([folders[0], other], pool=True)
