"""Joining a pytest session. One that tests no claim imports nothing heavy."""

import pytest

from replication.plugin import request


def register(config: pytest.Config) -> None:
    """Add what the options ask for: the claims as cases, their closing tables and their report."""
    if (count := len(request.values(config, "claim_report"))) > 1:
        raise pytest.UsageError(f"--claim-report is given {count} times; give it once")
    asks = request.asks_for_claims(config)
    selects = asks and (request.selects_all_claims(config) or request.selects_some_claims(config))
    if selects or request.values(config, "claim_report"):
        from replication.plugin import closing

        closing.register(config)
    if selects:
        from replication.plugin.collection import ClaimCollection

        config.pluginmanager.register(ClaimCollection())
    elif asks:
        config.pluginmanager.register(_NoClaimSelected())


class _NoClaimSelected:
    """Keeps a green run of other tests from being taken for a verdict."""

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.write_line("No claim was tested: the paths given hold no claim file.")
