import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest

import replication
from tests.tables import feature_table, write_claim, write_table


@pytest.fixture(scope="module", autouse=True)
def imported_for_good(tmp_path_factory):
    """pytester forgets what a session imports, and matplotlib cannot be imported twice."""
    replication.save_reports([replication.check(feature_table())], tmp_path_factory.mktemp("out"))


@pytest.fixture
def project(pytester):
    """A user's repository: a table, a claim that holds on it and one that does not."""
    write_table(pytester.path)
    write_claim(pytester.path / "claims", "true")
    statistic = {"x": "frequency", "y": "collateral"}
    write_claim(pytester.path / "claims", "false", statement="Frequency does.", statistic=statistic)
    return pytester


OPTIONS = ("--claim-evidence", "table.csv", "--claim-folder", "claims")
INI = "[pytest]\nclaim_evidence = table.csv\nclaim_folder = claims\n"
ORDINARY = "def test_ordinary(): pass"


def ran(pytester, *words):
    """The outcome of each case, by its id."""
    reports = pytester.inline_run(*words).getreports("pytest_runtest_logreport")
    cases = [(report.nodeid, report.outcome) for report in reports if report.when == "call"]
    assert len(cases) == len(dict(cases)), "a case ran twice"
    return dict(cases)


def reported(folder):
    report = json.loads((folder / "report.json").read_text())
    return report["passed"], [(row["run"], row["id"], row["verdict"]) for row in report["claims"]]


def test_a_failure_shows_the_statement_estimate_interval_and_missed_test(project):
    result = project.runpytest(*OPTIONS, "--claim-report", "out", "--junitxml", "junit.xml")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "statement: Frequency does.",
            "estimate: * (n = 300*",
            "95% interval: [[]*",
            "tests: direction *, size untested",
            "why: The interval * the floor of 0.1.*",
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
    result.stdout.fnmatch_lines(
        ["*mine[[]pool]*", "PASS: On pool *", "*It pools a.csv (80), b.csv (80)*"]
    )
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
            assert "pytest_replication" in sys.modules
            assert not {"numpy", "pandas", "pydantic", "replication"} & set(sys.modules)
        """
    )
    result = project.runpytest_subprocess("--disable-plugin-autoload", "-p", "replication")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= claims =*")


TRUE = {"claims/true.yaml::true[table.csv]": "passed"}
FALSE = {"claims/false.yaml::false[table.csv]": "failed"}
OWN = {"tests/test_own.py::test_ordinary": "passed"}


@pytest.fixture
def configured(project):
    """With an ordinary test, a YAML file that is no claim, and `testpaths` that miss the claims."""
    project.makeini(INI + "testpaths = tests")
    project.makepyfile(**{"tests/test_own": ORDINARY})
    project.makefile(".yaml", **{"tests/true": "not: a claim"})
    return project


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], TRUE | FALSE | OWN),
        (["."], TRUE | FALSE | OWN),
        (["claims"], TRUE | FALSE),
        (["claims/true.yaml"], TRUE),
        ([*FALSE], FALSE),
        ([*OWN], OWN),
        ([*OWN, "--claim-evidence", "table.csv"], OWN),
        (["tests"], OWN),
        (["tests", "--claim-evidence", "table.csv"], TRUE | FALSE | OWN),
        (["--deselect", *FALSE], TRUE | OWN),
        (["--ignore", "claims"], OWN),
        (["--ignore-glob", "*false*"], TRUE | OWN),
    ],
)
def test_claims_are_selected_as_other_tests_are(words, expected, configured):
    assert ran(configured, *words) == expected


def test_an_ordinary_test_needs_no_evidence_and_says_that_no_claim_was_tested(configured):
    (configured.path / "table.csv").unlink()
    result = configured.runpytest(*OWN)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["No claim was tested*"])


def test_claims_in_a_folder_that_pytest_passes_over_are_tested(project):
    (project.path / "claims").rename(project.path / "build")
    assert len(ran(project, ".", "--claim-evidence=table.csv", "--claim-folder=build")) == 2


def test_a_claim_outside_the_project_is_run_again_by_its_id_or_as_the_last_failure(
    project, tmp_path
):
    shutil.move(project.path / "claims", tmp_path)
    project.makepyfile(test_own="def test_fails(): assert False")
    options = ("--claim-evidence=table.csv", f"--claim-folder={tmp_path / 'claims'}")
    options += ("-c", project.makeini("[pytest]"))
    failed = {
        id_: outcome for id_, outcome in ran(project, *options).items() if outcome == "failed"
    }
    assert len(failed) == 2
    assert ran(project, *options, "--last-failed") == failed
    assert ran(project, *options, *failed) == failed


@pytest.mark.parametrize("inherited", [False, True])
def test_evidence_outside_the_project_keeps_its_configuration(
    inherited, configured, tmp_path, monkeypatch
):
    words = ["--claim-evidence", str(write_table(tmp_path))]
    if inherited:
        monkeypatch.setenv("PYTEST_ADDOPTS", shlex.join(words))
    result = configured.runpytest(*([] if inherited else words))
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["configfile: tox.ini", "FAILED claims/false.yaml::false*"])


def test_a_conftest_may_read_the_fixtures_of_every_item(project):
    project.makeconftest(
        """
        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if "gpu" not in item.fixturenames]
        """
    )
    assert ran(project, *OPTIONS) == TRUE | FALSE


def test_a_conftest_may_write_the_evidence_as_the_session_starts(project):
    (project.path / "table.csv").rename("later.csv")
    project.makeconftest(
        "import os\ndef pytest_sessionstart(): os.rename('later.csv', 'table.csv')"
    )
    assert ran(project, *OPTIONS) == TRUE | FALSE


@pytest.fixture
def two_tables(pytester):
    write_table(pytester.path, "good.csv")
    write_table(pytester.path, "bad.csv", effect=-1)
    write_claim(pytester.path / "claims")
    return pytester


BOTH = ("--claim-evidence", "bad.csv", "--claim-evidence", "good.csv", "--claim-folder", "claims")
BOTH_REPORTED = (False, [("bad.csv", "mine", "fail"), ("good.csv", "mine", "pass")])


def test_the_report_holds_evidence_whose_cases_were_not_selected(two_tables):
    two_tables.runpytest(*BOTH, "-k", "good", "--claim-report=out").assert_outcomes(passed=1)
    assert reported(two_tables.path / "out") == BOTH_REPORTED


@pytest.mark.slow
def test_xdist_gives_one_whole_report_and_one_closing_table_each(two_tables):
    result = two_tables.runpytest_subprocess(*BOTH, "-n", "2", "--claim-report=out")
    result.assert_outcomes(passed=1, failed=1)
    assert reported(two_tables.path / "out") == BOTH_REPORTED
    assert result.stdout.str().count("Your claims:") == 2
    result.stdout.no_fnmatch_line("*not tested*")


RECORDING = """
    import os, pytest, replication
    from replication.plugin.cases import verify

    @pytest.mark.parametrize("table", ["bad.csv", "good.csv", "good.csv", "good.csv"])
    def test_table(table, request):
        verify(request.node, replication.check(table, claims="claims"), "mine")
        if os.environ.get("CRASH"):
            os._exit(1)
"""


@pytest.mark.slow
def test_xdist_gathers_what_ordinary_tests_record(two_tables):
    two_tables.makepyfile(RECORDING)
    result = two_tables.runpytest_subprocess("-n", "2", "--claim-report=out")
    result.assert_outcomes(passed=3, failed=1)
    assert reported(two_tables.path / "out") == BOTH_REPORTED


@pytest.mark.slow
def test_no_report_is_saved_without_what_a_crashed_worker_judged(two_tables, monkeypatch):
    monkeypatch.setenv("CRASH", "1")
    two_tables.makepyfile(RECORDING)
    result = two_tables.runpytest_subprocess("-n1", "--max-worker-restart=0", "--claim-report=out")
    result.stderr.fnmatch_lines(["A worker crashed, so no report was saved*"])
    assert not (two_tables.path / "out").exists()


@pytest.mark.slow
def test_a_project_with_its_own_replication_package_starts_pytest(project):
    project.mkpydir("replication")
    project.makepyfile(ORDINARY)
    project.runpytest_subprocess().assert_outcomes(passed=1)
    result = project.runpytest_subprocess(*OPTIONS)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*hides the installed one"])
