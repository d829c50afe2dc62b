"""The pytest plugin. It loads in every project, so it imports nothing until it is asked to work."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pytest

if TYPE_CHECKING:
    from replication.judge.assessment import Assessment

JUDGED: pytest.StashKey[dict[Path, Assessment]] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("replication", "claims about SAE steering")
    for name, metavar, help_, repeats in (
        ("claim-evidence", "PATH", "judge the claims on this run folder or table", True),
        ("claim-study", "NAME", "the study that a table is checked as", True),
        ("claim-column", "OURS=THEIRS", "read a table's column under our name", True),
        ("claim-folder", "DIR", "judge these claim files, not the built-in ones", False),
        ("claim-report", "DIR", "save the claim report here", False),
    ):
        group.addoption(f"--{name}", metavar=metavar, help=help_, action="append")
        kind: Literal["linelist", "string"] = "linelist" if repeats else "string"
        parser.addini(name.replace("-", "_"), help_, type=kind)


def setting(config: pytest.Config, name: str) -> list[str]:
    """An option's values, from the command line or else from the configuration file."""
    values = config.getoption(name) or config.getini(name)
    return list(filter(None, [values] if isinstance(values, str) else values))


def paths(config: pytest.Config, name: str) -> list[Path]:
    in_file = config.inipath and not config.getoption(name)
    base = config.inipath.parent if config.inipath and in_file else config.invocation_params.dir
    return [base / value for value in setting(config, name)]


# First, so that -k and -m select among the claims too.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    names = ("claim_evidence", "claim_folder", "claim_study", "claim_column")
    if any(setting(session.config, name) for name in names):
        from replication.pytest_claims import collect

        items += collect(session)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if folders := paths(session.config, "claim_report"):
        from replication.pytest_claims import save

        save(session, folders[-1])


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if assessments := list(config.stash.get(JUDGED, {}).values()):
        from replication.report import terminal

        terminalreporter.section("claims")
        for assessment in assessments:
            terminalreporter.write_line("\n".join(terminal.summary(assessment)))
        for line in terminal.closing(assessments):
            terminalreporter.write_line(line)
