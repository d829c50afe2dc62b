"""Content hashes (XXH3, 128 bits), which tell weights, tokens and cache entries apart."""

import json
from collections.abc import Mapping

import torch
import xxhash


def digest(description: object, tensors: Mapping[str, torch.Tensor] | None = None) -> str:
    hashed = xxhash.xxh3_128(json.dumps(description, sort_keys=True, default=str).encode())
    for name, tensor in sorted((tensors or {}).items()):
        hashed.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        hashed.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def tokens_digest(tokens: torch.Tensor) -> str:
    return digest("tokens", {"tokens": tokens})
