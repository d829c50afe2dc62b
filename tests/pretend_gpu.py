"""A stand-in for CUDA on the CPU: real numbers, its rules on mixing devices, a log of copies.

It shows where tensors are and when they move. It shows nothing of CUDA's kernels or speed.
"""

import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers import modeling_utils

CUDA = torch.device("cuda:1")  # Not the first card, which is where a lost index leads.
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
        kwargs.pop("pin_memory", None)  # safetensors asks for it, and it needs a driver.
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        on_gpu = any(isinstance(x, OnGpu) for x in tensors)
        asks_for_gpu = any(map(_is_cuda, (*args, *kwargs.values())))
        if not on_gpu and not asks_for_gpu:
            return func(*args, **kwargs)
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name == "_has_compatible_shallow_copy_type":
            return False  # So that a module which moves takes new parameters, of the new class.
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
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: expected a 'cuda' device type for generator")
        _check(name, args, tensors)
        result = func(*args, **kwargs)
        return result if args and result is args[0] else _as(OnGpu, result)


def _check(name, args, tensors):
    on_host = [x for x in tensors if not isinstance(x, OnGpu) and x.ndim]
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert a CUDA tensor to numpy")
    if name in WAIT_FOR_THE_DEVICE or (name == "__getitem__" and tensors[-1].dtype == torch.bool):
        _log("download", tensors[0])
    if not on_host or name.endswith("_like"):  # Those read only a shape.
        return
    if name in ("__getitem__", "__setitem__"):
        # Indices may come from the host. Values may too, but only into a plain slice.
        parts = args[1] if isinstance(args[1], tuple) else (args[1],)
        indices = [part for part in parts if isinstance(part, list | np.ndarray | torch.Tensor)]
        if isinstance(args[0], OnGpu):
            is_copy = not indices or not any(x is args[-1] for x in on_host if len(args) == 3)
        else:
            is_copy = not indices
    else:
        is_copy = name == "copy_"
    if is_copy:
        _log("upload" if isinstance(tensors[0], OnGpu) else "download", tensors[-1])
    else:
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")


@contextmanager
def pretend_gpu(free_bytes):
    EVENTS.clear()
    with pytest.MonkeyPatch.context() as patch, Factories():
        # The stand-in holds only in this thread, and has no allocator to warm up.
        patch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")
        patch.setattr(modeling_utils, "caching_allocator_warmup", lambda *_, **__: None)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        patch.setattr(torch.cuda, "current_device", lambda: CUDA.index)
        patch.setattr(torch.cuda, "get_device_name", lambda _: "a pretend GPU")
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (free_bytes, free_bytes))
        patch.setattr(torch.random, "fork_rng", lambda *_, **__: nullcontext())
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        yield EVENTS
