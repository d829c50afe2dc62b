"""Tables and claim files for tests that need no model."""

import json

import numpy as np
import pandas as pd

from replication.report.reasons import explain

HEADLINE = [
    "crowding-predicts-collateral",
    "frequency-does-not-predict",
    "crowding-survives-controls",
    "crowding-holds-low-firing",
    "crowding-holds-high-firing",
]
CONTROL = "crowding-survives-null-direction"


def feature_table(n=300, effect=1.0, seed=0, **overrides):
    """Collateral follows crowding by `effect`, and nothing else."""
    crowding, frequency, magnitude, noise = np.random.default_rng(seed).normal(size=(4, n))
    columns = {
        "feature": np.arange(n),
        "crowding": 0.4 + crowding / 20,
        "frequency": np.exp(frequency - 5),
        "act_mag": np.exp(frequency + magnitude),
        "collateral": 20 + 3 * (effect * crowding + noise),
    }
    return pd.DataFrame(columns | overrides)


def write_table(folder, name="table.csv", **arguments):
    feature_table(**arguments).to_csv(folder / name, index=False)
    return folder / name


def write_claim(folder, name="mine", **overrides):
    claim = {
        "statement": "Crowding predicts collateral.",
        "statistic": {"x": "crowding", "y": "collateral"},
        "holds": {"above": 0.1},
    }
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.yaml").write_text(json.dumps(claim | overrides))
    return folder


def verdicts(assessment):
    return {result.id: result.verdict for result in assessment.results}


def outcomes(assessment):
    return {result.id: result.outcome for result in assessment.results}


def reason(assessment, claim_id):
    (result,) = (result for result in assessment.results if result.id == claim_id)
    return explain(result, assessment.evidence)


def estimates(assessment):
    return {result.id: result.estimate for result in assessment.results}


def assert_same_table(found, expected):
    """Up to rounding, which can move one count in one context of a few features."""
    assert list(found) == list(expected)
    counts = expected.filter(regex=r"^(collateral(?!.*(_se|_per_effect)$).*|direct_path)$").columns
    gaps = (found[counts] - expected[counts]).abs()
    moved = (gaps > 1e-6).any(axis="columns")
    assert moved.sum() <= max(1, len(expected) // 10)
    assert (gaps <= 1.01 / 16).all(axis=None)  # A group has 16 contexts.
    follow = expected.filter(regex=r"^collateral.*(_se|_per_effect)$").columns
    rest = expected.columns.difference(counts)
    for rows, columns in ((~moved, follow), (slice(None), rest.difference(follow))):
        tables = (table.loc[rows, columns] for table in (found, expected))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-5)
