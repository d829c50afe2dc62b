"""Places on the residual stream."""

import re
from dataclasses import dataclass

from replication.errors import ReplicationError

# A block by its module's name in a Hugging Face model: layers.3, model.layers.3, transformer.h.3.
BLOCK_MODULE = re.compile(
    r"(?:(?:model|transformer|gpt_neox|decoder|language_model|base_model|_orig_mod)\.)*"
    r"(?:layers|h|blocks)\.(\d+)(?:\.output)?"
)
_HOOK = re.compile(r"blocks\.(\d+)\.hook_(resid_pre|resid_mid|resid_post|in|out)")
_PLACES = {"resid_pre": "pre", "in": "pre", "resid_mid": "mid", "resid_post": "post", "out": "post"}


@dataclass(frozen=True)
class Site:
    """The stream before a block (pre), between its attention and its MLP (mid), or after (post)."""

    block: int
    place: str

    @classmethod
    def of(cls, hook: object, origin: str) -> "Site":
        match = _HOOK.fullmatch(str(hook))
        if not match:
            raise ReplicationError(
                f"{origin}: hook '{hook}' is not on the residual stream; "
                "expected blocks.N.hook_resid_pre, hook_resid_mid or hook_resid_post"
            )
        return cls(int(match[1]), _PLACES[match[2]])

    @classmethod
    def of_hook_or_module(cls, name: object, origin: str) -> "Site":
        """The name of a block's module means its output."""
        if block := BLOCK_MODULE.fullmatch(str(name)):
            return cls(int(block[1]), "post")
        return cls.of(name, origin)

    @property
    def depth(self) -> float:
        """How many blocks lie before it."""
        return self.block + {"pre": 0, "mid": 0.5, "post": 1}[self.place]
