"""Claim files as pytest's files, with a case for each piece of evidence."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from replication import api
from replication.errors import ReplicationError
from replication.judge.assessment import Assessment
from replication.judge.claims import load_claims
from replication.judge.sources import parse_renames
from replication.plugin import cases, request
from replication.report.wording import printable

Labelled = list[tuple[str, Assessment]]


class ClaimItem(pytest.Item):
    """One claim on one piece of evidence."""

    fixturenames = ()  # Many a conftest.py reads this of every item.
    assessment: Assessment
    all_assessments: list[Assessment]

    def runtest(self) -> None:
        # However few cases are selected, a report that leaves evidence out could read as passed.
        for assessment in self.all_assessments:
            cases.include(self, assessment)
        cases.verify(self, self.assessment, self.path.stem)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class ClaimCases(pytest.File):
    """A claim file, which has a case for each piece of evidence that it was judged on."""

    labelled: Labelled

    def collect(self) -> Iterator[ClaimItem]:
        for label, assessment in self.labelled:
            if any(result.id == self.path.stem for result in assessment.results):
                name = printable(f"{self.path.stem}[{label}]")
                # pytest 9.2's own id for a name with brackets is not found again by --last-failed.
                item = ClaimItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}")
                item.assessment = assessment
                item.all_assessments = [one for _, one in self.labelled]
                yield item


class ClaimCollection:
    """The hooks that collect claim files."""

    # Last, since a conftest.py may write the evidence as the session starts.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Judge now, so that bad input is one usage error, also before xdist starts workers."""
        folders = request.paths(session.config, "claim_folder")
        try:
            self._labelled = _judge(session.config, folders)
            files = load_claims(*folders)
        except (ReplicationError, OSError) as error:
            raise pytest.UsageError(printable(error)) from error
        self._paths = {file.id: file.path for file in files if file.claim.group != "probes"}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> ClaimCases | None:
        known = self._paths.get(file_path.stem)
        return self._cases(file_path, parent) if known and known.samefile(file_path) else None

    # First, so that -k and -m select among these too.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        """Add the files that pytest did not come by: the built-in ones, or any off `testpaths`."""
        config = session.config
        if not request.selects_all_claims(config):
            return
        found = {item.path.stem for item in items if isinstance(item, ClaimItem)}
        for claim_id, path in self._paths.items():
            if claim_id not in found and not _is_ignored(request.normalised(path), config):
                # By way of the root, which is how --last-failed spells the file of an id.
                spelt = config.rootpath / _from_root(path, config)
                items += session.genitems(self._cases(spelt, session))

    def _cases(self, path: Path, parent: pytest.Collector) -> ClaimCases:
        # pytest's own id for a file outside its root leaves out the file.
        file: ClaimCases = ClaimCases.from_parent(
            parent, path=path, name=path.name, nodeid=_from_root(path, parent.config)
        )
        file.labelled = self._labelled
        return file


def _judge(config: pytest.Config, folders: list[Path]) -> Labelled:
    evidence, pools = request.paths(config, "claim_evidence"), request.pools(config)
    if not evidence:
        raise ReplicationError("give --claim-evidence: the run folder or table to judge")
    studies = request.values(config, "claim_study")
    renames = parse_renames(request.values(config, "claim_column"))
    labels = ["pool"] if pools else request.values(config, "claim_evidence")
    return list(zip(labels, api.check_all(evidence, studies, renames, folders, pools), strict=True))


def _from_root(path: Path, config: pytest.Config) -> str:
    if path.drive != config.rootpath.drive:
        return path.as_posix()
    return Path(os.path.relpath(path, config.rootpath)).as_posix()


def _is_ignored(path: Path, config: pytest.Config) -> bool:
    """By the user's wish. pytest also passes over `.venv` and `build`, which may hold claims."""
    start = config.invocation_params.dir
    ignored = [request.normalised(start / one) for one in config.getoption("ignore") or []]
    return any(map(path.is_relative_to, ignored)) or bool(
        config.hook.pytest_ignore_collect(collection_path=path, config=config)
    )
