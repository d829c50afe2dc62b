"""The rules, on estimates that are set by hand."""

import math

import pytest

from replication.judge.claims import Holds, Reported
from replication.judge.criteria import Criterion, combined, direction_criteria, size_criterion
from replication.statistics.estimate import Estimate

S, R, U = "supported", "refuted", "inconclusive"


def outcome(holds, low, value, high, p=0.5, raw=None):
    return combined(direction_criteria(Holds(**holds), Estimate(value, low, high, 300, p), raw))


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.11, 0.5, S), (0.1, 0.5, U), (-0.5, 0.11, U), (-0.5, 0.1, R), (-0.5, 0, R)],
)
def test_a_limit_is_about_the_whole_interval(low, high, expected):
    middle = (low + high) / 2
    assert outcome({"above": 0.1}, low, middle, high) == expected
    assert outcome({"below": -0.1}, -high, -middle, -low) == expected


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-0.1, 0.19, S), (0.03, 0.26, U), (-0.3, 0.3, U), (0.21, 0.4, R), (-0.4, -0.21, R)],
)
def test_a_margin_on_both_sides(low, high, expected):
    assert outcome({"above": -0.2, "below": 0.2}, low, (low + high) / 2, high) == expected


@pytest.mark.parametrize(
    ("value", "high", "expected"), [(0.3, 0.4, S), (0.29, 0.4, U), (0.2, 0.3, U), (0.2, 0.29, R)]
)
@pytest.mark.parametrize("limits", [{}, {"above": -1.5, "below": 1.5}])
def test_the_retained_share_follows_the_sign_of_the_raw_correlation(value, high, expected, limits):
    holds = {"retains": 0.5} | limits
    assert outcome(holds, 0, value, high, raw=0.6) == expected
    assert outcome(holds, -high, -value, 0, raw=-0.6) == expected


def test_a_one_sided_claim_gives_its_own_sign_to_the_retained_share():
    assert outcome({"retains": 0.5, "above": 0.1}, 0.2, 0.3, 0.4, raw=-0.1) == S
    assert outcome({"retains": 0.5, "below": -0.1}, -0.4, -0.3, -0.2, raw=0.1) == S


@pytest.mark.parametrize(
    ("value", "high", "p", "expected"),
    [
        (0.3, 0.5, 0.049, S),
        (0.3, 0.5, 0.05, U),
        (0, 0.5, 0.01, U),
        (-0.3, 0.01, 0.01, U),
        (-0.3, 0, 0.01, R),
    ],
)
def test_significance_must_be_on_the_positive_side(value, high, p, expected):
    assert outcome({"p_below": 0.05}, -0.5, value, high, p) == expected


def test_each_test_gives_the_range_that_it_accepts():
    found = Estimate(0.3, 0.2, 0.4, 300, 0.01)
    holds = Holds(above=0.1, below=0.9, retains=0.5, p_below=0.05)
    assert direction_criteria(holds, found, 0.5) == [
        Criterion("above", S, 0.1, math.inf),
        Criterion("below", S, -math.inf, 0.9),
        Criterion("retains", S, 0.25, math.inf),
        Criterion("p_below", S, 0, math.inf),
    ]
    assert direction_criteria(Holds(retains=0.5), found, -0.5) == [
        Criterion("retains", R, -math.inf, -0.25)
    ]


@pytest.mark.parametrize(("value", "expected"), [(0.32, R), (0.33, S), (0.58, S), (0.59, R)])
def test_a_size_that_does_not_match_is_refuted_however_wide_its_interval(value, expected):
    reported = Reported(value=0.466, n=300, studies="all")
    assert size_criterion(reported, Estimate(value, -1, 1, 300, 0.5)).outcome == expected


@pytest.mark.parametrize(
    ("parts", "expected"), [([S, S], S), ([S, U], U), ([U, R, S], R), ([], None)]
)
def test_one_refutation_decides_and_support_takes_every_test(parts, expected):
    assert combined(Criterion("above", part) for part in parts) == expected
