"""`check --published`: the download, on a local server, and the follow-up's own figures."""

import json
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

import replication
from benchmarks import readme
from replication.documents import read_yaml
from replication.judge import published
from tests.tables import HEADLINE, estimates, feature_table, outcomes, write_claim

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
        known = {RAW: round(table["crowding"].corr(table["collateral_raw"], "spearman"), 4)}
        entry = {"file": f"{name}.csv", "name": name, "folder": name, "commit": "c0ffee"}
        tables.append(entry | {"known": known})
    setting = {"name": "Both", "study": "gpt2-small", "follows_study": False, "tables": tables}
    return serve(LISTED | {"settings": [setting]})


@pytest.fixture
def check(cli, tmp_path):
    return partial(cli, "check", "--published", "--claims", write_claim(tmp_path / "claims"))


def cached(tmp_path):
    return sorted(tmp_path.glob("cache/published-tables/*"))


def test_tables_are_fetched_at_their_commits_once_and_then_pooled(requests, check, serve):
    first = check("--out", "out")
    assert first.status == 0
    assert "into 500 distinct features" in " ".join(first.out.split())
    assert requests == [f"/{LISTED['repository']}/c0ffee/results/{x}/per_feature.csv" for x in "ab"]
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
        (STAND_INS["a"].to_csv(), f"{RAW} is 0."),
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
    assert requests[2:] == requests[:1]


def test_a_failed_download_names_the_address_and_the_way_round(requests, check, serve, tmp_path):
    served_file(tmp_path, "c0ffee", "a").unlink()
    assert "404" in check().refusal()
    serve.stop()
    assert "a/per_feature.csv: no connection; try again, or give --tables" in check().refusal()
    assert not cached(tmp_path)


def test_a_folder_of_tables_needs_no_download_and_is_never_changed(requests, check, tmp_path):
    assert "no such folder" in check("--tables", "tables").refusal()
    Path("tables").mkdir()
    STAND_INS["a"].to_csv("tables/a.csv")
    assert "b.csv: No such file" in check("--tables", "tables").refusal()
    STAND_INS["a"].to_csv("tables/b.csv")
    assert "not the known" in check("--tables", "tables").refusal()
    assert Path("tables/b.csv").exists()
    STAND_INS["b"].to_csv("tables/b.csv")
    assert check("--tables", "tables").status == 0
    assert not requests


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


# The five headline estimates and the control for effect; the halves' sizes; the outcomes.
EXPECTED = {
    "GPT-2 padded": ([0.5545, 0.2287, 0.5717, 0.6579, 0.4499, 0.5051], [158, 142], "srsss"),
    "GPT-2 seed 0": ([0.4819, 0.1100, 0.5175, 0.6043, 0.3499, 0.4755], [158, 142], "sisss"),
    "GPT-2 seed 1": ([0.4502, 0.2297, 0.4721, 0.4391, 0.4824, 0.4129], [158, 142], "srsss"),
    "GPT-2 seed 2": ([0.4583, 0.2845, 0.4824, 0.4462, 0.5131, 0.4049], [156, 144], "srsss"),
    "GPT-2 pooled": ([0.4623, 0.2064, 0.4939, 0.4903, 0.4615, 0.4354], [440, 424], "srsss"),
    "Pythia-70M": ([-0.0225, 0.1749, -0.0257, 0.1068, -0.1567, -0.0044], [156, 144], "rrrir"),
    "Gemma-2-2B": ([0.5122, 0.3794, 0.4683, 0.6479, 0.4137, 0.2420], [153, 147], "srsss"),
    "Llama-3.1-8B": ([0.2205, 0.2077, 0.1895, 0.1392, 0.2595, 0.1418], [157, 143], "sriii"),
}
TABLE_2 = {
    "pythia-logit-norm-predicts-collateral": ("Pythia-70M", 0.4323),
    "pythia-crowding-predicts-instability": ("Pythia-70M", -0.4668),
    "gemma-encoder-norm-predicts-stability": ("Gemma-2-2B", 0.4751),
    "llama-logit-norm-predicts-collateral": ("Llama-3.1-8B", 0.3932),
}


@pytest.fixture(scope="module")
def judged(outside_data):
    return replication.check_published(outside_data)


@pytest.fixture(scope="module")
def by_name(judged):
    return {one.evidence.name: one for top in judged for one in (top, *top.samples)}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_published_table_gives_its_figures_and_outcomes(name, by_name):
    figures, halves, initials = EXPECTED[name]
    found = [estimates(by_name[name])[claim] for claim in [*HEADLINE, EFFECT]]
    assert [estimate.value for estimate in found] == pytest.approx(figures, abs=5e-5)
    assert [estimate.n for estimate in found[2:5]] == [sum(halves), *halves]
    assert "".join(outcomes(by_name[name])[claim][0] for claim in HEADLINE) == initials


@pytest.mark.parametrize("claim", TABLE_2)
def test_the_papers_table_2_holds_in_direction(claim, by_name):
    name, figure = TABLE_2[claim]
    assert estimates(by_name[name])[claim].value == pytest.approx(figure, abs=5e-5)
    assert outcomes(by_name[name])[claim] == "supported"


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


def test_the_readme_shows_what_the_tool_gives(judged):
    assert readme.table(judged) in readme.README.read_text(encoding="utf-8")


@pytest.mark.parametrize("other", ["gpt2-padded", "pythia", "gemma", "llama"])
def test_another_protocol_or_dictionary_is_not_pooled(other, outside_data):
    tables = [outside_data / "gpt2-unpadded.csv", outside_data / f"{other}.csv"]
    with pytest.raises(replication.ReplicationError, match="cannot be pooled"):
        replication.check(tables, pool=True, columns={"collateral": "collateral_raw"})


def test_the_real_list_downloads_to_the_same_results(judged, outside_data, serve, tmp_path):
    for entry in (entry for setting in LISTED["settings"] for entry in setting["tables"]):
        target = served_file(tmp_path, entry["commit"], entry["folder"])
        shutil.copy(outside_data / entry["file"], target)
    requests = serve(LISTED)
    assert [one.results for one in replication.check_published()] == [one.results for one in judged]
    assert len(requests) == 7


@pytest.mark.slow
def test_it_never_imports_torch(outside_data, tmp_path):
    program = (
        "import sys, replication as r;"
        "r.save_reports(r.check_published(sys.argv[1]), sys.argv[2]);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, outside_data, tmp_path]).returncode == 0
