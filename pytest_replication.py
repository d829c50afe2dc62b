"""The entry point of the pytest plugin: its options.

pytest loads this in every project, and some have a `replication` package of their own. So it
stands outside ours, and imports ours only when one of its options is given.
"""

import os
import shlex
from collections.abc import Iterable

import pytest

OPTIONS = {
    "claim_evidence": ("PATH", "judge the claims on this run folder or table"),
    "claim_study": ("NAME", "the study that a table is checked as"),
    "claim_column": ("OURS=THEIRS", "read a table's column under our name"),
    "claim_folder": ("DIR", "judge these claim files, not the built-in ones"),
    "claim_report": ("DIR", "save the claim report here"),
}
FLAGS = {f"--{name.replace('_', '-')}": name for name in OPTIONS}
POOL_HELP = "judge the evidence as samples of one dictionary and protocol"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("replication", "claims about SAE steering")
    for flag, name in FLAGS.items():
        metavar, help_ = OPTIONS[name]
        group.addoption(flag, metavar=metavar, help=help_, action="append")
        parser.addini(name, help_, type="linelist")
    group.addoption("--claim-pool", help=POOL_HELP, action="store_true")
    parser.addini("claim_pool", POOL_HELP, type="bool", default=False)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Start again with `--option=PATH` in place of `--option PATH`.

    pytest looks for its configuration before it knows our options. It takes their paths for
    tests and searches from those, so it can miss the project's own file.
    """
    typed = [str(word) for word in config.invocation_params.args]
    inherited = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    if _joined(typed) == typed and _joined(inherited) == inherited:
        return None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", shlex.join(_joined(inherited)))
        return pytest.main(_joined(typed), config.invocation_params.plugins)


def pytest_configure(config: pytest.Config) -> None:
    if not any(config.getoption(name) or config.getini(name) for name in [*OPTIONS, "claim_pool"]):
        return
    try:
        from replication.plugin import session
    except ImportError as error:
        raise pytest.UsageError(
            f"cannot judge claims: {error}; rename any `replication` package of the project's "
            "own, which hides the installed one"
        ) from error
    session.register(config)


def _joined(words: Iterable[str]) -> list[str]:
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in FLAGS and os.path.exists(word):  # noqa: PTH110
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
