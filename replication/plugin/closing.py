"""The closing tables and the report of a pytest session, with or without xdist."""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from replication import api
from replication.errors import ReplicationError
from replication.plugin import request
from replication.plugin.cases import JUDGED, Judged
from replication.report import terminal, wording

NAME = "replication-closing"


def register(config: pytest.Config) -> None:
    """Show and save what `cases.record` is given in this session."""
    if not config.pluginmanager.has_plugin(NAME):
        config.pluginmanager.register(Closing(config), NAME)


class Closing:
    """The hooks that end a session. xdist's workers hand what they judged to its controller."""

    def __init__(self, config: pytest.Config) -> None:
        self._judged = config.stash.setdefault(JUDGED, {})
        self._lost_a_worker = False
        self._saved: Path | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        handed = getattr(node, "workeroutput", {}).get(NAME)
        if handed is None:
            self._lost_a_worker = True
            return
        for key, theirs in pickle.loads(handed).items():
            ours = self._judged.setdefault(key, theirs)
            ours.place = min(ours.place, theirs.place)
            ours.tested |= theirs.tested

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[NAME] = pickle.dumps(self._judged)
            return
        for folder in request.paths(session.config, "claim_report"):
            try:
                self._save(folder)
            except (ReplicationError, OSError) as error:
                print(f"\nerror: --claim-report: {wording.printable(error)}", file=sys.stderr)
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._judged:
            terminalreporter.section("claims")
        for judged in self._in_order():
            for line in _summary(judged):
                terminalreporter.write_line(line)
        if self._saved:
            terminalreporter.write_line(wording.printable(f"Report: {self._saved / 'report.html'}"))

    def _in_order(self) -> list[Judged]:
        return sorted(self._judged.values(), key=lambda judged: judged.place)

    def _save(self, folder: Path) -> None:
        if self._lost_a_worker:
            print(f"\nA worker crashed, so no report was saved in {folder}.", file=sys.stderr)
        elif not self._judged:
            print(f"\nNo claim was judged, so no report was saved in {folder}.", file=sys.stderr)
        else:
            api.save_reports([judged.assessment for judged in self._in_order()], folder)
            self._saved = folder


def _summary(judged: Judged) -> Iterator[str]:
    """The report, and the failed claims that no case tested."""
    assessment = judged.assessment
    yield from terminal.brief(assessment)
    failed = [one for one in assessment.results if one.counts and one.verdict == "fail"]
    untested = [one.id for one in failed if one.id not in judged.tested]
    if untested:
        yield from terminal.wrapped(f"Not supported, but not tested: {', '.join(untested)}.")
    yield ""
