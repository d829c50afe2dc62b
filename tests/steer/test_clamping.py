"""The paper's two clamping modes, against plain hooks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import replication
from replication.load.sae import load_dictionary
from replication.report.robustness_view import label
from replication.study.schema import ROLES
from tests.builders import save_study
from tests.oracle import PlainOracle, assert_fresh_rows_match, assert_rows_match

HOOKS = ["blocks.1.hook_resid_pre", "blocks.3.hook_resid_pre"]


def load(folder, role):
    return load_dictionary(str(folder / role), role, torch.device("cpu")).sae


def clamping_hooks(folder):
    """The oracle, and the same SAEs as a run's options: loud enough for levels above 1."""
    oracle = PlainOracle(PlainOracle.load(folder / "model"), HOOKS)
    oracle.clamps, oracle.steered, oracle.downstream = True, *(load(folder, role) for role in ROLES)
    gains = torch.linspace(0.5, 4, 96)
    oracle.steered.W_enc *= gains
    oracle.steered.b_enc *= gains
    oracle.steered.W_dec /= gains[:, None]
    for sae in (oracle.steered, oracle.downstream):
        sae.cfg.metadata.model_from_pretrained_kwargs = {"center_writing_weights": False}
    return oracle, {role: getattr(oracle, role) for role in ROLES}


@pytest.mark.parametrize(
    ("model", "mode", "alpha", "backend"),
    [
        ("gpt2", "feature_q95", 1, "replay"),
        ("gpt2", "fixed_global", 2, "replay"),
        pytest.param("bloom", "feature_q95", 1, "plain", marks=pytest.mark.slow),
    ],
)
def test_levels_counts_and_labels_are_those_of_plain_hooks(
    model, mode, alpha, backend, measure, tmp_path
):
    study = save_study(tmp_path, model, features=[0, 30, 60, 95], measure=["downstream"])
    oracle, saes = clamping_hooks(tmp_path)
    table = measure(study, clamp=mode, alpha=alpha, **saes)
    folder = table.attrs["folder"]
    assert table.attrs["manifest"].findings.backend.name == backend

    tokens = np.load(folder / "selection.npz")["tokens"]
    levels = (
        oracle.forward(tokens)[0][:, table["feature"].tolist()].quantile(0.95, dim=0).clamp(min=1)
    )
    assert levels.min() == 1 < 2 < levels.max()
    expected = levels if mode == "feature_q95" else levels.quantile(0.5).expand(4)
    assert table["alpha"].tolist() == pytest.approx((alpha * expected).tolist(), rel=1e-4)
    for number, level in enumerate(table["alpha"]):
        assert_rows_match(oracle, table.iloc[[number]], folder, level)
    # Where a feature fires above its level, clamping pushes it down.
    assert table["stability"].min() < table["stability_abs"].min() - 0.05


def test_screening_clamps_to_the_same_levels_on_fresh_text(tiny_study, measure):
    oracle, saes = clamping_hooks(tiny_study.parent)
    sizes = {"features": 20, "contexts": 140, "fresh_contexts": 48}
    table = measure(tiny_study, clamp="feature_q95", measure="screening", **sizes, **saes)
    assert_fresh_rows_match(oracle, table.dropna(), table.attrs["folder"])


def test_a_clamped_run_is_reported_verified_and_pooled_as_one(tiny_study, cli):
    printed = cli("run", tiny_study, "--clamp", "feature_q95", "--out", "clamped").out
    assert "measured by clamping (feature_q95)" in " ".join(printed.split())
    assert cli("verify", "clamped", "--rows", 2).status == 0
    assert "'feature_q95' or 'fixed_global'" in cli("run", tiny_study, "--clamp", "on").refusal()

    cli("run", tiny_study, "--out", "added")
    manifest = json.loads(Path("added/manifest.json").read_text())
    del manifest["study"]["clamp"]  # As a release without the key wrote it.
    Path("added/manifest.json").write_text(json.dumps(manifest))
    assert "differ in clamp: none and" in cli("check", "added", "clamped", "--pool").refusal()


@pytest.mark.slow
@pytest.mark.parametrize("own", ["none", "fixed_global"])
def test_each_other_mode_is_a_variant_with_the_table_of_its_own_run(
    own, tiny_study, measure, tmp_path
):
    probed = replication.run(tiny_study, clamp=own, probe=True, out=tmp_path / "probed")
    names = {"none": "unclamped", "feature_q95": "clamp_own", "fixed_global": "clamp_global"}
    labels = {label(one) for one in probed.probes.specifications if one.changed == "clamp"}
    assert labels == {f"clamp {mode}" for mode in names if mode != own}
    variants = pd.read_csv(tmp_path / "probed" / "probes.csv")
    for mode, name in names.items():
        expected = measure(tiny_study, clamp=mode)["collateral"]
        assert variants[f"collateral_{name}"].tolist() == expected.tolist()
