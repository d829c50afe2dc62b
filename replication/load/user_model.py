"""A model that the caller has loaded, measured as a float32 copy with all that they changed."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_module  # type: ignore[import-untyped]
from torch import Tensor, nn
from transformers import PreTrainedModel

from replication.device.digest import digest
from replication.errors import ReplicationError, loading
from replication.load.added_code import added_code
from replication.load.hooks import stream_of, with_stream
from replication.load.model import Model
from replication.load.model_files import ModelSource, OpenedModel

TRIAL_ROWS, TRIAL_TOKENS = 4, 8
# A copy runs the same kernels on the same weights, but a GPU may sum in another order.
COPY_TOLERANCE = 1e-4
# These compute what eager attention does. One that the caller has registered may not.
FUSED_ATTENTION = ("sdpa", "flash", "flex")


def open_model(name: str, revision: str | None, given: Mapping[str, object]) -> OpenedModel:
    """The model among the caller's objects, or else the one of this name."""
    if revision and ("model" in given or Path(name).is_dir()):
        raise ReplicationError("revision: only a model that is named on the Hub has revisions")
    if "model" in given:
        return LoadedModel(name, given["model"], given["tokenizer"])
    return ModelSource(name, revision)


class LoadedModel(OpenedModel):
    """The caller's model, or a wrapper of one. Opening it runs it once, to check the copy."""

    def __init__(self, name: str, given: Any, tokenizer: object) -> None:
        label, inner = f"model '{name}'", inner_model(given)
        _check_weights(inner, label)
        with loading(label):
            super().__init__(label, inner.name_or_path, copy_module(inner).eval())
            unwrap_parts(self._skeleton, self._blocks_path)
            tokens = torch.arange(TRIAL_ROWS * TRIAL_TOKENS) * 7919 % (self.config.vocab_size // 2)
            self._trial = tokens.view(TRIAL_ROWS, -1) + self.config.vocab_size // 4
            self._check_copy(given, inner)
            remove_hook_from_module(self._skeleton, recurse=True)  # They place it on devices.
        config = self._skeleton.config
        config.output_attentions = config.output_hidden_states = False
        if any(kind in str(config._attn_implementation) for kind in FUSED_ATTENTION):
            config._attn_implementation = "eager"
        self._tokenizer = tokenizer

    @property
    def tokenizer(self) -> Any:
        return self._tokenizer

    def _check_copy(self, given: Any, inner: Any) -> None:
        tokens = self._trial.to(inner.device)
        with torch.compiler.set_stance("force_eager"):
            # Before the modes change: a closure in the copy may call the caller's own dropout.
            ours = stream_of(self._skeleton(tokens, use_cache=False)).float()
            with ExitStack() as modes:
                for part in {*given.modules(), *inner.modules()}:
                    modes.callback(setattr, part, "training", part.training)
                    part.training = False
                theirs = stream_of(given(tokens, use_cache=False)).float()
        if ours.shape != theirs.shape or ours.dist(theirs) > COPY_TOLERANCE * theirs.norm():
            raise ReplicationError(
                f"{self.label} gives other logits than a copy of its {type(inner).__name__}, as "
                "when a wrapper adds a prompt, or when added code is random or keeps state; "
                "call eval(), and move the change into the model's layers or remove it"
            )

    def _load(self, device: torch.device, blocks: int) -> Model:
        def to_float32(tensor: Tensor) -> Tensor:
            dtype = torch.float32 if tensor.is_floating_point() else None
            return tensor.detach().to(device, dtype)

        with loading(self.label):
            module = copy_module(self._skeleton)
            for number in range(blocks, self.block_count):
                module.get_submodule(self._blocks_path)[number] = nn.Identity()
            module = copy_module(module, to_float32)
            code = added_code(module)
        try:
            model = Model(module, self._blocks_path, blocks, self.label, device)
        except ReplicationError as error:
            if not code:
                raise
            raise ReplicationError(
                f"{error}; its hooks and `forward` methods run in a float32 copy on {device}, so "
                "they must reach its layers through `self` and not through a saved variable"
            ) from error
        stock = None if code else self._stock_model(model)
        if stock and self._outputs(stock).equal(self._outputs(model)):
            return stock  # It shares its identity and its clean pass with its files.
        model.add_to_digest(digest(code, {"outputs": self._outputs(model)}))
        return model

    def _stock_model(self, model: Model) -> Model | None:
        """What transformers builds from the same configuration and weights, if it can."""
        module, blocks = model.module, len(model.blocks)
        with suppress(ReplicationError):
            stock = self._read(None, model.device, blocks, state_dict=module.state_dict())
            # half() also rounds constants such as rotary frequencies, which is no change of model.
            held, ours = dict(self._skeleton.named_buffers()), dict(module.named_buffers())
            for name, exact in stock.module.named_buffers():
                is_rounded = name in ours and held[name].dtype != ours[name].dtype
                if is_rounded and exact.to(held[name]).equal(held[name]):
                    ours[name].copy_(exact)
            return stock
        return None

    def _outputs(self, model: Model) -> Tensor:
        tokens = self._trial.to(model.device)
        return model.all_logits(tokens) if model.is_whole else model.streams(tokens, [model.end])[0]


def _check_weights(model: Any, label: str) -> None:
    weights = list(model.parameters())
    packages = {type(one).__module__ for one in (*model.modules(), *weights)}
    if (
        getattr(model.config, "quantization_config", None)
        or any(weight.dtype.itemsize == 1 for weight in weights)
        or any(package.startswith(("torch.ao.", "torchao.")) for package in packages)
    ):
        raise ReplicationError(
            f"{label} is quantised, and measuring needs its weights in float32; "
            "call its dequantize(), or load it without quantisation"
        )
    if any(weight.is_meta for weight in weights):
        raise ReplicationError(
            f"{label} has weights that are offloaded or on the meta device; "
            "load it without device_map, or give its name or folder"
        )
    if hasattr(model.base_model, "layers_are_rescaled"):
        raise ReplicationError(
            "model: RWKV rewrites its weights as it runs; give its name or folder"
        )


def copy_module(module: nn.Module, convert: Callable[[Tensor], Tensor] = Tensor.detach) -> Any:
    """New modules with the same hooks, whose tensors are `convert`ed. By default they share memory.

    Tied weights stay tied.
    """
    converted: dict[int, Tensor] = {}
    attributes = (value for part in module.modules() for value in vars(part).values())
    for tensor in chain(module.parameters(), module.buffers(), attributes):
        if isinstance(tensor, nn.Parameter):
            converted[id(tensor)] = nn.Parameter(convert(tensor), requires_grad=False)
        elif isinstance(tensor, Tensor):
            converted[id(tensor)] = convert(tensor)
    return deepcopy(module, converted)


def is_bridge(given: object) -> bool:
    return hasattr(given, "original_model")


def inner_model(given: Any) -> Any:
    """The Hugging Face model in a wrapper. Adapters and a bridge's hook points come with it."""
    holder = given.original_model if is_bridge(given) else given
    for part in holder.modules() if isinstance(holder, nn.Module) else []:
        if isinstance(part, PreTrainedModel) and part.get_output_embeddings() is not None:
            return part
    raise ReplicationError(
        f"model: the {type(given).__name__} is not a Hugging Face causal language model and wraps "
        "none; load it with AutoModelForCausalLM or TransformerBridge.boot_transformers"
    )


def unwrap_parts(model: Any, blocks_path: str) -> None:
    """Undo, in a copy, the wrappers that hide a block's arguments or the unembedding's class."""
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            setattr(parent, name, getattr(child, "_orig_mod", child))
        if compiled := getattr(vars(parent).get("forward"), "_torchdynamo_orig_callable", None):
            # The compiled method is still bound to the caller's module.
            parent.forward = getattr(compiled, "__func__", compiled)
            if hasattr(compiled, "__self__"):
                parent.forward = parent.forward.__get__(parent)
    bridged = [*model.get_submodule(blocks_path), model.get_output_embeddings()]
    for path, part in list(model.named_modules()):
        if part in bridged and hasattr(part, "original_component"):
            model.set_submodule(path, _with_hook_points(part))


def _with_hook_points(bridged: Any) -> nn.Module:
    """The module in a bridge's component, which now calls the component's hook points itself."""
    module: nn.Module = bridged.original_component
    module.hook_in, module.hook_out = bridged.hook_in, bridged.hook_out
    module.register_forward_pre_hook(_call_hook_in, prepend=True, with_kwargs=True)
    module.register_forward_hook(_call_hook_out)
    return module


def _call_hook_in(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args:
        return (module.hook_in(args[0]), *args[1:]), kwargs
    return args, kwargs | {"hidden_states": module.hook_in(kwargs["hidden_states"])}


def _call_hook_out(module: Any, _: Any, output: Any) -> Any:
    return with_stream(output, module.hook_out(stream_of(output)))
