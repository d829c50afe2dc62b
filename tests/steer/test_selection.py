import numpy as np
import pytest
import torch
from scipy import sparse

from replication.steer import selection
from replication.steer.activations import FeatureActivations
from replication.study.resolve import resolve_study

FREQUENCY = np.array([0.001, 0.002, 0.5, 0.6, 0.1, 0.1, 0.3])


def study(**options):
    return resolve_study("synthetic-null", **options).study


def test_both_ends_of_the_eligible_range_are_in():
    assert selection.choose_features(FREQUENCY, study(features="all")).tolist() == [1, 2, 4, 5, 6]


def test_a_random_sample_is_numpys_sorted():
    expected = sorted(np.random.default_rng(7).choice([1, 2, 4, 5, 6], 3, replace=False))
    assert selection.choose_features(FREQUENCY, study(features=3, seed=7)).tolist() == expected


def test_an_even_sample_steps_down_the_frequencies_with_ties_by_id():
    chosen = selection.choose_features(FREQUENCY, study(features=3, sampling="even"))
    assert chosen.tolist() == [1, 2, 4]


def test_a_binned_sample_draws_one_feature_from_each_bin_of_frequency():
    samples = {
        tuple(selection.choose_features(FREQUENCY, study(features=3, sampling="binned", seed=seed)))
        for seed in range(12)
    }
    assert samples == {tuple(sorted([rare, middle, 2])) for rare in (1, 4) for middle in (5, 6)}


def test_contexts_are_the_most_active_the_least_active_and_distinct_others():
    chosen = selection.choose_contexts(np.arange(100.0)[None], np.array([3]), study())[0]
    assert chosen[:16].tolist() == list(range(99, 83, -1))
    assert set(chosen[16:32]) == set(range(16))
    assert len(set(chosen)) == 48


def test_ties_are_broken_at_random_by_seed_and_feature():
    activations = np.zeros(2048, np.float32)
    activations[[5, 900]] = 1, 2

    def chosen(feature, seed):
        return selection.choose_contexts(activations[None], np.array([feature]), study(seed=seed))[
            0
        ].tolist()

    assert chosen(1, 0)[:2] == [900, 5]
    assert chosen(1, 0) == chosen(1, 0)
    assert len(set(chosen(1, 0)) & set(chosen(2, 0))) < 10
    assert len(set(chosen(1, 0)) & set(chosen(1, 1))) < 10


@pytest.mark.parametrize(
    ("rule", "features", "expected"),
    [
        ("global-p95", [0, 1, 2], 1),
        ("global-p95", [2, 3, 4], 9),
        ("global-p95", [0, 3], (1 + 94.05) / 2),
        ("feature-p95", [0, 1, 2], [7.8, 3, 9]),
    ],
)
def test_the_papers_rule_counts_zeros_and_a_features_own_does_not(rule, features, expected):
    values = np.zeros((100, 5), np.float32)
    values[:2, 0], values[0, 1], values[:50, 2], values[:, 3] = (4, 8), 3, 9, range(100)
    activations = FeatureActivations(sparse.csc_array(values))
    alphas = selection.choose_alphas(activations, np.array(features), study(alpha=rule))
    assert alphas == pytest.approx(np.broadcast_to(expected, len(features)))


def test_a_placebo_has_its_features_norm_and_not_its_direction():
    decoder = (
        torch.randn(4, 400, generator=torch.Generator().manual_seed(0))
        * torch.arange(1, 5)[:, None]
    )
    drawn = selection.choose_directions(decoder, np.arange(4), study(directions="random"))
    assert drawn.norm(dim=1).tolist() == pytest.approx(decoder.norm(dim=1).tolist(), rel=1e-5)
    assert torch.cosine_similarity(drawn, decoder).abs().max() < 0.2


def test_a_matched_placebo_has_its_features_norm_and_cosines_with_their_neighbours():
    generator = torch.Generator().manual_seed(0)
    clusters = (
        torch.randn(6, 1, 400, generator=generator) * torch.linspace(0.3, 1, 6)[:, None, None]
    )
    decoder = (clusters + torch.randn(6, 30, 400, generator=generator)).flatten(0, 1)
    decoder[::2] *= -2
    drawn = selection.choose_directions(decoder, np.arange(180), study(directions="matched"))
    assert drawn.norm(dim=1).tolist() == pytest.approx(decoder.norm(dim=1).tolist(), rel=1e-5)

    def crowding(rows):
        cosines = torch.cosine_similarity(rows[:, None], decoder, dim=2).abs().fill_diagonal_(0)
        return cosines.topk(20).values.mean(1)

    assert crowding(decoder).std() > 0.1
    assert (crowding(drawn) - crowding(decoder)).abs().quantile(0.9) < 0.01
    assert torch.cosine_similarity(drawn, decoder).max() < 0.6
