"""The follow-up's tables of the published SAEs give the figures that it published."""

import pytest

import replication
from tests.tables import HEADLINE, estimates, verdicts, write_claim

PUBLISHED = {
    "gpt2-padded.csv": (
        "gpt2-small-notebook",
        [0.5545, 0.2287, 0.5717, 0.6579, 0.4499],
        0.2206,
        158,
        "pfppp",
    ),
    "gpt2-unpadded.csv": (
        "gpt2-small-unpadded",
        [0.4819, 0.1100, 0.5175, 0.6043, 0.3499],
        0.0777,
        158,
        "ppppp",
    ),
    "pythia.csv": (None, [-0.0225, 0.1749, -0.0257, 0.1068, -0.1567], 0.1145, 156, "fffff"),
}
COLUMNS = {"collateral": "collateral_raw"}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_table_gives_its_figures_and_verdicts(name, outside_data, tmp_path):
    study, figures, magnitude, low_half, expected = PUBLISHED[name]
    assessment = replication.check(outside_data / name, study=study, columns=COLUMNS)
    found = [estimates(assessment)[claim] for claim in HEADLINE]
    assert [estimate.value for estimate in found] == pytest.approx(figures, abs=5e-5)
    assert [estimate.n for estimate in found] == [300, 300, 300, low_half, 300 - low_half]
    assert "".join(verdicts(assessment)[claim][0] for claim in HEADLINE) == expected
    assert assessment.passed == ("f" not in expected)

    claims = write_claim(tmp_path, statistic={"x": "act_mag", "y": "collateral"})
    (result,) = replication.check(outside_data / name, columns=COLUMNS, claims=claims).results
    assert result.estimate.value == pytest.approx(magnitude, abs=5e-5)
