"""What a backend does: steering at the final token."""

from abc import ABC, abstractmethod

from torch import Tensor

from replication.load.model import Model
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
