import json
from xml.etree import ElementTree

import pytest

from tests.tables import feature_table, write_claim, write_table


@pytest.fixture
def project(pytester):
    """A user's repository: a table, a claim that holds on it and one that does not."""
    write_table(pytester.path)
    write_claim(pytester.path / "claims", "true")
    statistic = {"x": "frequency", "y": "collateral"}
    write_claim(pytester.path / "claims", "false", statement="Frequency does.", statistic=statistic)
    return pytester


OPTIONS = ("--claim-evidence", "table.csv", "--claim-folder", "claims")


def test_a_failure_shows_the_statement_estimate_interval_and_missed_test(project):
    result = project.runpytest(*OPTIONS, "--claim-report", "out", "--junitxml", "junit.xml")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "statement * Frequency does.",
            "estimate * (n = 300*",
            "95% interval * [[]*",
            "tests * direction *, size untested",
            "why * The interval * the floor of 0.1.*",
            "*= claims =*",
            "Your claims: 1 supported, 1 *",
        ]
    )
    claims = json.loads((project.path / "out" / "report.json").read_text())["claims"]
    properties = ElementTree.parse(project.path / "junit.xml").iterfind(
        ".//property[@name='estimate']"
    )
    assert [float(found.get("value")) for found in properties] == [c["estimate"] for c in claims]


def test_claims_are_configured_in_a_file_and_selected_by_id(project):
    project.makeini("[pytest]\nclaim_evidence = table.csv\nclaim_folder = claims")
    project.runpytest("-k", "true").assert_outcomes(passed=1, deselected=1)


@pytest.mark.parametrize(
    ("effect", "outcome", "verdict"), [(0, "xfailed", "fail"), (1, "xpassed", "pass")]
)
def test_a_known_failure_is_a_lenient_xfail_and_keeps_its_verdict(
    effect, outcome, verdict, pytester
):
    write_table(pytester.path, effect=effect)
    write_claim(pytester.path / "claims", known_failures={"gpt2-small": "It is known."})
    result = pytester.runpytest(*OPTIONS, "--claim-study", "gpt2-small", "--claim-report", "out")
    result.assert_outcomes(**{outcome: 1})
    assert result.ret == 0
    assert (
        json.loads((pytester.path / "out/report.json").read_text())["claims"][0]["verdict"]
        == verdict
    )


def test_the_frequency_failure_is_known_only_where_a_table_shows_it(pytester):
    write_table(pytester.path, frequency=feature_table()["collateral"])
    options = ("--claim-evidence", "table.csv", "-k", "frequency-does-not", "--claim-study")
    for study in ("gpt2-small-notebook", "gpt2-small-unpadded"):
        result = pytester.runpytest(*options, study)
        assert result.parseoutcomes()["xfailed"] == 1
        result.stdout.fnmatch_lines(["*frequency-does-not-predict *refuted", "*Known*"])
    assert pytester.runpytest(*options, "gpt2-small").parseoutcomes()["failed"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (OPTIONS[2:], "*give --claim-evidence*"),
        (("--claim-evidence", "absent.csv"), "*no such run*"),
        ((*OPTIONS, "--claim-report", "a", "--claim-report", "b"), "*given 2 times*"),
        ((*OPTIONS, "--claim-pool"), "*two or more*"),
    ],
)
def test_bad_input_is_a_usage_error(options, cause, project):
    result = project.runpytest(*options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([cause])


def test_a_green_run_says_why_a_failed_row_failed_no_case(project):
    result = project.runpytest(*OPTIONS, "-k", "true")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Not supported, but not tested: false."])


def test_every_claim_folder_is_judged(project):
    write_claim(project.path / "more", "also-true")
    project.runpytest(*OPTIONS, "--claim-folder", "more").assert_outcomes(passed=2, failed=1)
    project.makeini("[pytest]\nclaim_evidence = table.csv\nclaim_folder =\n claims\n more")
    project.runpytest().assert_outcomes(passed=2, failed=1)


def test_a_pool_is_one_case_for_each_claim(pytester):
    table = feature_table(n=160)
    table[:80].to_csv(pytester.path / "a.csv")
    table[80:].to_csv(pytester.path / "b.csv")
    write_claim(pytester.path / "claims")
    pytester.makeini("[pytest]\nclaim_evidence =\n a.csv\n b.csv\nclaim_folder = claims")
    pytester.runpytest().assert_outcomes(failed=2)
    result = pytester.runpytest("--claim-pool", "-v")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*mine[[]pool]*", "*- a.csv * 80 *inconclusive"])
    pytester.runpytest("-o", "claim_pool=true").assert_outcomes(passed=1)


def test_the_home_folder_is_expanded(project):
    """pytester has made its own folder the home."""
    options = ("--claim-evidence=~/table.csv", "--claim-folder=~/claims", "--claim-report=~/out")
    project.runpytest(*options).assert_outcomes(passed=1, failed=1)
    assert (project.path / "out" / "report.html").exists()


@pytest.mark.slow
def test_a_project_that_does_not_ask_gets_nothing_and_imports_nothing(project):
    project.makepyfile(
        """
        import sys
        def test_light():
            assert "replication.plugin.hooks" in sys.modules
            assert not {"numpy", "pandas", "pydantic", "torch"} & set(sys.modules)
        """
    )
    result = project.runpytest_subprocess("--disable-plugin-autoload", "-p", "replication")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= claims =*")
