"""Loading a Hugging Face model in float32, straight to its device and only as deep as needed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformer_lens.supported_models import MODEL_ALIASES
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from replication.errors import ReplicationError, loading
from replication.load.model import Model
from replication.load.sites import Site


def official_name(name: str) -> str:
    """The Hub's name for a model that TransformerLens knows by an alias, such as gpt2-small."""
    return next((official for official, aliases in MODEL_ALIASES.items() if name in aliases), name)


class OpenedModel(ABC):
    """What is known of a model before its weights are read, and a way to read them."""

    def __init__(self, label: str, name: str, skeleton: Any) -> None:
        """`skeleton` has the model's modules. Its weights need not be there."""
        self.label, self._skeleton = label, skeleton
        self.hub_name = name if name and not Path(name).is_dir() else None
        """Its name on the Hub, if it has one. A folder's name says nothing of the weights in it."""
        self.config = skeleton.config.get_text_config(decoder=True)
        self._blocks_path = self._find_blocks()
        self.block_count = len(skeleton.get_submodule(self._blocks_path))

    def check_fits(self, sites: Sequence[Site], context_tokens: int) -> None:
        """Refuse sites out of order or past the last block, and contexts that are too long."""
        if len(sites) > 1 and sites[0].depth >= sites[1].depth:
            raise ReplicationError(
                "the SAEs are in the wrong order: the downstream site must come after the steered"
            )
        if (block := sites[-1].block) >= self.block_count:
            raise ReplicationError(
                f"hook: block {block} lies beyond the model's {self.block_count} blocks"
            )
        most = getattr(self.config, "max_position_embeddings", None) or context_tokens
        if 0 < most < context_tokens:
            raise ReplicationError(f"context_tokens: the model reads at most {most} tokens")

    @property
    @abstractmethod
    def tokenizer(self) -> Any: ...

    def load(self, device: torch.device, blocks: int | None = None) -> Model:
        """The model with all its blocks, or with the first `blocks` where it runs that way."""
        is_one_pass = self.block_count == getattr(self.config, "num_hidden_layers", None)
        if blocks is not None and blocks < self.block_count and is_one_pass:
            # Some models reach into their later blocks before they run them.
            with suppress(ReplicationError):
                return self._load(device, blocks)
        return self._load(device, self.block_count)

    @abstractmethod
    def _load(self, device: torch.device, blocks: int) -> Model: ...

    def _read(self, origin: str | None, device: torch.device, blocks: int, **keys: Any) -> Model:
        """The skeleton's class, built by `from_pretrained` with these keys."""
        kind = type(self._skeleton)
        if blocks < self.block_count:
            kind = _cut_short(kind, self._blocks_path, blocks)
        with loading(self.label):
            module, report = kind.from_pretrained(
                origin,
                config=deepcopy(self._skeleton.config),
                dtype=torch.float32,
                attn_implementation="eager",
                device_map={"": device},
                output_loading_info=True,
                **keys,
            )
        if missing := sorted(report["missing_keys"]):
            raise ReplicationError(f"{self.label} has no weights for {missing[0]}")
        return Model(module, self._blocks_path, blocks, self.label, device)

    def _find_blocks(self) -> str:
        """The path of the heaviest list of modules, preferring one of the stated length."""
        stated = getattr(self.config, "num_hidden_layers", None)
        lists = {
            path: (len(module) == stated, sum(weight.numel() for weight in module.parameters()))
            for path, module in self._skeleton.named_modules()
            if isinstance(module, nn.ModuleList) and "vision" not in path and "audio" not in path
        }
        if not lists:
            raise ReplicationError(f"{self.label} has no list of blocks")
        return str(max(lists, key=lists.__getitem__))


class ModelSource(OpenedModel):
    """A model on the Hub or in a folder."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        label = f"model '{name}' at revision '{revision}'" if revision else f"model '{name}'"
        self._origin = official_name(name)
        self._hub: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        if name.startswith((".", "/", "~")) and not Path(name).is_dir():
            raise ReplicationError(f"model: no such folder: {name}")
        with loading(label):
            config = AutoConfig.from_pretrained(self._origin, **self._hub)
            with torch.device("meta"):
                skeleton = AutoModelForCausalLM.from_config(
                    config, attn_implementation="eager", trust_remote_code=False
                )
        super().__init__(label, name, skeleton)

    @cached_property
    def tokenizer(self) -> Any:
        with loading(f"the tokenizer of {self.label}"):
            tokenizer = AutoTokenizer.from_pretrained(self._origin, **self._hub)
        # Without tokenizer files, transformers makes up one that knows only special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ReplicationError(f"{self.label} has no tokenizer files")
        return tokenizer

    def _load(self, device: torch.device, blocks: int) -> Model:
        return self._read(self._origin, device, blocks, use_safetensors=True, **self._hub)


def _cut_short(kind: Any, path: str, blocks: int) -> Any:
    """A model class that drops its later blocks before their weights are read.

    Lowering the number of blocks in the configuration would change models that scale by depth.
    """

    def build(self: nn.Module, *args: Any, **kwargs: Any) -> None:
        kind.__init__(self, *args, **kwargs)
        every_block: Any = self.get_submodule(path)
        for number in range(blocks, len(every_block)):
            every_block[number] = nn.Identity()

    return type(kind.__name__, (kind,), {"__init__": build, "__module__": kind.__module__})
