"""The plain backend: hooked forward passes of the model as it is. Slow, and right on any model."""

from contextlib import suppress

import torch
from torch import Tensor

from replication.load.hooks import Hook, StopForward
from replication.load.model import Model
from replication.load.sites import Site
from replication.steer.backend import Backend


class Plain(Backend):
    """Its end state is the logits themselves, and the rest of its record is the tokens."""

    name = "plain"
    tokens_per_context = 0

    def __init__(
        self, model: Model, steered: Site, downstream: Site, context: Tensor, reads_logits: bool
    ) -> None:
        """`context` is any one of the contexts."""
        super().__init__(model, steered, downstream)
        self._length = self.tokens_per_vector = len(context)
        self.end_width = model.logits(context[None]).shape[-1] if reads_logits else 0
        self.record_width = 2 * model.d_model + self.end_width + self._length

    def record(self, tokens: Tensor) -> Tensor:
        found = self._forward(tokens, None, to_end=self.end_width > 0)
        return torch.cat([*found, tokens.float()], dim=1)  # float32 is exact up to 16 million.

    def steer(self, records: Tensor, contexts: Tensor, vectors: Tensor, to_end: bool) -> Tensor:
        tokens = records[contexts, -self._length :].long()
        repeated = tokens.repeat_interleave(vectors.shape[1], dim=0)
        found = self._forward(repeated, vectors.flatten(0, 1), to_end)[-1]
        return found.reshape(*vectors.shape[:2], -1)

    def logits(self, end_states: Tensor) -> Tensor:
        return end_states.clone()

    def _forward(self, tokens: Tensor, vectors: Tensor | None, to_end: bool) -> list[Tensor]:
        """The final token's stream at both sites and, with `to_end`, its logits."""
        found: list[Tensor] = []
        shape = (*tokens.shape, self.model.d_model)

        def read_and_steer(stream: Tensor) -> Tensor | None:
            found.append(stream.reshape(shape)[:, -1].clone())
            if vectors is None:
                return None
            steered = stream.reshape(shape).clone()
            steered[:, -1] += vectors
            return steered.view_as(stream)

        def read(stream: Tensor) -> None:
            found.append(stream.reshape(shape)[:, -1].clone())
            if not to_end:
                raise StopForward

        hooks: list[tuple[Site, Hook]] = [(self.steered, read_and_steer), (self.downstream, read)]
        with self.model.hooked(hooks), suppress(StopForward):
            found.append(self.model.logits(tokens))
        return found
