import base64
import errno
import hashlib
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import replication
from replication.report import view
from replication.statistics.correlation import Correlation
from tests.tables import CONTROL, HEADLINE, feature_table, write_claim, write_table

MARKUP = "<script>alert(1)</script> **b** _i_ [a](http://x.example) `c` | $x$ [red]r[/red] &amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def markdown(path):
    return Page(MarkdownIt("commonmark").enable("table").render(Path(path).read_text()))


@pytest.mark.slow
@pytest.mark.unabridged
def test_run_and_check_give_the_same_table_and_reports(cli):
    run = cli("run", "synthetic-null", "--features", 120, "--out", "run")
    check = cli("check", "run", "--out", "again")
    assert (run.status, check.status) == (0, 1)
    assert run.out.startswith(check.out.replace("again/report.html", "run/report.html"))
    assert "--published" in run.out
    assert "--published" not in check.out
    for name in ("report.md", "report.json", "report.html"):
        assert Path("again", name).read_bytes() == Path("run", name).read_bytes()
    assert "another run's reports" in cli("check", "run/features.csv", "--out", "run").refusal()


def test_every_report_says_that_a_table_was_supplied(cli, tmp_path):
    outcome = cli("check", write_table(tmp_path), "--study", "gpt2-small", "--out", "out")
    for text in (outcome.out, *(page.read_text() for page in Path("out").glob("report.*"))):
        assert "outside table" in text
        assert "supplied, not measured by us" in text


def test_json_is_strict_and_what_did_not_run_has_no_numbers(cli, tmp_path):
    cli("check", write_table(tmp_path, frequency=1), "--out", "out")
    report = json.loads(Path("out/report.json").read_text(), parse_constant=pytest.fail)
    claims = {claim["id"]: claim for claim in report["claims"]}
    assert list(claims)[:5] == HEADLINE
    assert (
        claims[HEADLINE[0]]["low"] < claims[HEADLINE[0]]["estimate"] < claims[HEADLINE[0]]["high"]
    )
    keys = ("verdict", "outcome", "estimate", "p", "n")
    assert [claims[HEADLINE[1]][key] for key in keys] == ["fail", "inconclusive", None, None, None]
    assert [claims["predictors-beat-frequency"][key] for key in keys] == ["not run", *[None] * 4]


def texts_of(folder, printed):
    """The words of the terminal's report, of the Markdown one and of the page's body."""
    body = Path(folder, "report.html").read_text().partition("<body>")[2]
    texts = [printed, markdown(Path(folder, "report.md")).text, Page(body).text]
    return [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize(
    ("table", "verdict", "ending"),
    [
        ({"n": 1000}, "PASS", "6 of 6 claims are supported."),
        (
            {"n": 1000, "collateral_visible": np.resize([1, 2], 1000)},
            "FAIL",
            f"6 of 7 claims are supported, but {CONTROL} is refuted.",
        ),
        ({"n": 50}, "FAIL", "0 of 6 claims are supported, but 6 are inconclusive."),
    ],
)
def test_every_report_opens_with_its_verdict_and_why(table, verdict, ending, cli, tmp_path):
    outcome = cli("check", write_table(tmp_path, **table), "--out", "out")
    sentence = f"On table.csv (evidence: outside table), {ending}"
    for text in texts_of("out", outcome.out):
        assert re.match(f"{verdict}:? {re.escape(sentence)}", text)
    report = json.loads(Path("out/report.json").read_text())
    assert (report["passed"], report["summary"]) == (verdict == "PASS", sentence)
    assert outcome.status == (verdict == "FAIL")
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_the_control_stands_right_under_the_headline_claims(cli, run_of, tmp_path):
    for source in (run_of("synthetic-invisible").evidence.path, write_table(tmp_path)):
        for text in texts_of("out", cli("check", source, "--out", "out").out):
            claims = text[text.index("Headline claims") :]
            places = [claims.index(id_) for id_ in (*HEADLINE, CONTROL, "crowding-beats-frequency")]
            assert places == sorted(places)
            assert "A failure here means" in claims
        assert Path("out/report-figures/null-direction-control.svg").exists() == source.is_dir()
    assert "The table has no column collateral_visible." in text


@pytest.mark.unabridged
def test_the_page_is_self_contained_and_its_figures_are_files_too(run_of, tmp_path):
    replication.save_reports([run_of("synthetic-disguise")], folder := tmp_path)
    page = Page((folder / "report.html").read_text())
    embedded = [base64.b64decode(link.partition("base64,")[2]) for link in page.links]
    files = [folder / link for link in markdown(folder / "report.md").links]
    assert embedded == [file.read_bytes() for file in files]
    assert sorted(files) == sorted((folder / "report-figures").iterdir())
    assert len(embedded) == 7
    words = ["".join(ElementTree.fromstring(svg).itertext()) for svg in embedded]
    assert all(id_ in words[0] for id_ in HEADLINE)
    assert words[1].count("crowding") == words[1].count("collateral") == 2
    assert not {"script", "link"} & set(page.tags)
    for words in ("variance explained", "replication run synthetic-disguise"):
        assert words in page.text


@pytest.mark.unabridged
def test_markup_stays_text_everywhere(cli, tmp_path):
    name = "<i>a|b*c*$x^$"
    claims = write_claim(tmp_path / "claims", name, statement=f"{MARKUP}\n# line\x1b[2J")
    outcome = cli(
        "check", write_table(tmp_path, f"{name}\x1b.csv"), "--claims", claims, "--out", "out"
    )
    assert name in outcome.out
    assert "\x1b" not in outcome.out
    for page in (Page(Path("out/report.html").read_text()), markdown("out/report.md")):
        assert MARKUP in page.text
        assert name in page.text
        assert not {"script", "i", "a"} & set(page.tags)


@pytest.mark.slow
@pytest.mark.unabridged
def test_several_runs_stand_side_by_side(cli, run_of, tmp_path):
    runs = [run_of(f"synthetic-{world}") for world in ("causal", "disguise")]
    table = write_table(tmp_path)
    folders = [one.evidence.path for one in runs]
    out = cli("check", *folders, table, "--study", "gpt2-small", "--out", "out").out
    alone = [*runs, replication.check(table, study="gpt2-small")]
    lines = Path("out/report.md").read_text().splitlines()
    cells = [f"{one.results[1].estimate.value:z.2f} {one.results[1].outcome}" for one in alone]
    row = next(line for line in lines if line.startswith(f"| {HEADLINE[1]} |"))
    assert row == f"| {' | '.join([HEADLINE[1], *cells])} |"
    push = f"{100 * runs[0].evidence.manifest.findings.alpha_share:.2g}%"
    for text in texts_of("out", out):
        assert re.search(rf"blocks.1.hook_resid_pre ?480 ?{push} ?PASS", text)
    assert max(map(len, out.splitlines())) <= 80
    runs = json.loads(Path("out/report.json").read_text())["runs"]
    assert [run["study"] for run in runs][1:] == ["synthetic-disguise", "gpt2-small"]


def test_side_by_side_folds_neither_the_first_nor_one_with_a_warning(tmp_path):
    plain = replication.check(feature_table(), claims=write_claim(tmp_path / "plain"))
    odd = write_claim(tmp_path / "odd", known_failures={"unheard-of": "Known."})
    blocks = view.report_on([plain, plain, replication.check(feature_table(), claims=odd)]).blocks
    assert [section.is_folded for section in blocks[1:4]] == [False, True, False]


@pytest.mark.parametrize("is_run", [True, False])
def test_the_command_to_repeat_a_check_repeats_it(is_run, cli, run_of, tmp_path):
    source = run_of("synthetic-causal").evidence.path if is_run else write_table(tmp_path)
    folders = [write_claim(tmp_path / "my claims"), write_claim(tmp_path / "more", "other")]
    cli("check", source, "--claims", folders[0], "--claims", folders[1], "--out", "first")
    report = json.loads(Path("first/report.json").read_text())
    cli(*shlex.split(report["runs"][0]["command"])[1:], "--out", "again")
    assert json.loads(Path("again/report.json").read_text()) == report
    digest = hashlib.sha256((folders[0] / "mine.yaml").read_bytes()).hexdigest()
    assert {claim["id"]: claim["sha256"] for claim in report["claims"]}["mine"] == digest
    assert all(digest in Path("first", page).read_text() for page in ("report.md", "report.html"))


def test_an_assessment_gives_a_frame_with_a_row_for_each_claim():
    table = feature_table(n=400)
    pooled = replication.check([table[:250], table[150:]], pool=True)
    frame = pooled.to_frame().set_index("id")
    expected = table["crowding"].corr(table["collateral"], "spearman")
    assert frame.loc[HEADLINE[0], "estimate"] == pytest.approx(expected)
    assert frame.loc[HEADLINE[0], ["n", "verdict", "reported"]].tolist() == [400, "pass", 0.466]
    assert frame.loc[CONTROL, ["estimate", "n", "outcome"]].isna().all()
    assert pooled.samples[0].to_frame()["n"][0] == 250


def test_the_papers_own_estimate_of_a_predictor_set_stands_beside_ours(cli, tmp_path):
    statistic = {
        "predictors": ["crowding"],
        "y": "collateral",
        "minus": {"predictors": ["act_mag"]},
    }
    claims = write_claim(tmp_path / "claims", statistic=statistic)
    out = cli("check", write_table(tmp_path), "--claims", claims, "--out", "out").out
    (claim,) = json.loads(Path("out/report.json").read_text())["claims"]
    assert claim["papers_estimate"] > claim["estimate"] + 0.01
    assert all(f"{claim['papers_estimate']:.3f}" in text for text in texts_of("out", out))


def test_the_version_is_the_newest_in_the_changelog(cli):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    newest = re.search(r"^## (.*)", changelog, re.MULTILINE)[1]
    assert cli("--version").out == f"replication {newest}\n"


def test_claims_that_were_not_run_take_one_paragraph(cli, run_of):
    folder = run_of("synthetic-causal").evidence.path
    for text in texts_of(folder, cli("check", folder).out):
        assert "7 further claims: Some columns are missing; a run with --measure all has" in text


def test_a_correlation_shows_its_p_value(cli, tmp_path):
    table = feature_table()
    p = {
        x: stats.spearmanr(table[x], table["collateral"]).pvalue for x in ("crowding", "frequency")
    }
    cli("check", write_table(tmp_path), "--out", "out")
    for text in (Path("out/report.md").read_text(), Path("out/report.html").read_text()):
        assert f"{p['crowding']:.0e}" in text
        assert f"{p['frequency']:.3f}" in text
    claim = json.loads(Path("out/report.json").read_text())["claims"][1]
    assert claim["p"] == pytest.approx(p["frequency"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """An assessment, and the folder of its reports."""
    folder = tmp_path_factory.mktemp("saved")
    assessment = replication.check(feature_table(), claims=write_claim(folder / "claims"))
    replication.save_reports([assessment], folder)
    return assessment, folder


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.md", "## My report\n"),
        ("report.md", "{ours}\nMy notes.\n"),
        ("report.md", "# Mine\n\n{ours}"),
        ("report.html", "<!doctype html>\n<title>Mine</title>"),
        ("report.json", '{"passed": true}'),
        ("report.json", "Not JSON"),
        ("report-figures/mine.svg", "<svg></svg>"),
    ],
)
def test_a_users_own_file_is_never_overwritten(name, text, saved, tmp_path):
    text = text.replace("{ours}", (saved[1] / name).read_text())
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(replication.ReplicationError, match=f"{name} is not a report"):
        replication.save_reports([saved[0]], tmp_path)
    assert [(path, path.read_text()) for path in tmp_path.rglob("*.*")] == [(tmp_path / name, text)]


def test_a_report_that_cannot_be_finished_leaves_the_earlier_one_whole(
    saved, tmp_path, monkeypatch
):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    def disk_fills(descriptor):
        if next(writes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copytree(Path(__file__).parent / "release-0.2.0", tmp_path, dirs_exist_ok=True)
    before, writes = contents(), itertools.count()
    monkeypatch.setattr("os.fsync", disk_fills)
    with pytest.raises(OSError, match=r"No space left.*report\.json"):
        replication.save_reports([saved[0]], tmp_path)
    assert contents() == before


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_our_own_reports_are_saved_over_whichever_release_wrote_them(release, saved, tmp_path):
    assessment, folder = saved
    shutil.copytree(Path(__file__).parent / f"release-{release}", tmp_path, dirs_exist_ok=True)
    for assessments in ([assessment, assessment], [assessment], [assessment]):
        replication.save_reports(assessments, tmp_path)
    assert (tmp_path / "report.md").read_text() == (folder / "report.md").read_text()
    assert [path.name for path in tmp_path.glob("*/*")] == ["mine.svg"]


def test_an_assessment_shows_as_its_table_in_a_notebook(run_of, tmp_path):
    assert "crowding-holds-low-firing" in Page(run_of("synthetic-causal")._repr_html_()).text
    claims = write_claim(tmp_path, "<i>mine")
    assessment = replication.check(feature_table(), claims=claims)
    page, estimate = Page(assessment._repr_html_()), assessment.results[0].estimate
    assert "table" in page.tags
    assert "i" not in page.tags
    for text in (page.text, repr(assessment)):
        assert "<i>mine" in text
        assert f"{estimate.value:.3f}" in text


@pytest.mark.slow
@pytest.mark.unabridged
def test_rendering_judges_nothing(run_of, tmp_path, monkeypatch):
    assessment = run_of("synthetic-causal", probe=True, features=300)
    monkeypatch.delattr(Correlation, "__init__")
    replication.save_reports([assessment], tmp_path)


def test_a_changed_setting_is_stated(cli):
    outcome = cli("run", "synthetic-null", "--alpha", 2, "--features", 5)
    assert "changes alpha" in outcome.out
    assert "published sizes are not compared" in " ".join(outcome.out.split())


@pytest.mark.slow
def test_checking_ranking_and_reporting_never_import_torch(run_of, tmp_path):
    program = (
        "import sys, replication as r; r.rank(sys.argv[1]);"
        "r.save_reports([r.check(sys.argv[1])], sys.argv[2]); sys.exit('torch' in sys.modules)"
    )
    folder = run_of("synthetic-causal").evidence.path
    assert subprocess.run([sys.executable, "-c", program, folder, tmp_path]).returncode == 0
