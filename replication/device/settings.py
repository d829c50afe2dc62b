"""Measuring under settings of its own, whatever the caller's are, and putting theirs back."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from replication.device.kernels import OneDnnProducts, uses_onednn
from replication.errors import ReplicationError

# Most of these settings belong to the whole process, and transformers loads a model by changing
# more of them. So threads take turns.
_ONE_AT_A_TIME = threading.RLock()
LARGEST_REUSED_BYTES = 31 << 20


@contextmanager
def float32_on(given_device: object) -> Iterator[torch.device]:
    """Plain float32 on the device: no autocast, no TF32, no gradients, and quiet libraries."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        device = choose_device(given_device)
        _quiet_transformers(stack)
        _full_float32(stack)
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise every
        # batch pages its memory in anew, which takes up to a third of the clean pass.
        torch.empty(LARGEST_REUSED_BYTES, dtype=torch.uint8)
        gpus = [device] if device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        for kind in {"cpu", "cuda" if gpus else "cpu"}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        if uses_onednn(device):
            stack.enter_context(OneDnnProducts())  # type: ignore[no-untyped-call]
        yield device


def seed_torch(seed: int, device: torch.device) -> None:
    # torch.manual_seed would also seed the GPUs that are not in use, for good.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _quiet_transformers(stack: ExitStack) -> None:
    """Its report of the blocks that were left out would read as a fault."""
    # Under the lock, since threads that import transformers together can see half of it.
    from transformers.utils import logging

    library = logging.get_logger()
    stack.callback(library.setLevel, library.level)
    logging.set_verbosity_error()
    # Its public switch also resets the Hub client's own, which would hide downloads.
    _set(stack, logging, "_tqdm_active", False)


def _full_float32(stack: ExitStack) -> None:
    """TF32 and bfloat16 products round by as much as the threshold for collateral."""
    stack.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    # torch has an older switch and, from 2.9, a newer one. It refuses to read the older one
    # while they disagree, which they do only if that one was left alone.
    older = "highest"
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision()
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        products = (backends.cuda.matmul, backends.mkldnn.matmul)
        for kernel in (*products, backends.cudnn.conv, backends.mkldnn.conv):
            _set(stack, kernel, "fp32_precision", "ieee")
    else:
        _set(stack, backends.cudnn, "allow_tf32", False)
    stack.callback(torch.set_float32_matmul_precision, older)
    torch.set_float32_matmul_precision("highest")


def _set(stack: ExitStack, holder: object, name: str, value: object) -> None:
    stack.callback(setattr, holder, name, getattr(holder, name, value))
    setattr(holder, name, value)


def choose_device(given: object) -> torch.device:
    """From a name or a `torch.device`. By default CUDA, if there is one."""
    if given is None:
        given = "cuda" if torch.cuda.is_available() else "cpu"
    name = str(given)
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index.isdecimal() or name == kind):
        raise ReplicationError(f"device: '{name}' is not cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device(kind)
    if int(index or 0) >= torch.cuda.device_count():
        raise ReplicationError(f"device: this machine has no '{name}'; use --device cpu")
    # With its index, since transformers loads weights in threads whose current device is 0.
    device = torch.device(kind, int(index) if index else torch.cuda.current_device())
    try:
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        # A card that is too old for this build of torch is listed, and fails at its first kernel.
        problem = str(error).strip().partition("\n")[0]
        raise ReplicationError(
            f"device: torch {torch.__version__} cannot run on {device} ({problem}); "
            "install a build of torch for this card, or use --device cpu"
        ) from error
    return device
