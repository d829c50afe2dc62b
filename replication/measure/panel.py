"""How much the watched downstream features change, with no more encoding than that needs."""

from functools import cached_property

import torch
from torch import Tensor

from replication.measure.device import Budget
from replication.measure.inputs.sae import Dictionary

# Room for rounding in the bound on which features can enter the top k.
BOUND_MARGIN = 1.01
# Past this share of the dictionary, picking out the contenders costs more than encoding it all.
MOST_CONTENDERS = 0.3


class Panel:
    """The panel's activations, from the whole dictionary's. Subclasses are faster, and as exact.

    `watch` names some contexts and steering vectors, which the other methods then take by number.
    """

    def __init__(self, dictionary: Dictionary, ids: Tensor, budget: Budget) -> None:
        self.dictionary, self.ids, self.budget = dictionary, ids, budget

    def watch(self, clean_streams: Tensor, vectors: Tensor) -> None:
        self._streams, self._vectors = clean_streams, vectors
        self._clean = self._encode(clean_streams)

    def changes(self, contexts: Tensor, streams: Tensor) -> Tensor:
        """The size of each panel feature's change, from each context's clean stream to another."""
        return self._sizes(contexts, self._encode(streams))

    def direct_changes(self, contexts: Tensor, vectors: Tensor) -> Tensor:
        """The same for the clean stream plus a vector."""
        return self.changes(contexts, self._streams[contexts] + self._vectors[vectors])

    def _encode(self, streams: Tensor) -> Tensor:
        found = streams.new_empty(len(streams), len(self.ids))
        for rows in self.budget.slices(len(streams), self.dictionary.d_sae):
            found[rows] = self.dictionary.encode(streams[rows]).index_select(1, self.ids)
        return found

    def _sizes(self, contexts: Tensor, activations: Tensor) -> Tensor:
        return activations.sub_(self._clean.index_select(0, contexts)).abs_()


class ColumnwisePanel(Panel):
    """Where a feature does not depend on the others, only the panel's columns are encoded."""

    def __init__(self, dictionary: Dictionary, ids: Tensor, budget: Budget) -> None:
        super().__init__(dictionary, ids, budget)
        assert dictionary.encoder is not None
        self._encoder = dictionary.encoder.narrowed(ids)
        self._vectors = torch.empty(0)

    def watch(self, clean_streams: Tensor, vectors: Tensor) -> None:
        if vectors is not self._vectors:
            self._vector_reads = vectors @ self._encoder.weight
        self._clean_reads = self._encoder.preactivations(self.dictionary.inputs(clean_streams))
        self._streams, self._vectors = clean_streams, vectors
        self._clean = self._encoder.activate_(self._clean_reads.clone())

    def direct_changes(self, contexts: Tensor, vectors: Tensor) -> Tensor:
        if self.dictionary.normalizes:
            return super().direct_changes(contexts, vectors)
        reads = self._clean_reads.index_select(0, contexts)
        reads += self._vector_reads.index_select(0, vectors)
        return self._sizes(contexts, self._encoder.activate_(reads))

    def _encode(self, streams: Tensor) -> Tensor:
        return self._encoder.activate_(
            self._encoder.preactivations(self.dictionary.inputs(streams))
        )


class TopKPanel(Panel):
    """Under TopK, only the features that could enter a context's top k are encoded.

    A change of size r in the input moves a pre-activation by at most r |w|. So a feature j can
    overtake a clean winner only if r (|w_j| + max |w_winner|) >= (the k-th pre-activation) - (j's).
    The least such r is j's *reach* in that context.
    """

    def __init__(self, dictionary: Dictionary, ids: Tensor, budget: Budget) -> None:
        super().__init__(dictionary, ids, budget)
        assert dictionary.encoder is not None
        assert dictionary.encoder.k is not None
        self._encoder, self._k = dictionary.encoder, dictionary.encoder.k
        # Features outside the panel all go to one spare column.
        self._columns = ids.new_full((dictionary.d_sae,), len(ids))
        self._columns[ids] = torch.arange(len(ids))

    @cached_property
    def _rows(self) -> Tensor:
        return self._encoder.weight.T.contiguous()

    @cached_property
    def _norms(self) -> Tensor:
        return self._rows.norm(dim=1)

    def watch(self, clean_streams: Tensor, vectors: Tensor) -> None:
        self._streams, self._vectors = clean_streams, vectors
        self._inputs = self.dictionary.inputs(clean_streams)
        self._reach = clean_streams.new_empty(len(clean_streams), self.dictionary.d_sae)
        self._clean = clean_streams.new_empty(len(clean_streams), len(self.ids))
        for rows in self.budget.slices(len(clean_streams), self.dictionary.d_sae):
            reads = self._encoder.preactivations(self._inputs[rows])
            values, winners = reads.topk(self._k, sorted=False)
            self._clean[rows] = self._on_panel(values, winners)
            closing = self._norms + self._norms[winners].amax(1, keepdim=True)
            gaps = reads.neg_().add_(values.amin(1, keepdim=True))
            torch.div(gaps, closing.clamp_(min=1e-30), out=self._reach[rows])

    def changes(self, contexts: Tensor, streams: Tensor) -> Tensor:
        inputs = self.dictionary.inputs(streams)
        sizes = (BOUND_MARGIN * (inputs - self._inputs[contexts]).norm(dim=1) + 1e-6).tolist()
        values = inputs.new_empty(len(inputs), self._k)
        winners = contexts.new_empty(len(inputs), self._k)
        unbounded, start = [], 0
        distinct, counts = contexts.unique_consecutive(return_counts=True)
        for context, count in zip(distinct.tolist(), counts.tolist(), strict=True):
            rows = slice(start, start := start + count)
            within = self._reach[context].numpy() <= max(sizes[rows])
            contenders = torch.from_numpy(within.nonzero()[0])
            if not self._k <= len(contenders) <= MOST_CONTENDERS * len(within):
                unbounded += range(rows.start, rows.stop)
                continue
            weights = self._rows.index_select(0, contenders)
            reads = torch.addmm(self._encoder.bias[contenders], inputs[rows], weights.T)
            values[rows], places = reads.topk(self._k, sorted=False)
            winners[rows] = contenders[places]
        for part in self.budget.slices(len(unbounded), self.dictionary.d_sae):
            reads = self._encoder.preactivations(inputs[unbounded[part]])
            values[unbounded[part]], winners[unbounded[part]] = reads.topk(self._k, sorted=False)
        return self._sizes(contexts, self._on_panel(values, winners))

    def _on_panel(self, values: Tensor, winners: Tensor) -> Tensor:
        found = values.new_zeros(len(values), len(self.ids) + 1)
        return found.scatter_(1, self._columns[winners], values.relu())[:, :-1]


def panel_of(dictionary: Dictionary, ids: Tensor, budget: Budget) -> Panel:
    encoder = dictionary.encoder
    if encoder is not None and encoder.k is None:
        return ColumnwisePanel(dictionary, ids, budget)
    # A GPU does one large product sooner than a small one for each context.
    if encoder is not None and ids.is_cpu:
        return TopKPanel(dictionary, ids, budget)
    return Panel(dictionary, ids, budget)
