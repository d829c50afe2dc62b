"""The clean pass: the model and both SAEs on a set of contexts, with no steering."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from replication.device.budget import Budget
from replication.errors import ReplicationError
from replication.load.inputs import Inputs
from replication.load.model import centre
from replication.load.sae import Dictionary
from replication.progress import Stopwatch
from replication.run_folder.cache import Cache
from replication.run_folder.manifest import Health
from replication.steer.activations import FeatureActivations, TokenActivations, encode_streams
from replication.steer.backend import Backend
from replication.steer.batches import Interventions, SteeredPairs, steer_pairs
from replication.steer.panel import Changes, floats_per_context, panel_of
from replication.steer.records import Records
from replication.steer.selection import most_frequent
from replication.study.schema import ROLES


class CleanPass:
    """What steering starts from, and is compared with. Call `run` first, and `close` last."""

    def __init__(
        self,
        inputs: Inputs,
        backend: Backend,
        tokens: Tensor,
        panel_size: int,
        cache: Cache | None,
        scratch: Path,
    ) -> None:
        self.inputs, self.backend, self.tokens = inputs, backend, tokens
        self.budget = Budget.of(inputs.model.device, inputs.model.d_model)
        self._panel_size = panel_size
        spare = floats_per_context(inputs.downstream, panel_size) if inputs.downstream else 0
        self.records = Records(backend, tokens, self.budget, spare, cache, scratch)
        self.streams: dict[str, Tensor] = {}
        """The final token's stream as each SAE reads it, by role: steered and downstream."""
        self.activations: dict[str, FeatureActivations] = {}
        self.health: dict[str, Health] = {}
        self.token_activations = TokenActivations(inputs, tokens, self.budget, scratch / "firings")
        """The steered SAE's, at every position. They cost nothing until they are read."""

    def run(self, stopwatch: Stopwatch, panel_by: str = "frequency") -> None:
        """Run the model, unless its records are cached; encode the streams; choose the panel."""
        model = self.inputs.model
        home = model.device if len(self.records.spans) == 1 else "cpu"
        streams = torch.empty(len(ROLES), len(self.tokens), model.d_model, device=home)
        with stopwatch("clean pass"):
            for span, records in self.records.windows("Clean pass"):
                streams[0, span], streams[1, span] = self.clean_streams(records)
        self.streams = dict(zip(ROLES, streams, strict=True))
        with stopwatch("encoding"):
            for role, sae in self.inputs.saes.items():
                encode = partial(encode_streams, sae, self.streams[role], self.budget)
                self.activations[role], self.health[role] = self.budget.retrying(encode)
                _check_fit(sae, self.health[role])
        if sae_after := self.inputs.downstream:
            watched = self.activations["downstream"]
            scores = watched.frequency if panel_by == "frequency" else watched.values.sum(axis=0)
            ids = torch.from_numpy(most_frequent(scores, self._panel_size)).to(model.device)
            self.panel = panel_of(sae_after, ids, self.budget)

    def close(self) -> None:
        self.records.close()

    def clean_streams(self, records: Tensor) -> list[Tensor]:
        """At the steered site and at the downstream site, as the SAEs read them."""
        streams = self.backend.clean_streams(records)
        return [centre(stream) if self.inputs.centred else stream for stream in streams]

    def panel_changes(
        self, added: Interventions, stage: str, with_visible: bool = False
    ) -> Iterator[tuple[SteeredPairs, Changes]]:
        """Steer every pair, a batch at a time, and give the change in each of the panel."""
        for records, batches in self._steered(added, stage, to_end=False):
            self.panel.watch(self.clean_streams(records)[1], added.directions)
            for batch in batches:
                if self.inputs.centred:
                    # Centred weights write no mean, but nothing removes the one that a vector has.
                    batch = replace(batch, values=centre(batch.values).add_(batch.means))
                yield batch, self.panel.changes(batch, with_visible)

    def end_states(self, added: Interventions, stage: str) -> Tensor:
        """Clean and steered, by features, by their contexts, by width."""
        states = added.directions.new_empty(2, added.contexts.size, self.backend.end_width)
        for records, batches in self._steered(added, stage, to_end=True):
            for batch in batches:
                states[0, batch.pairs] = self.backend.clean_end_states(records)[batch.contexts]
                states[1, batch.pairs] = batch.values
        return states.view(2, *added.contexts.shape, -1)

    def _steered(
        self, added: Interventions, stage: str, to_end: bool
    ) -> Iterator[tuple[Tensor, Iterator[SteeredPairs]]]:
        """Each window's records, and the batches of the pairs whose contexts lie in it."""
        for span, records in self.records.windows(stage):
            in_window = replace(added, contexts=added.contexts - span.start)
            yield records, steer_pairs(self.backend, self.budget, records, in_window, to_end)


def _check_fit(dictionary: Dictionary, health: Health) -> None:
    if not health.variance_explained > 0:
        raise ReplicationError(
            f"health check failed: {dictionary.label} explains no variance "
            f"({health.variance_explained:.2f}) at {health.hook}; check its model, its hook and "
            "the setting 'centred'"
        )
