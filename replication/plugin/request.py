"""What pytest was asked for, on the command line or in the configuration file."""

import os
from pathlib import Path

import pytest

from replication import bundled
from replication.files import expand_home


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
    names = ("claim_evidence", "claim_study", "claim_column", "claim_folder")
    return pools(config) or any(values(config, name) for name in names)


def selects_all_claims(config: pytest.Config) -> bool:
    """Whether the claims are tested wherever they lie, and not only under the paths given."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        return True
    if any(config.rootpath.is_relative_to(path) for path in _selected_paths(config)):
        return True
    # `pytest tests/ --claim-evidence table.csv` asks for both.
    is_typed = any(str(word).startswith("--claim-") for word in config.invocation_params.args)
    only_folders = all(path.is_dir() for path in _selected_paths(config))
    return is_typed and only_folders and not selects_some_claims(config)


def selects_some_claims(config: pytest.Config) -> bool:
    """Whether a path that pytest was given holds a folder of claims, or lies in one."""
    folders = paths(config, "claim_folder") or [bundled.CLAIMS]
    return any(
        path.is_relative_to(folder) or folder.is_relative_to(path)
        for path in _selected_paths(config)
        for folder in [*map(normalised, folders), *map(Path.resolve, folders)]
    )


def normalised(path: Path) -> Path:
    """Without `..`, and with its links left alone, as pytest holds a path."""
    return Path(os.path.normpath(path))


def _selected_paths(config: pytest.Config) -> list[Path]:
    start = config.invocation_params.dir
    return [normalised(start / word.partition("::")[0]) for word in config.args]
