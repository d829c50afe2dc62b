"""The caller's state never changes a number, and is left as it was."""

import logging
import random
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sae_lens import SAE
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

import replication
from replication.device.settings import float32_on
from replication.load.sae_files import quiet_sae_lens


@contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
        assert read() == value
    finally:
        write(before)


def precision(value):
    return changed(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, value)


STATES = {
    "autocast": lambda: torch.autocast("cpu"),
    "float64": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "bfloat16 products": lambda: precision("medium"),
    "inference mode": torch.inference_mode,
    "another default device": lambda: torch.device("meta"),
    "numpy raises": lambda: np.errstate(all="raise"),
}


@pytest.fixture(scope="module")
def expected(tiny_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    return replication.measure_features(tiny_study, out=out, measure="labels", cache=False)


@pytest.mark.parametrize("state", STATES)
def test_the_callers_settings_change_no_number(state, tiny_study, expected, measure):
    with STATES[state]():
        found = measure(tiny_study, measure="labels", cache=False)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_tf32_is_off_inside_by_the_older_switch():
    with precision("high"), float32_on("cpu"):
        assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_tf32_is_off_inside_by_the_newer_switch():
    switch = (torch.backends.cuda.matmul, "fp32_precision")
    with changed(partial(getattr, *switch), partial(setattr, *switch), "tf32"), float32_on("cpu"):
        assert getattr(*switch) == "ieee"


def test_random_state_and_logging_are_left_as_they_were(tiny_study, tmp_path):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
            transformers_logging.get_verbosity(),
            transformers_logging.is_progress_bar_enabled(),
            logging.root.level,
            list(logging.root.handlers),
        )

    with changed(transformers_logging.get_verbosity, transformers_logging.set_verbosity, 20):
        transformers_logging.enable_progress_bar()
        before = state()
        replication.run(tiny_study, out=tmp_path)
        assert state() == before


THREADS = """
import logging, random, sys
from concurrent.futures import ThreadPoolExecutor
import replication

study, out = sys.argv[1:]
before = random.getstate()
def run(number):
    return replication.measure_features(study, out=f"{out}/{number}", cache=False).to_csv()
with ThreadPoolExecutor(4) as pool:
    tables = list(pool.map(run, range(4)))
assert len({*tables, run(4)}) == 1
assert not logging.root.handlers and random.getstate() == before
"""


@pytest.mark.slow
def test_four_threads_of_a_new_process_give_one_table(tiny_study, tmp_path):
    subprocess.run([sys.executable, "-c", THREADS, tiny_study, tmp_path], check=True)


def test_loaded_objects_give_the_table_of_their_files_and_stay_as_they_are(
    tiny_study, expected, measure
):
    folder = tiny_study.parent
    model = AutoModelForCausalLM.from_pretrained(folder / "model").train()
    model.transformer.h[2].register_forward_hook(lambda *_: None)
    with quiet_sae_lens():
        saes = {role: SAE.load_from_disk(folder / role) for role in ("steered", "downstream")}

    def state():
        modules = [part for one in (model, *saes.values()) for part in one.modules()]
        weights = [weight for part in modules for weight in part.parameters(recurse=False)]
        return (
            [(type(part), part.training, len(part._forward_hooks)) for part in modules],
            [(weight.requires_grad, weight.sum().item()) for weight in weights],
            (model.config.to_dict(), model.config._attn_implementation),
        )

    before = state()
    found = measure(
        tiny_study,
        model=model,
        tokenizer=AutoTokenizer.from_pretrained(folder / "model"),
        corpus=(folder / "corpus.txt").read_text().splitlines(),
        features=expected["feature"].to_numpy(),
        device=torch.device("cpu"),
        measure="labels",
        **saes,
    )
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert state() == before
    ranking = replication.rank(saes["steered"], features=np.arange(5), device=torch.device("cpu"))
    pd.testing.assert_frame_equal(ranking, replication.rank(folder / "steered", features=range(5)))
