"""What a backend does, and the plain one, which any model can run."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from replication.load.model import FINAL_TOKEN, Model
from replication.load.sites import Site


class Backend(ABC):
    """Runs a model on contexts of one length, with steering vectors added at the final token.

    A *record* is a row of floats that a backend keeps of one clean context. It opens with the final
    token's raw stream at the steered site and at the downstream site and, if the study reads
    logits, its *end state*, from which `logits` gives them. The rest is the backend's own.
    """

    name: str
    record_width: int
    end_width: int
    """The width of an end state; 0 if the study reads no logits."""
    tokens_per_vector: int
    """What steering one context by one vector costs, in tokens of a batch."""
    tokens_per_context: int
    """What a context costs in a batch, besides its vectors."""

    def __init__(self, model: Model, steered: Site, downstream: Site) -> None:
        self.model, self.steered, self.downstream = model, steered, downstream

    @abstractmethod
    def record(self, tokens: Tensor) -> Tensor:
        """A record for each context."""

    @abstractmethod
    def steer(self, records: Tensor, contexts: Tensor, vectors: Tensor, to_end: bool) -> Tensor:
        """The raw downstream stream after each vector, or with `to_end` the end state.

        `vectors` and the result have a row for each of `contexts`, which number the records, and
        in a row the vectors that steer that context, one at a time.
        """

    @abstractmethod
    def logits(self, end_states: Tensor) -> Tensor:
        """A row of logits for each end state."""

    def clean_streams(self, records: Tensor) -> tuple[Tensor, Tensor]:
        """At the steered site, and at the downstream site."""
        width = self.model.d_model
        return records[:, :width], records[:, width : 2 * width]

    def clean_end_states(self, records: Tensor) -> Tensor:
        return records.narrow(1, 2 * self.model.d_model, self.end_width)


class Plain(Backend):
    """Hooked forward passes over whole contexts. Its end state is the logits themselves.

    The rest of its record is the tokens and, with `skips`, every position's stream after the blocks
    below the steered site. Steering then starts from that stream, and those blocks run only once.
    """

    name = "plain"
    tokens_per_context = 0

    def __init__(
        self,
        model: Model,
        steered: Site,
        downstream: Site,
        context: Tensor,
        reads_logits: bool,
        skips: bool = False,
    ) -> None:
        """`context` is any one of the contexts."""
        super().__init__(model, steered, downstream)
        self._length = self.tokens_per_vector = len(context)
        self._skipped = int(steered.depth) if skips else 0
        self.end_width = model.logits(context[None]).shape[-1] if reads_logits else 0
        self._own_width = self._length * (1 + model.d_model if self._skipped else 1)
        self.record_width = 2 * model.d_model + self.end_width + self._own_width

    def record(self, tokens: Tensor) -> Tensor:
        sites = [self.steered, self.downstream]
        if self._skipped:
            sites.append(Site(self._skipped - 1, "post"))
        logits = []
        with self.model.reading(sites, stop=not self.end_width) as streams:
            logits.append(self.model.logits(tokens))
        steered, downstream, *entry = (streams[site].reshape(len(tokens), -1) for site in sites)
        final = [stream[:, -self.model.d_model :] for stream in (steered, downstream)]
        # float32 holds token ids exactly, up to 16 million.
        return torch.cat([*final, *logits, tokens.float(), *entry], dim=1)

    def steer(self, records: Tensor, contexts: Tensor, vectors: Tensor, to_end: bool) -> Tensor:
        own = records[contexts.repeat_interleave(vectors.shape[1]), -self._own_width :]
        tokens = own[:, : self._length].long()
        entry = own[:, self._length :].reshape(*tokens.shape, -1).contiguous()
        with (
            self.model.skipping(self._skipped, entry),
            self.model.steering(self.steered, vectors.flatten(0, 1), FINAL_TOKEN),
        ):
            if to_end:
                results = self.model.logits(tokens)
            else:
                results = self.model.streams(tokens, [self.downstream])[0][:, -1]
        return results.reshape(*vectors.shape[:2], -1)

    def logits(self, end_states: Tensor) -> Tensor:
        return end_states.clone()
