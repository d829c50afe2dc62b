"""Budgets, batches and devices. A budget may change the time, and never the table."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from replication import ReplicationError
from replication.device.budget import MOST_GPU_TOKENS, Budget
from replication.device.settings import choose_device
from replication.load.model import Model
from replication.steer import batches
from replication.steer.replay import Replay
from replication.train.worlds import word_tokenizer
from tests.builders import save_study
from tests.oracle import PlainOracle
from tests.pretend_gpu import CUDA, pretend_gpu
from tests.tables import assert_same_table

GIGABYTE = 10**9
EVERYTHING = {"measure": "all", "features": 20, "contexts": 140, "fresh_contexts": 48}


def costs(per_vector=1, per_context=0):
    return SimpleNamespace(tokens_per_vector=per_vector, tokens_per_context=per_context)


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=400), st.integers(1, 300), st.integers(1, 9)
)
def test_batches_hold_each_pair_once_in_rows_of_one_context(contexts, tokens, per_vector):
    contexts, pairs = np.array(contexts), np.arange(len(contexts))
    grids = list(batches.pack(pairs, contexts, costs(per_vector, 3), Budget(tokens)))
    assert sorted(pair for grid in grids for pair in grid[grid >= 0]) == pairs.tolist()
    assert all(grid.size == 1 or grid.size * per_vector <= tokens for grid in grids)
    assert all(grid.shape[1] <= batches.MOST_VECTORS_IN_A_ROW for grid in grids)
    assert all(len(set(contexts[row[row >= 0]])) == 1 for grid in grids for row in grid)


@pytest.mark.parametrize("free_gigabytes", [14, 78])
def test_a_gpu_steers_7500_gpt2_features_in_few_full_calls(free_gigabytes):
    budget = Budget.of_gpu(free_gigabytes * GIGABYTE, 768)
    generator = np.random.default_rng(0)
    popularity = generator.lognormal(sigma=0.5, size=2048)
    contexts = generator.choice(2048, 7500 * 48, p=popularity / popularity.sum())
    grids = list(batches.pack(np.arange(len(contexts)), contexts, costs(1, 48 // 8), budget))
    assert budget.features >= 7500
    assert budget.resident_floats > 2048 * (2 * 2 * 47 * 768 + 3 * 768 + 2 * 24_576)
    assert len(grids) <= 60
    assert len(contexts) > 0.9 * sum(grid.size for grid in grids)


def test_a_gpu_batch_follows_free_memory():
    sizes = [Budget.of_gpu(free, 1024).tokens for free in (2**29, 2**30, 2**40)]
    assert sizes == [512, 1024, MOST_GPU_TOKENS]


def test_running_out_of_memory_halves_the_batch_and_gives_the_same_table(
    tiny_study, measure, monkeypatch, capsys
):
    expected = measure(tiny_study, cache=False)

    def limited(method, size, limit):
        def call(*arguments, **keywords):
            if size(*arguments) > limit:
                raise torch.OutOfMemoryError
            return method(*arguments, **keywords)

        return call

    monkeypatch.setattr(Replay, "record", limited(Replay.record, lambda _, t: t.numel(), 400))
    monkeypatch.setattr(Replay, "steer", limited(Replay.steer, lambda *a: a[3].numel() / 32, 96))
    assert_same_table(measure(tiny_study, cache=False), expected)
    assert "batches of 64 tokens" in capsys.readouterr().err


def test_a_clean_pass_that_spills_to_disk_gives_the_same_table(tiny_study, measure, monkeypatch):
    expected = measure(tiny_study, cache=False, **EVERYTHING)
    monkeypatch.setattr(Budget, "of", lambda *_: Budget(64, resident_floats=1, features=7))
    spilled = measure(tiny_study, cache=False, **EVERYTHING)
    assert_same_table(spilled, expected)
    assert not (spilled.attrs["folder"] / ".work").exists()


@pytest.mark.parametrize(
    ("model", "sae", "hook", "free_bytes"),
    [
        ("gpt2", "standard", "pre", GIGABYTE),
        pytest.param("gpt2", "gated", "pre", 10**6, marks=pytest.mark.sweep),
        pytest.param("gemma2", "topk", "mid", 10**6, marks=pytest.mark.sweep),
        pytest.param("bloom", "jumprelu", "post", 10**6, marks=pytest.mark.sweep),
    ],
)
def test_no_step_mixes_devices(model, sae, hook, free_bytes, measure, tmp_path):
    study = save_study(tmp_path, model, sae, (f"0.hook_resid_{hook}", f"2.hook_resid_{hook}"))
    expected = measure(study, **EVERYTHING)
    with pretend_gpu(free_bytes):
        found = measure(study, device="cuda", **EVERYTHING)
    assert found.attrs["manifest"].device == "cuda"
    assert found.attrs["manifest"].findings.backend.name == (
        "plain" if model == "bloom" else "replay"
    )
    assert_same_table(found, expected)


def test_cuda_without_an_index_is_the_callers_current_card():
    with pretend_gpu(GIGABYTE):
        assert choose_device("cuda") == choose_device(None) == torch.device("cuda:1")
        assert choose_device("cuda:0") == torch.device("cuda:0")


def test_a_card_that_cannot_run_a_kernel_gets_one_line(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with DSA")

    with pretend_gpu(GIGABYTE), monkeypatch.context() as patch:
        patch.setattr(torch, "ones", fail)
        with pytest.raises(ReplicationError, match=r"cuda:1 \(.*image is available\).*device cpu$"):
            choose_device(None)


def test_a_run_frees_its_weights_without_a_garbage_collection(tiny_study, measure, monkeypatch):
    held, build = [], Model.__init__

    def watched(model, *arguments):
        build(model, *arguments)
        held.append(weakref.ref(next(model.blocks[-1].parameters())))

    monkeypatch.setattr(Model, "__init__", watched)
    gc.disable()
    try:
        measure(tiny_study, measure=["labels", "damage"])
        assert held
        assert not [weight for weight in held if weight() is not None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "mix",
    [
        lambda cpu, gpu: cpu.__setitem__(gpu.long(), 0),
        lambda cpu, gpu: gpu.__setitem__([0, 1], cpu),
        lambda cpu, gpu: torch.rand(2, device=CUDA, generator=torch.Generator()),
        lambda cpu, gpu: cpu + gpu,
    ],
)
def test_the_pretend_gpu_refuses_what_cuda_refuses(mix):
    with pretend_gpu(GIGABYTE), pytest.raises(RuntimeError, match="device"):
        mix(torch.ones(2), torch.ones(2, device=CUDA))


def test_a_loaded_model_is_measured_on_the_gpu_and_stays_on_the_cpu(tiny_study, measure):
    model = PlainOracle.load(tiny_study.parent / "model")
    model.transformer.h[1].mlp.act = torch.nn.ReLU()
    given = {"model": model, "tokenizer": word_tokenizer(200), "measure": "damage", "features": 3}
    expected = measure(tiny_study, **given)
    with pretend_gpu(GIGABYTE):
        found = measure(tiny_study, device="cuda", **given)
        assert model.lm_head.weight.is_cpu
    assert_same_table(found, expected)


def test_a_gpu_gets_the_clean_pass_once_and_sends_nothing_back_between_calls(
    tiny_study, measure, monkeypatch, empty_cache
):
    steer = Replay.steer

    def logged(self, records, contexts, vectors, to_end):
        if len(records) == 160:
            events.append(("call", vectors[..., 0].numel()))
        return steer(self, records, contexts, vectors, to_end)

    monkeypatch.setattr(Replay, "steer", logged)
    monkeypatch.setattr(Budget, "of", lambda *_: Budget(512, features=8192))
    for is_cached in (False, True):
        with pretend_gpu(GIGABYTE) as events:
            measure(tiny_study, device="cuda", features="all")
        calls = [number for number, (what, _) in enumerate(events) if what == "call"]
        assert len(calls) > 5
        assert calls == list(range(calls[0], calls[-1] + 1))
        shards = sorted(path.stat().st_size - 16 for path in empty_cache.glob("*/*.records"))
        moved = sorted((size, what) for what, size in events if size in shards)
        # A first run's copies to the cache are not the main thread's.
        assert moved == ([(size, "upload") for size in shards] if is_cached else [])
