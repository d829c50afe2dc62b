"""A researcher's own columns, joined to a run."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import replication
from tests.tables import estimates, feature_table, write_claim

DOCS = Path(__file__).parents[2] / "docs" / "checking.md"


@pytest.fixture
def run(run_of):
    return run_of("synthetic-causal").evidence.path


@pytest.fixture
def extra(run):
    """Shuffled, with features that the run lacks and a column of text."""
    table = pd.read_csv(run / "features.csv")
    mine = pd.DataFrame({"feature": table["feature"], "mine": -table["direct_path"], "note": "x"})
    return pd.concat([mine, pd.DataFrame({"feature": [9999]})]).sample(frac=1, random_state=0)


@pytest.fixture
def claims(tmp_path):
    statistic = {"x": "mine", "y": "collateral"}
    return write_claim(tmp_path / "claims", statistic=statistic, holds={"below": 0})


def test_columns_are_joined_by_feature_and_the_report_keeps_the_runs_provenance(
    run, extra, claims, cli
):
    extra.to_csv("extra.csv")
    outcome = cli("check", run, "--with", "extra.csv", "--claims", claims, "--out", "out")
    assert outcome.status == 0
    assert "supplied in extra.csv, not measured by us: mine, note." in " ".join(outcome.out.split())
    report, table = (
        json.loads(Path("out/report.json").read_text()),
        pd.read_csv(run / "features.csv"),
    )
    expected = -table["direct_path"].corr(table["collateral"], "spearman")
    assert report["claims"][0]["estimate"] == pytest.approx(expected)
    own = json.loads((run / "report.json").read_text())["runs"][0]
    assert report["runs"][0]["provenance"].items() > own["provenance"].items()
    assert (report["evidence"], report["runs"][0]["health"]) == ("synthetic", own["health"])
    assert report["runs"][0]["command"].endswith("--with extra.csv")
    from_python = replication.check(run, with_columns=extra.set_index("feature"), claims=claims)
    assert estimates(from_python)["mine"].value == pytest.approx(expected)


def test_the_runs_own_columns_may_come_back_rounded(run, extra, claims):
    merged = pd.read_csv(run / "features.csv").round(5).merge(extra)
    assessment = replication.check(run, with_columns=merged, claims=claims)
    assert assessment.evidence.supplied.columns == ("mine", "note")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.rename(columns={"feature": "id"}), "no column 'feature' to join on"),
        (
            lambda table: table[table["feature"] > 2],
            "no row for 3 of the 480 features .* such as 0",
        ),
        (lambda table: table.assign(collateral=1), "'collateral' is in synthetic-causal too"),
        (lambda table: table[["feature"]], "has no column that synthetic-causal lacks"),
        (lambda table: table.assign(mine="high"), r"extra.csv: line \d+, column 'mine'"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused(change, cause, run, extra, claims, cli):
    change(extra).to_csv("extra.csv", index=False)
    assert re.search(cause, cli("check", run, "--with", "extra.csv", "--claims", claims).refusal())


def test_columns_that_no_claim_reads_are_pointed_out(run, extra):
    assert "No claim reads a supplied column" in repr(replication.check(run, with_columns=extra))


def test_a_pool_and_each_of_its_samples_get_the_columns(claims):
    table = feature_table(n=400)
    extra = table[["feature"]].assign(mine=-table["collateral"])
    pooled = replication.check(
        [table[:250], table[150:]], pool=True, claims=claims, with_columns=extra
    )
    assert [estimates(one)["mine"].value for one in (pooled, *pooled.samples)] == [-1] * 3


def test_the_example_in_the_docs_runs(run, tmp_path, monkeypatch):
    section = DOCS.read_text(encoding="utf-8").partition("## Your own predictor")[2]
    claim, program = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    Path("my-claims").mkdir()
    Path("my-claims/mine-beats-crowding.yaml").write_text(claim)
    names = {}
    exec(program.replace('"runs/first"', repr(str(run))), names)
    assert names["assessment"].to_frame()["id"].tolist() == ["mine-beats-crowding"]
    assert names["assessment"].results[0].estimate.n == 480
