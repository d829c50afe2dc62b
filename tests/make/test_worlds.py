import pytest

import replication
from replication.make.worlds import build_worlds
from tests.tables import verdicts
from tests.worlds import PLANTED, pin


@pytest.mark.parametrize("study", PLANTED)
def test_a_world_gives_its_planted_verdicts_and_its_pinned_table(study, run_of, num_regression):
    assessment = run_of(study)
    assert verdicts(assessment).items() >= PLANTED[study].items()
    pin(num_regression, assessment)


@pytest.mark.parametrize("study", PLANTED)
def test_a_world_is_large_and_varied_enough_to_hold_its_truth(study, run_of):
    table = run_of(study).evidence.table
    firings = 1024 * table.numbers("frequency")
    assert len(table) == 300
    assert 24 <= firings.min() < firings.max() <= 300
    assert table.numbers("collateral").std() > 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 6))
def test_the_planted_truth_holds_in_worlds_built_from_other_seeds(seed, tmp_path):
    build_worlds(tmp_path, seed)
    for study, planted in PLANTED.items():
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
        assert verdicts(assessment).items() >= planted.items()
