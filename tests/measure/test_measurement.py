"""A release that measures differently must say so, or it would reuse its predecessor's tables."""

import json
from pathlib import Path

import pandas as pd
import pytest

from replication.run_folder import identity
from replication.run_folder.manifest import MEASUREMENT
from replication.study.resolve import resolve_study
from replication.study.schema import Study
from tests.tables import assert_same_table

PINNED = Path(__file__).parent / "measurements" / f"{MEASUREMENT}.json"
ADVICE = "Never edit a pinned file. Raise MEASUREMENT, and this test writes the next one."


def test_the_measurement_is_the_one_that_its_number_stands_for(measure):
    table = measure("synthetic-null", measure="all", features=20, contexts=256, fresh_contexts=48)
    defaults = Study.model_construct().model_dump(mode="json", exclude=identity.NOT_BY_VALUE)
    if not PINNED.exists():
        columns = table.to_dict("list")
        PINNED.write_text(json.dumps({"defaults": defaults, "columns": columns}) + "\n")
        pytest.fail(f"Wrote {PINNED}: commit it.")
    pinned = json.loads(PINNED.read_text())
    # A new key or column needs no new number, since it changes nothing that was measured before.
    assert defaults.items() >= pinned["defaults"].items(), ADVICE
    try:
        assert_same_table(table[list(pinned["columns"])], pd.DataFrame(pinned["columns"]))
    except AssertionError as error:
        pytest.fail(f"{error}\n{ADVICE}")


def test_a_new_key_changes_an_identity_only_when_it_is_set(monkeypatch):
    class Later(Study):
        new_key: int = 7

    def identity_of(**options):
        return identity.of(resolve_study("synthetic-null", **options), {"model": "hash"})

    today = identity_of()
    assert identity_of(seed=0, alpha=1) == today != identity_of(seed=1)
    monkeypatch.setattr("replication.study.resolve.Study", Later)
    assert identity_of() == identity_of(new_key=7) == today != identity_of(new_key=8)


def test_a_new_measurement_changes_every_identity_and_cache_entry(
    tiny_study, measure, monkeypatch, empty_cache
):
    before = measure(tiny_study).attrs["manifest"].identity
    for module in ("run_folder.identity", "steer.records"):
        monkeypatch.setattr(f"replication.{module}.MEASUREMENT", MEASUREMENT + 1)
    assert measure(tiny_study).attrs["manifest"].identity != before
    assert len(list(empty_cache.iterdir())) == 2
