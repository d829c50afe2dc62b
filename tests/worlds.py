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


def statistics(assessment):
    """A claim table in the shape that pytest-regressions pins."""
    judged = [result for result in assessment.results if result.estimate]
    return {
        result.id: [
            result.estimate.value,
            result.estimate.low,
            result.estimate.high,
            result.estimate.n,
        ]
        for result in judged
    }
