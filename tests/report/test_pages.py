import base64
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.tables import HEADLINE, write_claim, write_table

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


def test_run_and_check_give_the_same_table_and_reports(cli):
    run = cli("run", "synthetic-null", "--out", "run")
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
    for id_, verdict in ((HEADLINE[1], "fail"), ("predictors-beat-frequency", "not run")):
        assert [claims[id_][key] for key in ("verdict", "estimate", "n")] == [verdict, None, None]


def test_the_page_is_self_contained_and_has_every_figure(run_of):
    page = Page((run_of("synthetic-disguise").evidence.path / "report.html").read_text())
    assert len(page.links) == 6
    for link in page.links:
        ElementTree.fromstring(base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")))
    assert not {"script", "link"} & set(page.tags)
    for words in ("✓ PASS", "✗ FAIL", "variance explained", "replication run synthetic-disguise"):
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


def test_several_runs_stand_side_by_side(cli, run_of, tmp_path):
    folders = [run_of(f"synthetic-{world}").evidence.path for world in ("causal", "null")]
    cli("check", *folders, write_table(tmp_path), "--study", "gpt2-small", "--out", "out")
    row = next(
        line for line in Path("out/report.md").read_text().splitlines() if HEADLINE[0] in line
    )
    assert re.findall("PASS|FAIL", row) == ["PASS", "FAIL", "FAIL"]
    runs = json.loads(Path("out/report.json").read_text())["runs"]
    assert [run["study"] for run in runs] == ["synthetic-causal", "synthetic-null", "gpt2-small"]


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
    folder = run_of("synthetic-null").evidence.path
    assert subprocess.run([sys.executable, "-c", program, folder, tmp_path]).returncode == 0
