"""`check --published`: the download, on a local server, and the follow-up's own figures."""

import json
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Barrier, Thread

import numpy as np
import pandas as pd
import pytest

import replication
from benchmarks import readme
from replication.documents import read_yaml
from replication.judge import published_tables as published
from replication.report.robustness_view import label
from tests.tables import CONTROL, HEADLINE, estimates, feature_table, outcomes, write_claim

LISTED = read_yaml(published.LIST_FILE)
RAW, EFFECT = HEADLINE[0], "crowding-survives-effect"
WHOLE = feature_table(n=500).rename(columns={"collateral": "collateral_raw"})
STAND_INS = {"a": WHOLE[:300], "b": WHOLE[200:]}


@pytest.fixture
def serve(tmp_path, monkeypatch, empty_cache):
    """Point a list of tables at a local server of `tmp_path / "site"`; returns what it is asked."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site"))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(published, "LIST_FILE", tmp_path / "published.yaml")

    def start(listed):
        address = f"http://127.0.0.1:{server.server_port}/{listed['address'].split('/', 3)[3]}"
        published.LIST_FILE.write_text(json.dumps(listed | {"address": address}))
        return requests

    def stop():
        server.shutdown()
        server.server_close()

    start.stop = stop
    yield start
    stop()


def served_file(tmp_path, commit, folder):
    path = (
        tmp_path / "site" / LISTED["repository"] / commit / "results" / folder / "per_feature.csv"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.fixture
def requests(serve, tmp_path):
    """Two stand-in tables of one setting, laid out as the repository lays out its own."""
    tables = []
    for name, table in STAND_INS.items():
        table.assign(act_entropy=1).to_csv(served_file(tmp_path, "c0ffee", name), index=False)
        known = {"crowding": round(table["crowding"].corr(table["collateral_raw"], "spearman"), 4)}
        entry = {"file": f"{name}.csv", "name": name, "folder": name, "commit": "c0ffee"}
        tables.append(entry | {"known": known})
    setting = {"name": "Both", "study": "gpt2-small", "follows_study": False, "tables": tables}
    return serve(LISTED | {"settings": [setting], "variants": [], "random": []})


@pytest.fixture
def check(cli, tmp_path):
    return partial(cli, "check", "--published", "--claims", write_claim(tmp_path / "claims"))


def cached(tmp_path):
    return sorted(tmp_path.glob("cache/published-tables/*"))


def test_tables_are_fetched_at_their_commits_once_and_then_pooled(requests, check, serve):
    first = check("--out", "out")
    assert first.status == 0
    assert "(Both, 500 features)" in first.out
    assert sorted(requests) == [
        f"/{LISTED['repository']}/c0ffee/results/{x}/per_feature.csv" for x in "ab"
    ]
    assert requests[0] in Path("out/report.html").read_text()
    serve.stop()
    assert check("--out", "out").out == first.out


def test_only_columns_that_the_known_figures_vouch_for_are_read(requests, tmp_path):
    (assessment,) = replication.check_published(claims=write_claim(tmp_path / "claims"))
    assert set(assessment.evidence.table.cells) == {"feature", "crowding", "collateral"}
    assert (assessment.evidence.study, assessment.evidence.setting) == ("gpt2-small", None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>Sign in</html>", "the table has no rows"),
        (STAND_INS["b"][:299].to_csv(), "299 features, not the known 300"),
        (STAND_INS["a"].to_csv(), "the rho of crowding with collateral is 0."),
        (STAND_INS["b"].assign(crowding=1).to_csv(), "is undefined"),
    ],
    ids=["a page", "cut short", "another table", "constant"],
)
def test_a_bad_download_is_refused_and_not_kept(text, cause, requests, check, tmp_path):
    file = served_file(tmp_path, "c0ffee", "b")
    good = file.read_text()
    file.write_text(text)
    message = check().refusal()
    assert "b/per_feature.csv is not the table that was expected" in message
    assert cause in message
    assert [path.name for path in cached(tmp_path)] == ["c0ffee-a.csv"]
    file.write_text(good)
    assert check().status == 0


def test_a_damaged_cached_copy_is_fetched_again(requests, check, tmp_path):
    check()
    cached(tmp_path)[0].write_bytes(b"\xff")
    assert check().status == 0
    assert requests[2:] == sorted(requests)[:1]


def test_a_failed_download_names_the_address_and_the_way_round(requests, check, serve, tmp_path):
    served_file(tmp_path, "c0ffee", "a").unlink()
    assert "404" in check().refusal()
    serve.stop()
    assert "a/per_feature.csv: no connection; try again, or give --tables" in check().refusal()
    assert "c0ffee-a.csv" not in [path.name for path in cached(tmp_path)]


def test_a_folder_of_tables_needs_no_download_and_is_never_changed(requests, check, tmp_path):
    assert "no such folder" in check("--tables", "tables").refusal()
    Path("tables").mkdir()
    assert "holds none of the files" in check("--tables", "tables").refusal()
    STAND_INS["a"].to_csv("tables/a.csv")
    some = " ".join(check("--tables", "tables").out.split())
    assert "(a, 300 features)" in some
    assert "; 1 of the tables could not be found." in some
    assert "Missing, and so not judged: b.csv." in some
    STAND_INS["a"].to_csv("tables/b.csv")
    assert "not the known" in check("--tables", "tables").refusal()
    assert Path("tables/b.csv").exists()
    STAND_INS["b"].to_csv("tables/b.csv")
    assert check("--tables", "tables").status == 0
    assert not requests


def test_tables_are_fetched_at_the_same_time(requests, check, monkeypatch):
    both, download = Barrier(2, timeout=20), published._download

    def meeting(*arguments):
        both.wait()
        download(*arguments)

    monkeypatch.setattr(published, "_download", meeting)
    assert check().status == 0


@pytest.mark.unabridged
def test_random_directions_are_drawn_again_from_their_seed(serve, cli, tmp_path):
    rows = np.random.default_rng(7).standard_normal((300, 16))
    shares = abs(rows @ np.ones(16)) / np.sqrt(16 * (rows**2).sum(1))
    table = pd.DataFrame({"feature": range(300), "collateral_raw": shares, "effect_l2": -shares})
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "random.csv", index=False)
    entry = {"file": "random.csv", "folder": "r", "commit": "c0ffee", "known": {"effect": -1}}
    serve(LISTED | {"random": [entry | {"seed": 7, "width": 16, "has_null_direction": True}]})
    (found,) = replication.check_published(tmp_path).random
    assert sorted(found.points.x) == pytest.approx(sorted(shares))
    assert (found.with_collateral.value, found.with_effect.value) == pytest.approx((1, -1))
    alone = cli("check", "--published", "--tables", tmp_path, "--out", "out")
    assert alone.status == 1
    assert "no claim could be judged" in " ".join(alone.out.split())
    assert Path("out/report-figures/null-share.svg").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "or --published"),
        (("--tables", "."), "goes with --published"),
        (("--published", "a.csv"), "takes no table"),
        (("--published", "--pool"), "takes no table"),
    ],
)
def test_options_that_do_not_go_together_are_refused(words, cause, cli, requests):
    assert cause in cli("check", *words).refusal()


# The five headline estimates and the control for effect; the number of features; the outcomes.
EXPECTED = {
    "GPT-2 padded": ([0.5545, 0.2287, 0.5717, 0.6579, 0.4499, 0.5051], 300, "sisss"),
    "GPT-2 seed 0": ([0.4819, 0.1100, 0.5175, 0.6043, 0.3499, 0.4755], 300, "sisss"),
    "GPT-2 seed 1": ([0.4502, 0.2297, 0.4721, 0.4391, 0.4824, 0.4129], 300, "sisss"),
    "GPT-2 seed 2": ([0.4583, 0.2845, 0.4824, 0.4462, 0.5131, 0.4049], 300, "sisss"),
    "GPT-2 pooled": ([0.4623, 0.2064, 0.4939, 0.4903, 0.4615, 0.4354], 864, "sisss"),
    "Pythia-70M": ([0.0183, 0.1519, 0.0061, 0.1365, -0.1023, -0.0308], 830, "ririr"),
    "Gemma-2-2B": ([0.4969, 0.3613, 0.4566, 0.5755, 0.4819, 0.2215], 860, "srsss"),
    "Llama-3.1-8B": ([0.2933, 0.2288, 0.2256, 0.2725, 0.2636, 0.1820], 817, "sisss"),
    "Llama in float32": ([0.2205, 0.2077, 0.1895, 0.1392, 0.2595, 0.1418], 300, "siiii"),
}
TABLE_2 = {
    "pythia-logit-norm-predicts-collateral": ("Pythia-70M", 0.3784),
    "pythia-crowding-predicts-instability": ("Pythia-70M", -0.3935),
    "gemma-encoder-norm-predicts-stability": ("Gemma-2-2B", 0.4847),
    "llama-logit-norm-predicts-collateral": ("Llama-3.1-8B", 0.3802),
}


@pytest.fixture(scope="module")
def judged(outside_data):
    return replication.check_published(outside_data)


@pytest.fixture(scope="module")
def by_name(judged):
    return {one.evidence.name: one for top in judged for one in (top, *top.samples)}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_published_table_gives_its_figures_and_outcomes(name, by_name):
    figures, size, initials = EXPECTED[name]
    found = [estimates(by_name[name])[claim] for claim in [*HEADLINE, EFFECT]]
    assert [estimate.value for estimate in found] == pytest.approx(figures, abs=5e-5)
    assert found[0].n == found[3].n + found[4].n == size
    assert "".join(outcomes(by_name[name])[claim][0] for claim in HEADLINE) == initials


@pytest.mark.parametrize("claim", TABLE_2)
def test_the_papers_table_2_holds_in_direction(claim, by_name):
    name, figure = TABLE_2[claim]
    assert estimates(by_name[name])[claim].value == pytest.approx(figure, abs=5e-5)
    assert outcomes(by_name[name])[claim] == "supported"


def test_claims_that_are_carried_to_other_models_have_no_say(judged, by_name):
    failed = {it.id for one in judged for it in one.results if it.counts and it.verdict == "fail"}
    assert failed == {HEADLINE[1]}
    assert by_name["Pythia-70M"].passed
    assert {outcomes(one)[CONTROL] for one in judged} == {None}


def test_null_share_predicts_collateral_on_gpt2_and_not_on_the_controls(judged):
    found = [one.with_collateral.value for one in judged.random]
    assert found == pytest.approx([0.8513, 0.8349, 0.1601, 0.0962, 0.1085], abs=5e-5)


def test_the_curve_has_each_variant_and_collateral_per_effect(judged, outside_data):
    curve = {label(one): one.estimates for one in judged.probes.specifications}
    assert len(curve) == 11
    found = [curve["alpha 4"][name].value for name in ("crowding", "frequency")]
    assert found == pytest.approx([0.3470, 0.2792], abs=5e-5)
    table = pd.read_csv(outside_data / "gpt2-unpadded.csv")
    expected = table["crowding"].corr(table["collateral_raw"] / table["effect_l2"], "spearman")
    assert curve["collateral per effect"]["crowding"].value == pytest.approx(expected)


def test_the_report_leads_with_the_papers_own_claims(cli, outside_data):
    out = cli("check", "--published", "--tables", outside_data).out
    titles = ["Headline claims", "Table 2", "Carrying GPT-2's claims", "How far do the outcomes"]
    assert [out.index(title) for title in titles] == sorted(map(out.index, titles))
    assert "weaker than crowding, as the paper says, but not zero" in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.unabridged
@pytest.mark.parametrize("name", ["gemma-seed1.csv", "gpt2-alpha-4.csv", "gpt2-unpadded.csv"])
def test_any_one_table_gives_a_report(name, cli, outside_data):
    Path("some").mkdir()
    shutil.copy(outside_data / name, "some")
    out = cli("check", "--published", "--tables", "some", "--out", "out").out
    assert "27 of the tables could not be found" in " ".join(out.split())
    assert len(json.loads(Path("out/report.json").read_text())["published"]["missing"]) == 27


def test_each_failure_under_a_built_in_studys_own_protocol_is_recorded_as_known(by_name):
    failures = [
        result
        for one in by_name.values()
        if one.evidence.setting
        for result in one.results
        if result.verdict == "fail"
    ]
    assert len(failures) == 5
    assert all(result.known_failure for result in failures)


def test_the_docs_show_what_the_tool_gives(judged):
    for table in readme.further_tables(judged).values():
        assert table in readme.PUBLISHED.read_text(encoding="utf-8")
    assert readme.table(judged) in readme.README.read_text(encoding="utf-8")


@pytest.mark.parametrize("other", ["gpt2-padded", "pythia", "gemma", "llama"])
def test_another_protocol_or_dictionary_is_not_pooled(other, outside_data):
    tables = [outside_data / "gpt2-unpadded.csv", outside_data / f"{other}.csv"]
    with pytest.raises(replication.ReplicationError, match="cannot be pooled"):
        replication.check(tables, pool=True, columns={"collateral": "collateral_raw"})


def test_the_real_list_downloads_to_the_same_results(judged, outside_data, serve, tmp_path):
    for entry in published.PublishedList(**LISTED).tables:
        shutil.copy(outside_data / entry.file, served_file(tmp_path, entry.commit, entry.folder))
    requests = serve(LISTED)
    assert [one.results for one in replication.check_published()] == [one.results for one in judged]
    assert len(requests) == 28


@pytest.mark.slow
def test_it_never_imports_torch(outside_data, tmp_path):
    program = (
        "import sys, replication as r;"
        "r.save_reports(r.check_published(sys.argv[1]), sys.argv[2]);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, outside_data, tmp_path]).returncode == 0
