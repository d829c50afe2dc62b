import itertools

import pandas as pd
import pytest

from tests.builders import measured, save_study


@pytest.fixture(scope="session")
def tiny_study(tmp_path_factory):
    """A tiny GPT-2 study. Do not change its files."""
    return save_study(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def measure(tmp_path):
    """Measures a study into a new folder, with no reports. `attrs` holds it and its manifest."""
    numbers = itertools.count()

    def run(study=None, **options):
        out = tmp_path / f"run{next(numbers)}"
        table, manifest = measured(study, out=out, **options)
        table.attrs = {"manifest": manifest, "folder": out}
        return table

    return run


def assert_same_table(found, expected):
    """Up to rounding, which can move one count in one context of a few features."""
    assert list(found) == list(expected)
    counts = expected.filter(regex=r"^(collateral(?!.*(_se|_per_effect)$).*|direct_path)$").columns
    gaps = (found[counts] - expected[counts]).abs()
    moved = (gaps > 1e-6).any(axis="columns")
    assert moved.sum() <= max(1, len(expected) // 10)
    assert (gaps <= 1.01 / 16).all(axis=None)  # A group has 16 contexts.
    follow = expected.filter(regex=r"^collateral.*(_se|_per_effect)$").columns
    rest = expected.columns.difference(counts)
    for rows, columns in ((~moved, follow), (slice(None), rest.difference(follow))):
        tables = (table.loc[rows, columns] for table in (found, expected))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-5)
