"""The table that measured columns make."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import NDArray

LEADING_COLUMNS = [
    "feature",
    "crowding",
    "frequency",
    "act_mag",
    "collateral",
    "collateral_visible",
    "null_share",
]


def table_of(columns: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
    """The columns of one dimension, with the headline ones first."""
    table = pd.DataFrame({name: values for name, values in columns.items() if values.ndim == 1})
    return table.filter(list(dict.fromkeys([*LEADING_COLUMNS, *table])))
