import os
import subprocess
import sys

import pytest

from tests.tables import write_table

SCRIPT = """
import os, replication
replication.save_reports([replication.check("table.csv")], "out")
import matplotlib
print(os.environ["MPLBACKEND"], matplotlib.get_backend(auto_select=False))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "chosen"), [("not_installed", "None"), ("pdf", "pdf")])
def test_reports_are_saved_under_any_backend_and_the_callers_is_kept(backend, chosen, tmp_path):
    write_table(tmp_path)
    environment = os.environ | {"MPLBACKEND": backend}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)
    assert printed.decode().split() == [backend, chosen]
    assert "image/svg+xml" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
