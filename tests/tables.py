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
