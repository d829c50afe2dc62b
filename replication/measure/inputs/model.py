"""The language model, behind a TransformerLens bridge."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformer_lens.model_bridge.generalized_components.normalization import NormalizationBridge
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformer_lens.tools.model_registry.registry_io import resolve_model_alias
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.activations import NewGELUActivation
from transformers.utils import logging as transformers_logging

from replication.errors import ReplicationError
from replication.measure.digest import digest
from replication.measure.inputs.hub import loading
from replication.measure.inputs.sites import Site

Hook = Callable[[Tensor], Tensor | None]


def official_name(name: str) -> str:
    return resolve_model_alias(name) or name


def load_config(name: str) -> Any:
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise ReplicationError(f"model: no such folder: {name}")
    with loading(f"model '{name}'"):
        return AutoConfig.from_pretrained(official_name(name), trust_remote_code=False)


def load_tokenizer(name: str) -> Any:
    with loading(f"the tokenizer of model '{name}'"):
        tokenizer = AutoTokenizer.from_pretrained(official_name(name), trust_remote_code=False)
    # Without tokenizer files, transformers makes up one that knows only special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ReplicationError(f"model '{name}' has no tokenizer files")
    return tokenizer


def load_model(name: str, device: torch.device) -> "Model":
    transformers_logging.disable_progress_bar()
    with loading(f"model '{name}'"):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            official_name(name),
            dtype=torch.float32,
            attn_implementation="eager",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        module, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise ReplicationError(f"model '{name}' has no weights for {missing[0]}")
        return Model(module, device)


def centre(stream: Tensor) -> Tensor:
    return stream - stream.mean(-1, keepdim=True)


class Model:
    """A causal language model in float32, with its weights as stored."""

    def __init__(self, module: Any, device: torch.device) -> None:
        config = module.config.to_dict()
        config.pop("_name_or_path", None)
        self.digest = digest(config, module.state_dict())
        for parent in list(module.modules()):
            for name, child in parent.named_children():
                if isinstance(child, NewGELUActivation):
                    setattr(parent, name, torch.nn.GELU("tanh"))  # The same function, fused.
        self.bridge: Any = build_bridge_from_module(
            module.eval().requires_grad_(False),
            type(module).__name__,
            hf_config=module.config,
            device=device,
        )
        for component in self.bridge.modules():
            if isinstance(component, NormalizationBridge):
                component.use_native_layernorm_autograd = True  # Also fused.
        # The bridge splits joint QKV weights into strided views, which oneDNN cannot take.
        for weight in self.bridge.parameters():
            weight.data = weight.data.contiguous()
        self.device = device
        self.d_model: int = self.bridge.cfg.d_model
        self.d_vocab: int = self.bridge.cfg.d_vocab
        self.end = Site(self.bridge.cfg.n_layers)

    @property
    def can_centre(self) -> bool:
        """Only LayerNorm ignores the stream's mean. TransformerLens centres no other model."""
        return not self.bridge.ln_final.uses_rms_norm

    @contextmanager
    def hooked(self, hooks: Sequence[tuple[str, Hook]]) -> Iterator[None]:
        """Call each function on the tensor at its hook; what it returns replaces that tensor."""
        handles = []
        try:
            for name, hook in hooks:
                if (point := self.bridge.get_hook_point(name)) is None:
                    raise ReplicationError(f"the model has no hook '{name}'")
                handles.append(point.register_forward_hook(lambda _, __, out, fn=hook: fn(out)))
            yield
        finally:
            for handle in handles:
                handle.remove()

    @torch.no_grad()
    def streams(self, tokens: Tensor, sites: Sequence[Site]) -> list[Tensor]:
        """The raw residual stream at each site, from a plain forward pass that stops there."""
        found: dict[Site, Tensor] = {}

        def keep(site: Site) -> Hook:
            def hook(stream: Tensor) -> None:
                found[site] = stream
                if len(found) == len(set(sites)):
                    raise StopForward

            return hook

        with self.hooked([(site.reading_hook, keep(site)) for site in set(sites)]):
            self.forward_until_stopped(tokens)
        return [found[site] for site in sites]

    def forward_until_stopped(self, tokens: Tensor) -> None:
        try:
            self.bridge(tokens.to(self.device), return_type=None, use_cache=False)
        except StopForward:
            return
        raise ReplicationError(
            f"architecture {self.bridge.cfg.architecture} is not supported: "
            "its blocks do not all hold causal attention with a key-value cache"
        )


class StopForward(Exception):  # noqa: N818
    """Raised from a hook that has what it came for."""
