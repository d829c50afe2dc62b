"""The follow-up's tables of the published SAEs: fetched, cached and held to known figures."""

from dataclasses import replace
from pathlib import Path

from replication import bundled
from replication.cache import Cache
from replication.documents import Count, Document, Number, Text, read_yaml, validate
from replication.errors import ReplicationError, cause
from replication.files import replacing
from replication.folder.store import sha256
from replication.judge import estimates
from replication.judge.claims import Statistic, load_claims
from replication.judge.evidence import Evidence, Publication
from replication.judge.pooling import pool
from replication.judge.tables import Table, read_table
from replication.progress import say
from replication.statistics.estimate import UndefinedError

LIST_FILE = bundled.FIXTURES / "published.yaml"
CACHE_FOLDER = "published-tables"
# The known figures have four decimals, and rounding a table's cells can move their last one.
TOLERANCE = 5e-4
TIMEOUT_SECONDS = 30


class PublishedTable(Document):
    """One per-feature table, at a pinned commit."""

    file: Text
    """Its name in a folder of tables."""
    name: Text | None = None
    """Its name in reports, if it is one of several in its setting."""
    folder: Text
    commit: Text
    known: dict[Text, Number]


class PublishedSetting(Document):
    """The tables of one dictionary under one protocol."""

    name: Text
    study: Text
    follows_study: bool
    tables: list[PublishedTable]


class PublishedList(Document):
    """`fixtures/published.yaml`."""

    repository: Text
    address: Text
    features: Count
    columns: dict[Text, Text]
    settings: list[PublishedSetting]


def load_published(folder: Path | None = None) -> list[Evidence]:
    """The evidence of each setting, from a folder of the tables or else from their repository."""
    if folder and not folder.is_dir():
        raise ReplicationError(f"--tables: {folder}: no such folder")
    listed = validate(PublishedList, read_yaml(LIST_FILE), LIST_FILE)
    statistics = {file.id: file.claim.statistic for file in load_claims()}
    evidences = []
    for setting in listed.settings:
        samples = []
        for entry in setting.tables:
            address = listed.address.format(repository=listed.repository, **entry.model_dump())
            if folder:
                table = _verified(folder / entry.file, entry, listed, statistics)
            else:
                table = _fetched(address, entry, listed, statistics)
            samples.append(
                Evidence(
                    entry.name or setting.name,
                    table.path,
                    table,
                    setting.study,
                    sha256=sha256(table.path),
                    publication=Publication(listed.repository, address, setting.follows_study),
                )
            )
        if len(samples) == 1:
            evidences += samples
        else:
            evidences.append(
                replace(pool(samples, setting.name), publication=samples[0].publication)
            )
    return evidences


def _verified(
    path: Path, entry: PublishedTable, listed: PublishedList, statistics: dict[str, Statistic]
) -> Table:
    """The table, with only the columns that its known figures vouch for.

    Some of its other columns have one of our names and another definition.
    """
    names = {name for id_ in entry.known for name in statistics[id_].columns}
    renames = {ours: theirs for ours, theirs in listed.columns.items() if ours in names}
    table = read_table(path, renames)
    if len(table) != listed.features:
        raise ReplicationError(f"{path}: {len(table)} features, not the known {listed.features}")
    for id_, known in entry.known.items():
        try:
            value = estimates.estimate(statistics[id_], table).value
        except UndefinedError as error:
            raise ReplicationError(f"{path}: {id_} is undefined: {error}") from error
        if abs(value - known) > TOLERANCE:
            raise ReplicationError(f"{path}: {id_} is {value:.4f}, not the known {known:.4f}")
    return Table(path, table.cells.filter(["feature", *sorted(names)]), table.unit)


def _fetched(
    address: str, entry: PublishedTable, listed: PublishedList, statistics: dict[str, Statistic]
) -> Table:
    """The cached copy if it is sound, and otherwise a new download. A bad one is not kept."""
    path = Cache.of_user().folder.parent / CACHE_FOLDER / f"{entry.commit[:12]}-{entry.file}"
    if path.exists():
        try:
            return _verified(path, entry, listed, statistics)
        except ReplicationError:
            path.unlink(missing_ok=True)
    _download(address, path)
    try:
        return _verified(path, entry, listed, statistics)
    except ReplicationError as error:
        path.unlink(missing_ok=True)
        problem = str(error).removeprefix(f"{path}: ")
        raise ReplicationError(
            f"{address} is not the table that was expected: {problem}"
        ) from error


def _download(address: str, path: Path) -> None:
    import requests

    say(f"Fetching {address}")
    try:
        response = requests.get(address, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
    except requests.RequestException as error:
        problem = "no connection" if isinstance(error, requests.ConnectionError) else cause(error)
        raise ReplicationError(
            f"cannot download {address}: {problem}; try again, or give --tables a folder of the "
            f"files that {LIST_FILE} lists"
        ) from error
    with replacing(path) as file:
        file.write(response.content)
