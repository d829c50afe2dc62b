import re

import pytest

import replication
from replication.train.worlds import build_worlds
from tests import worlds
from tests.tables import CONTROL, HEADLINE, estimates, outcomes
from tests.worlds import BEATS, WORLDS, pin

# The initials of the five headline outcomes and the control's, written apart from planted.yaml.
PLANTED = {
    "synthetic-causal": "ssssss",
    "synthetic-disguise": "srrsss",
    "synthetic-null": "rsrrrr",
    "synthetic-invisible": "sssssr",
}
# A half keeps only part of frequency's range, and so of the disguise: it need not be decided.
ON_ANY_SEED = PLANTED | {"synthetic-disguise": "srr[si][si]s"}
BEATS_FREQUENCY = ("synthetic-causal", "synthetic-invisible")


def assert_is_as_planted(study, assessment):
    found = outcomes(assessment)
    assert {claim for claim in found if found[claim]} == set(worlds.PLANTED[study])
    assert "".join(found[claim][0] for claim in [*HEADLINE, CONTROL]) == PLANTED[study]
    assert (found[BEATS] == "supported") == (study in BEATS_FREQUENCY)


@pytest.mark.parametrize("study", WORLDS)
def test_a_world_gives_its_planted_verdicts_and_its_pinned_table(study, run_of, num_regression):
    assert_is_as_planted(study, run_of(study))
    pin(num_regression, run_of(study))


@pytest.mark.parametrize(
    ("study", "features"), list(zip(WORLDS, [480, 1200, 4800, 2400], strict=True))
)
def test_a_world_is_large_and_varied_enough_to_hold_its_truth(study, features, run_of):
    table = run_of(study).evidence.table
    firings = 1024 * table.numbers("frequency")
    assert len(table) == features
    assert 24 <= firings.min() < firings.max() <= 300
    assert table.numbers("collateral").std() > 1


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(1, 6))
def test_the_planted_truth_holds_in_worlds_built_from_other_seeds(seed, tmp_path):
    build_worlds(tmp_path, seed)
    for study in WORLDS:
        world = tmp_path / study.removeprefix("synthetic-")
        assessment = replication.run(
            study,
            out=world / "run",
            seed=seed,
            model=tmp_path / "model",
            steered=world / "steered",
            downstream=world / "downstream",
            corpus={"file": str(tmp_path / "corpus.txt"), "longer_than": 0},
        )
        found = "".join(outcomes(assessment)[claim][0] for claim in [*HEADLINE, CONTROL])
        assert re.fullmatch(ON_ANY_SEED[study], found)
        # Where the true margin is 0, one world in forty has an interval above it.
        margin = estimates(assessment)[BEATS].value
        assert (margin > 0.1) == (study in BEATS_FREQUENCY)
