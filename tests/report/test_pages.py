import base64
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from scipy import stats

import replication
from replication.statistics.correlation import Correlation
from tests.tables import HEADLINE, feature_table, write_claim, write_table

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
def test_run_and_check_give_the_same_table_and_reports(cli):
    run = cli("run", "synthetic-null", "--features", 120, "--out", "run")
    check = cli("check", "run", "--out", "again")
    assert (run.status, check.status) == (0, 1)
    assert check.out == run.out.replace("run/report.html", "again/report.html")
    for name in ("report.md", "report.json", "report.html"):
        assert Path("again", name).read_bytes() == Path("run", name).read_bytes()
    assert "another run's reports" in cli("check", "run/features.csv", "--out", "run").refusal()


def test_every_report_says_that_a_table_was_supplied(cli, tmp_path):
    outcome = cli("check", write_table(tmp_path), "--study", "gpt2-small", "--out", "out")
    for text in (outcome.out, *(page.read_text() for page in Path("out").iterdir())):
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


def test_the_page_is_self_contained_and_has_every_figure(run_of):
    page = Page((run_of("synthetic-disguise").evidence.path / "report.html").read_text())
    assert len(page.links) == 6
    for link in page.links:
        ElementTree.fromstring(base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")))
    assert not {"script", "link"} & set(page.tags)
    for words in ("✓\xa0supported", "variance explained", "replication run synthetic-disguise"):
        assert words in page.text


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
def test_several_runs_stand_side_by_side(cli, run_of, tmp_path):
    folders = [run_of(f"synthetic-{world}").evidence.path for world in ("causal", "null")]
    cli("check", *folders, write_table(tmp_path), "--study", "gpt2-small", "--out", "out")
    row = next(
        line for line in Path("out/report.md").read_text().splitlines() if HEADLINE[0] in line
    )
    assert row.split(" | ")[1] == "0.466"
    assert re.findall(r"\*\*(\w+).*?direction (\w+), size (\w+)", row) == [
        ("supported", "holds", "untested"),
        ("refuted", "fails", "untested"),
        ("refuted", "holds", "differs"),
    ]
    runs = json.loads(Path("out/report.json").read_text())["runs"]
    assert [run["study"] for run in runs] == ["synthetic-causal", "synthetic-null", "gpt2-small"]


def test_tallies_side_by_side_count_the_same_claims(cli, tmp_path):
    table = write_table(tmp_path, n=1000, effect=3)
    out = cli("check", table, table, "--study", "gpt2-small-notebook", "--study", "none").out
    lines = out[out.index("Of the 6 claims that were run on all") :].splitlines()[1:3]
    assert [" ".join(line.split()) for line in lines] == [
        "table.csv (1) 5 supported, 1 refuted",
        "table.csv (2) 6 supported",
    ]


def test_a_planted_failure_reads_as_a_catch(cli, run_of):
    folder = run_of("synthetic-disguise").evidence.path
    pages = [Page((folder / "report.html").read_text()).text, markdown(folder / "report.md").text]
    for text in (*pages, cli("check", folder).out):
        assert "It caught the 3 that this world makes false" in " ".join(text.split())
        assert "refuted, as planted" in text
        assert "✗" not in text


@pytest.mark.slow
def test_nothing_is_planted_for_a_users_claim_or_a_changed_setting(run_of, tmp_path):
    claims = write_claim(tmp_path, HEADLINE[0])
    assert (
        not replication.check(run_of("synthetic-causal").evidence.path, claims=claims)
        .results[0]
        .planted
    )
    assert not any(one.planted for one in run_of("synthetic-causal", features=100, alpha=2).results)


def test_claims_that_were_not_run_take_one_line_whose_command_is_code(cli, run_of):
    folder = run_of("synthetic-causal").evidence.path
    command = "replication run synthetic-causal --measure all"
    (line,) = (line for line in cli("check", folder).out.splitlines() if "not run" in line.lower())
    assert line.startswith("Not run: 7 further claims.")
    assert line.endswith(command)
    assert f"<code>{command}</code>" in (folder / "report.html").read_text()
    for page in (Page((folder / "report.html").read_text()), markdown(folder / "report.md")):
        assert command in page.text
        assert "`" not in page.text


def test_a_correlation_shows_its_p_value(cli, tmp_path):
    table = feature_table()
    p = {
        x: stats.spearmanr(table[x], table["collateral"]).pvalue for x in ("crowding", "frequency")
    }
    out = cli("check", write_table(tmp_path), "--out", "out").out
    for text in (out, Path("out/report.md").read_text(), Path("out/report.html").read_text()):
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
    ],
)
def test_a_users_own_file_is_never_overwritten(name, text, saved, tmp_path):
    text = text.replace("{ours}", (saved[1] / name).read_text())
    (tmp_path / name).write_text(text)
    with pytest.raises(replication.ReplicationError, match=f"{name} is not a report"):
        replication.save_reports([saved[0]], tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, text)]


def test_our_own_reports_are_saved_over_whichever_release_wrote_them(saved, tmp_path):
    assessment, folder = saved
    shutil.copytree(Path(__file__).parent / "release-0.1.0", tmp_path, dirs_exist_ok=True)
    for assessments in ([assessment, assessment], [assessment], [assessment]):
        replication.save_reports(assessments, tmp_path)
    assert (tmp_path / "report.md").read_text() == (folder / "report.md").read_text()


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
