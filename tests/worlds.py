"""The verdicts that each synthetic world is built to give."""

from tests.tables import HEADLINE

RAW, FREQUENCY, SURVIVES, LOW, HIGH = HEADLINE
BEATS = "crowding-beats-frequency"

PLANTED = {
    "synthetic-causal": dict.fromkeys([*HEADLINE, BEATS], "pass"),
    # Within a half some of frequency's range is left, so the halves have no planted verdict.
    "synthetic-disguise": {RAW: "pass", FREQUENCY: "fail", SURVIVES: "fail", BEATS: "fail"},
    "synthetic-null": dict.fromkeys([RAW, SURVIVES, LOW, HIGH], "fail") | {FREQUENCY: "pass"},
}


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
