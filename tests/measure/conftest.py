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
    """Up to rounding, which can move a count in one or two of a feature's contexts."""
    counts = [name for name in expected if name.startswith(("collateral", "direct_path"))]
    pd.testing.assert_frame_equal(found[counts], expected[counts], atol=0.07)
    rest = (table.drop(columns=counts) for table in (found, expected))
    pd.testing.assert_frame_equal(*rest, rtol=1e-3, atol=1e-5)
