"""The follow-up's tables of the published SAEs: fetched, cached and held to known figures."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from replication import bundled
from replication.documents import Count, Document, Index, Number, Text, read_yaml, validate
from replication.errors import ReplicationError, cause
from replication.files import replacing
from replication.judge.claims import Statistic
from replication.judge.estimates import estimate
from replication.judge.table_files import read_table
from replication.judge.tables import Table
from replication.progress import say
from replication.run_folder.cache import Cache
from replication.statistics.estimate import UndefinedError

LIST_FILE = bundled.FIXTURES / "published.yaml"
CACHE_FOLDER = "published-tables"
# The known figures have four decimals, and rounding a table's cells can move their last one.
TOLERANCE = 5e-4
TIMEOUT_SECONDS, DOWNLOADS_AT_A_TIME = 30, 8


class PublishedTable(Document):
    """One per-feature table, at a pinned commit."""

    file: Text
    """Its name in a folder of tables."""
    name: Text | None = None
    """Its name in reports, unless that is its setting's."""
    folder: Text
    commit: Text
    known: dict[Text, Number]
    """The rho of each of these columns with collateral."""


class VariantTable(PublishedTable):
    """The features of the list's first table, measured with one choice changed."""

    choice: Text
    value: Text


class RandomTable(PublishedTable):
    """Random unit directions, steered in place of features."""

    seed: Index
    width: Count
    has_null_direction: bool


class PublishedSetting(Document):
    """The tables of one dictionary under one protocol."""

    name: Text
    study: Text
    follows_study: bool
    is_other_model: bool = False
    is_secondary: bool = False
    tables: list[PublishedTable]


class PublishedList(Document):
    """`fixtures/published.yaml`."""

    repository: Text
    address: Text
    features: Count
    columns: dict[Text, Text]
    settings: list[PublishedSetting]
    choices: dict[Text, Text]
    variants: list[VariantTable]
    random: list[RandomTable]

    @classmethod
    def read(cls) -> "PublishedList":
        return validate(cls, read_yaml(LIST_FILE), LIST_FILE)

    @property
    def tables(self) -> list[PublishedTable]:
        samples = [table for setting in self.settings for table in setting.tables]
        return [*samples, *self.variants, *self.random]

    def address_of(self, entry: PublishedTable) -> str:
        return self.address.format(repository=self.repository, **entry.model_dump())


def load_tables(listed: PublishedList, folder: Path | None) -> dict[str, Table]:
    """By file name: the tables that a folder holds, or else all of them from their repository."""
    if folder is None:
        with ThreadPoolExecutor(DOWNLOADS_AT_A_TIME) as threads:
            tables = threads.map(lambda entry: fetched(entry, listed), listed.tables)
            return {entry.file: table for entry, table in zip(listed.tables, tables, strict=True)}
    if not folder.is_dir():
        raise ReplicationError(f"--tables: {folder}: no such folder")
    held = [entry for entry in listed.tables if (folder / entry.file).exists()]
    if not held:
        raise ReplicationError(f"--tables: {folder} holds none of the files that {LIST_FILE} lists")
    return {entry.file: _verified(folder / entry.file, entry, listed) for entry in held}


def _verified(path: Path, entry: PublishedTable, listed: PublishedList) -> Table:
    """The table, with only the columns that its known figures vouch for.

    Some of its other columns have one of our names and another definition.
    """
    names = [*entry.known, "collateral"]
    renames = {ours: theirs for ours, theirs in listed.columns.items() if ours in names}
    table = read_table(path, renames)
    if len(table) != listed.features:
        raise ReplicationError(f"{path}: {len(table)} features, not the known {listed.features}")
    for name, known in entry.known.items():
        subject = f"{path}: the rho of {name} with collateral"
        try:
            value = estimate(Statistic(x=name, y="collateral"), table).value
        except UndefinedError as error:
            raise ReplicationError(f"{subject} is undefined: {error}") from error
        if abs(value - known) > TOLERANCE:
            raise ReplicationError(f"{subject} is {value:.4f}, not the known {known:.4f}")
    return Table(path, table.cells.filter(["feature", *names]), table.unit)


def fetched(entry: PublishedTable, listed: PublishedList) -> Table:
    """The cached copy if it is sound, and otherwise a new download. A bad one is not kept."""
    path = Cache.of_user().folder.parent / CACHE_FOLDER / f"{entry.commit[:12]}-{entry.file}"
    if path.exists():
        try:
            return _verified(path, entry, listed)
        except ReplicationError:
            path.unlink(missing_ok=True)
    address = listed.address_of(entry)
    _download(address, path)
    say(f"Fetched {entry.file}")
    try:
        return _verified(path, entry, listed)
    except ReplicationError as error:
        path.unlink(missing_ok=True)
        problem = str(error).removeprefix(f"{path}: ")
        raise ReplicationError(
            f"{address} is not the table that was expected: {problem}"
        ) from error


def _download(address: str, path: Path) -> None:
    import requests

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
