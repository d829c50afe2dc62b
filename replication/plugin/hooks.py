"""pytest's hooks. They load in every project, so they import nothing until they have work."""

import pytest

from replication.plugin import options


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_to(parser)


def pytest_configure(config: pytest.Config) -> None:
    if (count := len(options.values(config, "claim_report"))) > 1:
        raise pytest.UsageError(f"--claim-report is given {count} times; give it once")


# First, so that -k and -m select among the claims too.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if options.asks_for_claims(session.config):
        from replication.plugin import cases

        items += cases.collect(session)


def pytest_sessionfinish(session: pytest.Session) -> None:
    for folder in options.paths(session.config, "claim_report"):
        from replication.plugin import cases

        cases.save(session, folder)


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if config.stash.get(options.JUDGED, None):
        from replication.plugin import cases

        terminalreporter.section("claims")
        for line in cases.summary(config):
            terminalreporter.write_line(line)
