"""How much the watched downstream features change, with no more encoding than that needs."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from replication.device.budget import Budget
from replication.device.largest import largest
from replication.load.sae import Dictionary, Encoder
from replication.steer.batches import SteeredPairs

# Past this many floats, the directions' pre-activations are not kept.
MOST_DIRECTION_READS = 1 << 27
# Room for rounding in the bound on which features can enter the top k.
BOUND_MARGIN = 1.01
# Past this share of the dictionary, picking out the contenders costs more than encoding it all.
MOST_CONTENDERS = 0.15


class Changes(NamedTuple):
    """Each panel feature's change from its clean context, with a row for each pair."""

    steered: Tensor
    direct: Tensor
    """If the vector skipped the blocks, and was added to the clean downstream stream."""
    visible: Tensor | None = None
    """If the vector had no mean. None unless the model ignores the stream's mean."""


class Panel:
    """The panel's activations, from the whole dictionary's. Subclasses are faster, and as exact.

    `watch` names the contexts and the directions that the next batches refer to by number.
    """

    def __init__(self, dictionary: Dictionary, ids: Tensor, budget: Budget) -> None:
        self.dictionary, self.ids, self.budget = dictionary, ids, budget
        self._width = dictionary.d_sae

    def watch(self, clean_streams: Tensor, directions: Tensor) -> None:
        self._streams = clean_streams
        parts = self.budget.slices(len(clean_streams), self._width)
        self._clean = torch.cat([self._encode(clean_streams[rows]) for rows in parts])

    def changes(self, batch: SteeredPairs, with_visible: bool) -> Changes:
        """The batch's values are the steered streams, as the SAE reads them."""
        activations = self._activations(batch, with_visible)
        return Changes(*activations.sub_(self._clean.index_select(0, batch.contexts)))

    def _activations(self, batch: SteeredPairs, with_visible: bool) -> Tensor:
        found = batch.values.new_empty(2 + with_visible, len(batch.values), len(self.ids))
        for rows in self.budget.slices(len(batch.values), self._width):
            for kind, activations in enumerate(self._encode_kinds(batch.of(rows), with_visible)):
                found[kind, rows] = activations
        return found

    def _kinds_of_stream(self, batch: SteeredPairs, with_visible: bool) -> list[Tensor]:
        """Those of `Changes`.

        The blocks ignore a vector's mean and the skip connection carries it, so the stream less
        that mean is exactly the stream that a vector with no mean would give.
        """
        streams = [batch.values, self._streams[batch.contexts] + batch.vectors]
        return [*streams, batch.values - batch.means] if with_visible else streams

    def _encode_kinds(self, batch: SteeredPairs, with_visible: bool) -> list[Tensor]:
        return list(map(self._encode, self._kinds_of_stream(batch, with_visible)))

    def _encode(self, streams: Tensor) -> Tensor:
        return self.dictionary.encode(streams).index_select(1, self.ids)


class LinearPanel(Panel):
    """Pre-activations are linear, so one matrix product serves all three kinds of stream.

    Unless features compete, as under TopK, only the panel's columns are encoded.
    """

    def __init__(
        self, dictionary: Dictionary, encoder: Encoder, ids: Tensor, budget: Budget
    ) -> None:
        super().__init__(dictionary, ids, budget)
        self._encoder = encoder.narrowed(ids) if encoder.k is None else encoder
        self._width = len(self._encoder.bias)
        self._reads_of_ones = self._encoder.weight.sum(0)
        self._directions = torch.empty(0)
        self._direction_reads: Tensor | None = None
        # Under TopK, the features outside the panel all go to one spare column.
        self._columns = ids.new_full((dictionary.d_sae,), len(ids))
        self._columns[ids] = torch.arange(len(ids), device=ids.device)

    def watch(self, clean_streams: Tensor, directions: Tensor) -> None:
        if directions is not self._directions:
            self._direction_reads = None
        self._streams, self._directions = clean_streams, directions
        self._clean_reads = self._reads(clean_streams)
        self._clean = self._activate_clean()

    def _activate_clean(self) -> Tensor:
        return self._activate_(self._clean_reads.clone())

    def _encode_kinds(self, batch: SteeredPairs, with_visible: bool) -> list[Tensor]:
        if self.dictionary.normalizes:
            return super()._encode_kinds(batch, with_visible)
        direct = self._clean_reads.index_select(0, batch.contexts)
        if len(self._directions) * self._width > MOST_DIRECTION_READS:
            direct += batch.vectors @ self._encoder.weight
        else:
            if self._direction_reads is None:
                self._direction_reads = self._directions @ self._encoder.weight
            direct.addcmul_(
                batch.coefficients, self._direction_reads.index_select(0, batch.features)
            )
        reads = [self._reads(batch.values), direct]
        if with_visible:
            reads.append(torch.addcmul(reads[0], batch.means, self._reads_of_ones, value=-1))
        return list(map(self._activate_, reads))

    def _encode(self, streams: Tensor) -> Tensor:
        return self._activate_(self._reads(streams))

    def _reads(self, streams: Tensor) -> Tensor:
        return self._encoder.preactivations(self.dictionary.inputs(streams))

    def _activate_(self, reads: Tensor) -> Tensor:
        if self._encoder.k is None:
            return self._encoder.activate_(reads)
        return self._on_panel(*largest(reads, self._encoder.k))

    def _on_panel(self, values: Tensor, winners: Tensor) -> Tensor:
        found = values.new_zeros(*values.shape[:-1], len(self.ids) + 1)
        return found.scatter_(-1, self._columns[winners], values.relu())[..., :-1]


class BoundedPanel(LinearPanel):
    """Under TopK, only the *contenders* are encoded: features that could enter a context's top k.

    A change of size r in the input moves a pre-activation by at most r |w|. So a feature j can
    overtake a clean winner only if its own pre-activation plus r |w_j| reaches the k-th one less
    r max |w_winner|.
    """

    @cached_property
    def _rows(self) -> Tensor:
        return self._encoder.weight.T.contiguous()

    @cached_property
    def _norms(self) -> Tensor:
        norms: Tensor = self._rows.norm(dim=1)
        return norms

    def _activate_clean(self) -> Tensor:
        assert self._encoder.k is not None
        self._k = self._encoder.k
        values, winners = largest(self._clean_reads, self._k)
        self._kth, self._winners_norm = values.amin(1), self._norms[winners].amax(1)
        return self._on_panel(values, winners)

    def _activations(self, batch: SteeredPairs, with_visible: bool) -> Tensor:
        contexts, kinds = batch.contexts, self._kinds_of_stream(batch, with_visible)
        inputs = self.dictionary.inputs(torch.stack(kinds, dim=1))
        clean_inputs = self.dictionary.inputs(self._streams[contexts])
        moves = (inputs - clean_inputs[:, None]).norm(dim=2).amax(1)
        sizes = (BOUND_MARGIN * moves + 1e-5).tolist()
        values = inputs.new_zeros(len(inputs), len(kinds), self._k)
        winners = contexts.new_zeros(len(inputs), len(kinds), self._k)
        unbounded: list[int] = []
        distinct, counts = contexts.unique_consecutive(return_counts=True)
        ends = counts.cumsum(0).tolist()
        for context, start, end in zip(distinct.tolist(), [0, *ends], ends, strict=False):
            contenders = self._contenders(context, max(sizes[start:end]))
            if not self._k <= len(contenders) <= MOST_CONTENDERS * self._width:
                unbounded += range(start, end)
                continue
            weights = self._rows.index_select(0, contenders)
            reads = torch.nn.functional.linear(
                inputs[start:end], weights, self._encoder.bias.index_select(0, contenders)
            )
            values[start:end], places = reads.topk(self._k, sorted=False)
            winners[start:end] = contenders.take(places)
        found = self._on_panel(values.transpose(0, 1), winners.transpose(0, 1))
        if unbounded:
            found[:, unbounded] = super()._activations(batch.of(unbounded), with_visible)
        return found

    def _contenders(self, context: int, size: float) -> Tensor:
        highest = torch.add(self._clean_reads[context], self._norms, alpha=size)
        lowest = self._kth[context].item() - size * self._winners_norm[context].item()
        return torch.from_numpy((highest.numpy() >= lowest).nonzero()[0])


def floats_per_context(dictionary: Dictionary, size: int) -> int:
    """The most that a panel of this size keeps for each context that it watches."""
    is_topk = dictionary.encoder is not None and dictionary.encoder.k is not None
    return 2 * (dictionary.d_sae if is_topk else min(size, dictionary.d_sae))


def panel_of(dictionary: Dictionary, ids: Tensor, budget: Budget) -> Panel:
    encoder = dictionary.encoder
    if encoder is None:
        return Panel(dictionary, ids, budget)
    # A GPU does one large product sooner than a small one for each context.
    if encoder.k is not None and ids.is_cpu:
        return BoundedPanel(dictionary, encoder, ids, budget)
    return LinearPanel(dictionary, encoder, ids, budget)
