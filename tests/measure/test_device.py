import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import replication
from replication.measure import device, steering
from replication.measure.engine import Engine
from replication.measure.inputs.model import load_model
from tests.builders import save_model, save_study

CPU = torch.device("cpu")


@given(st.lists(st.integers(0, 12), min_size=1, max_size=400), st.integers(1, 300))
def test_batches_hold_each_pair_once_in_rows_of_one_context(contexts, tokens):
    contexts = np.array(contexts)
    grids = list(steering._batches(np.arange(len(contexts)), contexts, tokens))
    assert sorted(pair for grid in grids for pair in grid[grid >= 0]) == list(range(len(contexts)))
    assert all(grid.size <= tokens for grid in grids)
    assert all(len(set(contexts[row[row >= 0]])) == 1 for grid in grids for row in grid)


def test_running_out_of_memory_halves_the_batch_and_gives_the_same_table(
    tmp_path, monkeypatch, capsys
):
    study = save_study(tmp_path)
    expected = replication.measure_features(study, out=tmp_path / "roomy", cache=False)
    record, replay = Engine.record, Engine.replay

    def limited(method, size, limit):
        def call(*arguments):
            if size(*arguments) > limit:
                raise torch.OutOfMemoryError
            return method(*arguments)

        return call

    monkeypatch.setattr(Engine, "record", limited(record, lambda _, tokens: tokens.numel(), 300))
    monkeypatch.setattr(Engine, "replay", limited(replay, lambda *a: a[3][..., 0].numel(), 40))
    found = replication.measure_features(study, out=tmp_path / "tight", cache=False)
    assert "batches of 32 tokens" in capsys.readouterr().err
    pd.testing.assert_frame_equal(found, expected, atol=0.07)


def test_a_gpu_batch_follows_free_memory(monkeypatch):
    sizes = []
    for free in (2**28, 2**29, 2**40):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 2**40))
        sizes.append(device.Batch.sized_for(torch.device("cuda"), 1024).tokens)
    assert sizes == [512, 1024, device.MOST_GPU_TOKENS]


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_the_fast_kernels_are_as_exact_as_float32(rows):
    generator = torch.Generator().manual_seed(0)
    wide, weight, bias = (
        torch.randn(s, generator=generator) for s in [(rows, 1024), (512, 512), (512,)]
    )
    inputs = wide[:, ::2]
    with device.float32_kernels(CPU):
        found = [inputs @ weight.T + bias, torch.nn.functional.linear(inputs, weight, bias)]
        found.append(torch.addmm(bias, inputs, weight.T.contiguous()))
    for product in found:
        exact = inputs.double() @ weight.double().T + bias
        torch.testing.assert_close(product.double(), exact, atol=2e-4, rtol=0)


@pytest.mark.usefixtures("tf32_allowed")
def test_tf32_is_off_inside_and_the_callers_choice_outside():
    with device.float32_kernels(CPU):
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_a_model_stored_in_bfloat16_runs_in_float32(tmp_path):
    save_model(tmp_path, "llama")
    AutoModelForCausalLM.from_pretrained(tmp_path).bfloat16().save_pretrained(tmp_path)
    dtypes = {weight.dtype for weight in load_model(str(tmp_path), CPU).bridge.parameters()}
    assert dtypes == {torch.float32}
