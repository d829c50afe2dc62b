import pytest

from benchmarks import grid
from replication.documents import read_yaml


@pytest.mark.slow
def test_the_findings_show_every_pair_of_the_grid_as_its_kept_table_gives_it():
    for table in grid.tables().values():
        assert table in grid.FINDINGS.read_text(encoding="utf-8")
        assert all(f"`{name}`" in table for name in read_yaml(grid.GRID / "grid.yaml"))
