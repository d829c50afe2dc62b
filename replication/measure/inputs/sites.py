"""Places on the residual stream."""

import re
from dataclasses import dataclass
from typing import Any

from replication.errors import ReplicationError

_HOOK = re.compile(r"blocks\.(\d+)\.hook_(resid_pre|resid_mid|resid_post|in|out)")


@dataclass(frozen=True, order=True)
class Site:
    """The input of a block or, if `mid`, the stream between its attention and its MLP."""

    block: int
    mid: bool = False

    @classmethod
    def of(cls, hook: object, origin: str) -> "Site":
        match = _HOOK.fullmatch(str(hook))
        if not match:
            raise ReplicationError(
                f"{origin}: hook '{hook}' is not on the residual stream; "
                "expected blocks.N.hook_resid_pre, hook_resid_mid or hook_resid_post"
            )
        return cls(int(match[1]) + (match[2] in ("resid_post", "out")), match[2] == "resid_mid")

    @property
    def blocks_run(self) -> int:
        """How many blocks a forward pass enters on its way here."""
        return self.block + self.mid

    @property
    def reading_hook(self) -> str:
        if self.mid:
            return f"blocks.{self.block}.hook_resid_mid"
        return f"blocks.{self.block - 1}.hook_out" if self.block else "blocks.0.hook_in"

    @property
    def writing_hook(self) -> str:
        # The bridge's hook_resid_mid feeds the MLP alone, and not the skip connection around it.
        return f"blocks.{self.block}.{'hook_attn_out' if self.mid else 'hook_in'}"


def check_sites(steered: Site, downstream: Site, config: Any, context_tokens: int) -> None:
    """Refuse sites and contexts that the model's configuration already rules out."""
    config = config.get_text_config()
    if steered >= downstream:
        raise ReplicationError(
            "the SAEs are in the wrong order: the downstream site must come after the steered one"
        )
    if downstream.blocks_run > config.num_hidden_layers:
        raise ReplicationError(
            f"downstream: its hook lies beyond the model's {config.num_hidden_layers} blocks"
        )
    if context_tokens > (most := getattr(config, "max_position_embeddings", context_tokens)):
        raise ReplicationError(f"context_tokens: the model reads at most {most} tokens")
