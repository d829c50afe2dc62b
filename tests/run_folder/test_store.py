import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replication
from replication.device.budget import Budget
from replication.measure.runner import Runner
from tests.builders import SYNTHETIC
from tests.tables import assert_same_table, estimates

SMALL = ("run", "synthetic-null", "--features", 6)
FORMAT_1 = Path(__file__).parent / "format-1"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def copy(run_of, tmp_path):
    return shutil.copytree(run_of("synthetic-causal").evidence.path, tmp_path / "copy")


def test_a_run_folder_holds_what_is_promised(copy):
    table, chosen = pd.read_csv(copy / "features.csv"), np.load(copy / "selection.npz")
    manifest = json.loads((copy / "manifest.json").read_text())
    assert list(table)[:5] == ["feature", "crowding", "frequency", "act_mag", "collateral"]
    assert chosen["features"].tolist() == table["feature"].tolist()
    assert (chosen["tokens"].shape, chosen["contexts"].shape) == ((1024, 8), (480, 48))
    assert manifest["format_version"] == 2
    assert manifest["hashes"].keys() == {"model", "steered", "downstream", "tokens"}
    assert {"clean pass", "steering"} <= manifest["seconds"].keys()
    assert manifest["study"]["model"] == "fixtures/synthetic/model"


@pytest.mark.slow
def test_the_default_folder_is_named_for_the_runs_identity(cli, tmp_path):
    cli(*SMALL)
    assert "already holds this run" in cli(*SMALL, "--seed", 0, "--alpha", 1).err
    cli(*SMALL, "--seed", 1)
    assert len(list(tmp_path.glob("runs/synthetic-null-*"))) == 2


@pytest.mark.slow
def test_the_recorded_command_repeats_the_run(cli):
    cli(
        "run",
        "synthetic-null",
        "--feature-ids",
        "9,3",
        "--measure",
        "geometry,logit",
        "--out",
        "a b",
    )
    command = json.loads(Path("a b/report.json").read_text())["runs"][0]["command"]
    assert "a b already holds this run" in cli(*shlex.split(command)[1:]).err


@pytest.mark.slow
def test_a_run_with_a_key_that_has_no_option_is_repeated_from_python(tmp_path, capsys):
    assessment = replication.run("synthetic-null", features=3, neighbours=5, out=tmp_path)
    python, _, program = shlex.split(assessment.evidence.manifest.command)
    exec(program)
    assert python == "python"
    assert "already holds this run" in capsys.readouterr().err


@pytest.mark.slow
def test_a_features_row_does_not_depend_on_the_other_features(copy, tmp_path):
    whole = pd.read_csv(copy / "features.csv")[::60].reset_index(drop=True)
    ids = whole["feature"].tolist()
    alone = replication.measure_features("synthetic-causal", features=ids, out=tmp_path / "few")
    assert_same_table(alone, whole)


@pytest.mark.slow
def test_a_folder_is_never_overwritten_by_another_run(cli, tmp_path):
    corpus = Path(shutil.copy(SYNTHETIC / "corpus.txt", tmp_path))
    Path("own.yaml").write_text(
        "extends: synthetic-null\ncorpus: {file: corpus.txt, longer_than: 0}"
    )
    command = ("run", "own.yaml", "--features", 6, "--out", "run")
    cli(*command)
    before = contents("run")
    assert "seed: 0, not 1" in cli(*command, "--seed", 1).refusal()
    assert "study: own, not synthetic-null" in cli(*SMALL, "--out", "run").refusal()
    corpus.write_text(f"w1 w2 w3 w4 w5 w6 w7\n{corpus.read_text()}")
    assert "not the same tokens" in cli(*command).refusal()
    assert contents("run") == before


def test_a_folder_of_other_files_is_left_alone(cli, tmp_path):
    (tmp_path / "features.csv").write_text("mine")
    assert "not a run's" in cli(*SMALL, "--out", ".").refusal()
    assert "is a file" in cli(*SMALL, "--out", "features.csv").refusal()
    assert contents(tmp_path) == {tmp_path / "features.csv": b"mine"}


@pytest.mark.slow
def test_an_interrupted_run_is_refused_by_check_and_resumes_where_it_stopped(cli, monkeypatch):
    monkeypatch.setattr(Budget, "of", lambda *_: Budget(features=2))
    cli(*SMALL, "--out", "unbroken")
    measure, groups = Runner._measure_chunk, []

    def interrupted_once(self, clean, study, plan, *rest):
        groups.append(plan["feature"][0])
        if len(groups) == 3:
            raise KeyboardInterrupt
        return measure(self, clean, study, plan, *rest)

    monkeypatch.setattr(Runner, "_measure_chunk", interrupted_once)
    assert cli(*SMALL, "--out", "run").status == 130
    assert "unfinished run; resume it with: replication run" in cli("check", "run").refusal()
    min(Path("run/.work").glob("*.npz")).write_bytes(b"damaged")
    assert cli(*SMALL, "--out", "run").status == 0
    assert len(groups) == 5  # The damaged group and the interrupted one, and not the whole one.
    assert Path("run/features.csv").read_bytes() == Path("unbroken/features.csv").read_bytes()


def test_an_altered_table_is_refused_and_not_overwritten(copy, cli):
    table = copy / "features.csv"
    edited = "".join(table.read_text().splitlines(keepends=True)[:-1])
    table.write_text(edited)
    assert "no longer matches" in cli("check", copy).refusal()
    assert "no longer matches" in cli("run", "synthetic-causal", "--out", copy).refusal()
    assert table.read_text() == edited


def test_line_ends_that_git_rewrote_are_no_alteration(copy, cli):
    (copy / "features.csv").write_bytes(
        (copy / "features.csv").read_bytes().replace(b"\n", b"\r\n")
    )
    assert cli("check", copy).status == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format_version": 3}', "upgrade"),
        ("{", "not valid JSON"),
        ('{"format_version": 1}', "identity"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_named(text, cause, copy, cli):
    (copy / "manifest.json").write_text(text)
    assert cause in cli("check", copy).refusal()


def test_a_folder_of_an_earlier_measurement_is_neither_reused_nor_overwritten(cli, tmp_path):
    old = shutil.copytree(FORMAT_1, tmp_path / "old")
    before = contents(old)
    message = cli("run", "synthetic-causal", "--features", 100, "--out", old).refusal()
    assert "a release that measured differently" in message
    assert contents(old) == before


def test_a_run_folder_of_format_2_opens_whole():
    """Never regenerate this folder: it stands for the ones that users hold."""
    folder = FORMAT_1.with_name("format-2")
    assessment = replication.check(folder)
    for claim in json.loads((folder / "report.json").read_text())["claims"][:5]:
        assert estimates(assessment)[claim["id"]].value == pytest.approx(claim["estimate"])
    assert assessment.evidence.manifest.findings.backend.name == "replay"
    assert len(replication.rank(folder)) == 100


@pytest.mark.slow
def test_a_run_folder_of_format_1_opens_whole(tmp_path):
    """Never regenerate that folder: it stands for the ones that users hold."""
    assessment = replication.check(FORMAT_1)
    written = json.loads((FORMAT_1 / "report.json").read_text())["claims"]
    withdrawn = "coefficient-explains-frequency"
    for claim in (c for c in written if c["estimate"] is not None and c["id"] != withdrawn):
        assert estimates(assessment)[claim["id"]].value == pytest.approx(claim["estimate"])
    assert len(replication.rank(FORMAT_1)) == 100
    assert assessment.probes.specifications[-1].choices["directions"] == "random"
    assert assessment.evidence.manifest.command.startswith("replication probe synthetic-causal")
    replication.save_reports([assessment], tmp_path)
    assert "variance explained" in (tmp_path / "report.html").read_text()
