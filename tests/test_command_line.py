"""What holds for every command."""

import os
import subprocess
import sys

import pytest
from typer.core import TyperOption
from typer.main import get_command

import replication
from replication.cli import app
from tests.builders import SYNTHETIC
from tests.tables import write_claim, write_table

HONOURED_WHEN_REPEATED = {"--study", "--column", "--claims"}


@pytest.mark.parametrize("name", get_command(app).commands)
def test_every_repeated_option_is_honoured_or_refused(name, cli):
    for option in get_command(app).commands[name].params:
        if isinstance(option, TyperOption) and option.opts[0] not in HONOURED_WHEN_REPEATED:
            first, second = option.opts[0], [*option.opts, *option.secondary_opts][-1]
            words = [first, second] if option.is_flag else [first, "1", f"{second}=2"]
            assert f"{second} is given 2 times" in cli(name, *words).refusal()


def test_the_home_folder_is_expanded(cli, run_of, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    write_table(home)
    (home / "run").symlink_to(run_of("synthetic-causal").evidence.path)
    (home / "sae").symlink_to(SYNTHETIC / "causal" / "steered")
    monkeypatch.setenv("HOME", str(home))
    (home / "claims").symlink_to(write_claim(tmp_path / "claims"))
    replication.save_reports([replication.check("~/table.csv", claims="~/claims")], "~/out")
    assert cli("rank", "~/run", "--out=~/ranks.csv").status == 0
    assert len(replication.rank("~/sae")) == 480
    assert (home / "out" / "report.md").exists()
    assert (home / "ranks.csv").exists()
    assert replication.check(write_table(tmp_path, "~old.csv").name, claims="~/claims").passed


@pytest.mark.slow
@pytest.mark.parametrize("words", [["check", "table.csv"], ["check", "absent"], ["-h"], ["cache"]])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_does_not_read_as_a_failed_claim(words, unbuffered, tmp_path):
    write_table(tmp_path)
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run(
        [sys.executable, "-m", "replication", *words],
        stdout=writer,
        stderr=writer if "absent" in words else subprocess.PIPE,
        cwd=tmp_path,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
    )
    os.close(writer)
    assert (ended.returncode, ended.stderr or b"") == (141, b"")
