"""A stand-in for CUDA on the CPU: real numbers, its rules on mixing devices, a log of copies.

It shows where tensors are and when they move. It shows nothing of CUDA's kernels or speed.
"""

import threading
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel

from replication.measure.inputs import sae

CUDA = torch.device("cuda")
FACTS = {"device": CUDA, "is_cpu": False, "is_cuda": True}
WAIT_FOR_THE_DEVICE = {"item", "tolist", "__bool__", "__int__", "__float__", "nonzero", "equal"}
EVENTS = []
"""(what, bytes), of the main thread."""


class OnGpu(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return _call(func, args, kwargs or {})


class Factories(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return _call(func, args, kwargs or {})


def _log(what, tensor):
    if threading.current_thread() is threading.main_thread():
        EVENTS.append((what, tensor.numel() * tensor.element_size()))


def _as(kind, value):
    if isinstance(value, tuple) and value and torch.is_tensor(value[0]):
        return type(value)([_as(kind, part) for part in value])
    return value.as_subclass(kind) if torch.is_tensor(value) else value


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _call(func, args, kwargs):
    with torch._C.DisableTorchFunction():
        name = getattr(func, "__name__", "")
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        on_gpu = any(isinstance(x, OnGpu) for x in tensors)
        asks_for_gpu = any(map(_is_cuda, (*args, *kwargs.values())))
        if not on_gpu and not asks_for_gpu:
            return func(*args, **kwargs)
        if func is torch.device:
            return func(*args, **kwargs)
        if name == "__get__" and func.__self__.__name__ in FACTS:
            return FACTS[func.__self__.__name__]
        args = ["cpu" if _is_cuda(value) else value for value in args]
        kwargs = {key: "cpu" if _is_cuda(value) else value for key, value in kwargs.items()}
        if name in ("to", "cpu"):
            names_a_device = any(
                isinstance(x, str | torch.device) for x in (*args, *kwargs.values())
            )
            ends_on_gpu = asks_for_gpu or isinstance(tensors[-1], OnGpu)
            if name == "cpu" or (names_a_device and not asks_for_gpu):
                ends_on_gpu = False
            moved = func(*args, **kwargs)
            if ends_on_gpu != isinstance(args[0], OnGpu):
                _log("upload" if ends_on_gpu else "download", moved)
                moved = moved.clone()
            return _as(OnGpu if ends_on_gpu else torch.Tensor, moved)
        _check(name, tensors)
        result = func(*args, **kwargs)
        return result if args and result is args[0] else _as(OnGpu, result)


def _check(name, tensors):
    on_host = [x for x in tensors if not isinstance(x, OnGpu) and x.ndim]
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert a CUDA tensor to numpy")
    if name in WAIT_FOR_THE_DEVICE or (name == "__getitem__" and tensors[-1].dtype == torch.bool):
        _log("download", tensors[0])
    if not on_host:
        return
    is_copy = name == "copy_" or (name == "__setitem__" and len(tensors) == 2)
    if is_copy or (name == "__getitem__" and isinstance(tensors[0], OnGpu)):
        _log("upload" if isinstance(tensors[0], OnGpu) else "download", tensors[-1])
    else:
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")


def _moved(module):
    for part in module.modules():
        for kept in (part._parameters, part._buffers):
            for key, tensor in kept.items():
                kept[key] = tensor if tensor is None else tensor.detach().as_subclass(OnGpu)
    return module


@contextmanager
def pretend_gpu(free_bytes):
    load_model, read_sae = PreTrainedModel.from_pretrained.__func__, sae.read_sae

    def from_pretrained(cls, *args, device_map, **kwargs):
        assert device_map == {"": CUDA}
        module, report = load_model(cls, *args, **kwargs)
        return _moved(module), report

    EVENTS.clear()
    with pytest.MonkeyPatch.context() as patch, Factories():
        patch.setattr(PreTrainedModel, "from_pretrained", classmethod(from_pretrained))
        patch.setattr(sae, "read_sae", lambda *a: _moved(read_sae(*a[:2], torch.device("cpu"))))
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "get_device_name", lambda _: "a pretend GPU")
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (free_bytes, free_bytes))
        patch.setattr(torch.random, "fork_rng", lambda *_, **__: nullcontext())
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        yield EVENTS
