"""The plugin's options, from the command line or the configuration file, and its state."""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from replication.files import expand_home

if TYPE_CHECKING:
    from replication.judge.assessment import Assessment

JUDGED: "pytest.StashKey[dict[int, tuple[Assessment, set[str]]]]" = pytest.StashKey()
"""Each assessment that was tested, by its `id`, with the claims that were run as cases."""

REPEATABLE = {
    "claim_evidence": ("PATH", "judge the claims on this run folder or table"),
    "claim_study": ("NAME", "the study that a table is checked as"),
    "claim_column": ("OURS=THEIRS", "read a table's column under our name"),
    "claim_folder": ("DIR", "judge these claim files, not the built-in ones"),
}
POOL_HELP = "judge the evidence as samples of one dictionary and protocol"
REPORT_HELP = "save the claim report here"


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("replication", "claims about SAE steering")
    for name, (metavar, help_) in REPEATABLE.items():
        group.addoption(f"--{name.replace('_', '-')}", metavar=metavar, help=help_, action="append")
        parser.addini(name, help_, type="linelist")
    group.addoption("--claim-pool", help=POOL_HELP, action="store_true")
    parser.addini("claim_pool", POOL_HELP, type="bool", default=False)
    # Appended, so that a second one can be refused.
    group.addoption("--claim-report", metavar="DIR", help=REPORT_HELP, action="append")
    parser.addini("claim_report", REPORT_HELP, type="linelist")


def values(config: pytest.Config, name: str) -> list[str]:
    given = config.getoption(name) or config.getini(name)
    return [value for value in given if value]


def paths(config: pytest.Config, name: str) -> list[Path]:
    """A path in the configuration file is relative to that file."""
    base = config.invocation_params.dir
    if config.inipath and not config.getoption(name):
        base = config.inipath.parent
    return [base / expand_home(value) for value in values(config, name)]


def pools(config: pytest.Config) -> bool:
    return bool(config.getoption("claim_pool") or config.getini("claim_pool"))


def asks_for_claims(config: pytest.Config) -> bool:
    return pools(config) or any(values(config, name) for name in REPEATABLE)
