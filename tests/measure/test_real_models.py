import json

import numpy as np
import pandas as pd
import pytest
import torch

import replication
from replication import bundled
from replication.load.contexts import cut_contexts
from replication.load.model_files import ModelSource
from replication.load.sae import load_dictionary
from replication.study.resolve import resolve_study
from tests.builders import oracle_of
from tests.oracle import assert_rows_match
from tests.tables import CONTROL, HEADLINE, estimates
from tests.worlds import pin

pytestmark = [pytest.mark.slow, pytest.mark.unabridged]

MINI = resolve_study("gpt2-mini").study
PYTHIA = "EleutherAI/pythia-70m-deduped"


def test_gpt2_mini_gives_its_pinned_statistics(run_of, num_regression):
    pin(num_regression, run_of("gpt2-mini"))


def test_gpt2_mini_says_what_it_does_and_does_not_show(run_of, cli):
    lines = cli("run", "--out", run_of("gpt2-mini").evidence.path).out.splitlines()
    text = " ".join(lines)
    assert text.startswith("FAIL: On gpt2-mini (evidence: another dictionary)")
    assert f"{CONTROL} is refuted." in " ".join(lines[:3])
    assert "neither confirms nor refutes the paper" in text
    assert lines[-1].endswith("replication run gpt2-small")


def test_the_shipped_pair_is_of_the_published_family(run_of):
    for role, health in run_of("gpt2-mini").evidence.manifest.findings.saes.items():
        dictionary = load_dictionary(getattr(MINI, role), role, torch.device("cpu"))
        assert (health.architecture, health.features) == ("standard", 3072)
        assert 40 <= health.l0 <= 80
        assert health.variance_explained > 0.75
        assert (dictionary.W_dec.norm(dim=1) - 1).abs().max() < 1e-3
    assert sum(f.stat().st_size for f in bundled.FIXTURES.glob("gpt2-mini/*/*")) <= 20e6


def test_the_shipped_text_has_full_and_short_texts():
    tokenizer = ModelSource(MINI.model).tokenizer
    cuts = {
        cut: list(cut_contexts(MINI.corpus, tokenizer, cut, 48, True))
        for cut in ("unpadded", "padded")
    }
    assert len(cuts["unpadded"]) == 2048 + 512  # Screening reads the last 512.
    assert sum(context[-1] == tokenizer.eos_token_id for context in cuts["padded"]) == 48


def test_real_gpt2_gives_the_oracles_counts_and_labels(tmp_path):
    table = replication.measure_features(
        "gpt2-mini", out=tmp_path, contexts=64, group_size=3, features=3, measure="labels"
    )
    oracle = oracle_of(MINI.model, MINI.steered, MINI.downstream)
    assert_rows_match(oracle, table, tmp_path, rounding=2e-4)


def test_real_pythia_runs_end_to_end_on_a_freshly_trained_topk_pair(cli, tmp_path):
    common = ("--model", PYTHIA, "--corpus", MINI.corpus.file)
    hooks = "--steered-hook blocks.4.hook_resid_post --downstream-hook blocks.5.hook_resid_post"
    recipe = "--architecture topk --width 1024 --l0 32 --tokens 30000 --steps 150"
    assert cli("train", *common, *hooks.split(), *recipe.split(), "--out", "pair").status == 0
    pair = {"steered": "pair/steered", "downstream": "pair/downstream"}
    table = replication.measure_features(
        model=PYTHIA,
        corpus=MINI.corpus.file,
        **pair,
        contexts=256,
        group_size=4,
        features=100,
        out="run",
    )
    assert (
        json.loads((tmp_path / "run" / "report.json").read_text())["evidence"]
        == "another dictionary"
    )
    assert np.load(tmp_path / "run" / "selection.npz")["tokens"][:, 0].tolist() == [0] * 256
    # Pythia's late layers carry float32 noise of up to 1e-3.
    assert_rows_match(oracle_of(PYTHIA, *pair.values()), table[:4], tmp_path / "run", rounding=2e-3)


def test_gpt2_mini_runs_on_wikitext(outside_data, tmp_path):
    assessment = replication.run(
        "gpt2-mini",
        corpus=outside_data / "wikitext-2.txt",
        contexts=256,
        group_size=4,
        out=tmp_path,
    )
    assert assessment.evidence.manifest.changed == ["corpus", "contexts", "group_size"]
    assert [estimates(assessment)[claim].n for claim in (*HEADLINE[:3], CONTROL)] == [300] * 4
    assert_rows_match(
        oracle_of(MINI.model, MINI.steered, MINI.downstream),
        pd.read_csv(tmp_path / "features.csv")[:1],
        tmp_path,
        rounding=2e-4,
    )
    assert not any(sae.is_poor for sae in assessment.evidence.manifest.findings.saes.values())
