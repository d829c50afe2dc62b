"""The Hugging Face model inside PEFT's, torch.compile's and TransformerLens's wrappers."""

from typing import Any

from torch import nn
from transformers import PreTrainedModel

from replication.errors import ReplicationError
from replication.load.hooks import stream_of, with_stream


def is_bridge(given: object) -> bool:
    return hasattr(given, "original_model")


def inner_model(given: Any) -> Any:
    """Adapters and a bridge's hook points are among its modules, so they come with it."""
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
