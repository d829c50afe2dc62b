"""The synthetic worlds, and pinned claim tables."""

from replication import bundled
from replication.documents import read_yaml

WORLDS = ["synthetic-causal", "synthetic-disguise", "synthetic-null", "synthetic-invisible"]
BEATS = "crowding-beats-frequency"


def pin(num_regression, assessment):
    """Hold a claim table to its file, with room for counts that rounding moves."""
    judged = [result for result in assessment.results if result.estimate]
    statistics = {
        result.id: [
            result.estimate.value,
            result.estimate.low,
            result.estimate.high,
            result.estimate.n,
        ]
        for result in judged
    }
    # One moved count reshuffles a bootstrap, whose limits then move by its sampling error.
    num_regression.check(
        statistics,
        tolerances={BEATS: {"atol": 0.025, "rtol": 0}},
        default_tolerance={"atol": 0.005, "rtol": 0},
    )


PLANTED = read_yaml(bundled.FIXTURES / "synthetic" / "planted.yaml")
"""By world and then by claim: supported, refuted, or not supported."""
