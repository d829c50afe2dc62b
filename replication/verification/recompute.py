"""A run's rows, computed again from its model and SAEs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.errors import ReplicationError
from replication.judge.evidence import Evidence
from replication.load.model import centre
from replication.progress import say, track
from replication.run_folder import store
from replication.run_folder.manifest import MEASUREMENT
from replication.steer.selection import choose_directions
from replication.study.schema import NOTHING_VISIBLE
from replication.verification import firings, values
from replication.verification.passes import ReferenceModel, choose_reference
from replication.verification.reload import Reloaded, check_hashes, check_tokens, reload
from replication.verification.result import Check, Verification
from replication.verification.values import Bounded

# Room for the last digits of a number that was written as text.
WRITTEN_WITHIN = 1e-9
ROW_COLUMNS = ["feature", "column", "stated", "recomputed", "low", "high", "agrees"]


def recompute(
    evidence: Evidence,
    features: Sequence[int],
    all_contexts: bool,
    given: Mapping[str, Any],
    device: torch.device,
) -> Verification:
    """Check the hashes and, if they hold, the rows of these features."""
    assert evidence.manifest is not None
    say(f"Loading what {evidence.path} measured.")
    run = reload(evidence.path, evidence.manifest, given, device)
    checks, unchecked = check_hashes(run)
    if all(check.passed for check in checks):
        _refuse_misfits(run, evidence.path)
        of_tokens, reasons = check_tokens(run)
        checks, unchecked = [*checks, *of_tokens, _check_rows(run, evidence)], unchecked + reasons
    if not all(check.passed for check in checks):
        return Verification(str(evidence.path), checks, [*unchecked, "any number in its table"])
    places = [run.arrays["features"].tolist().index(feature) for feature in features]
    return _Recomputation(run, evidence, places, all_contexts, checks, unchecked).verification()


def _refuse_misfits(run: Reloaded, path: Path) -> None:
    """Refuse weights and arrays that cannot be run together, which no honest folder holds."""
    study, model = run.study, run.model
    for sae in run.saes.values():
        if sae.W_dec.shape[1] != model.d_model or sae.site.block >= len(model.blocks):
            raise ReplicationError(f"{sae.label} does not fit {model.label}")
    count = run.arrays.get("features", np.empty(0)).size
    shapes = {
        "tokens": ((study.contexts, study.context_tokens), model.d_vocab),
        "features": ((count,), run.saes["steered"].d_sae),
        "contexts": ((count, 3 * study.group_size), study.contexts),
    }
    if downstream := run.saes.get("downstream"):
        shapes["panel"] = (min(study.panel, downstream.d_sae),), downstream.d_sae
    if "damage_tokens" in run.arrays:
        length = min(study.damage_tokens, study.context_tokens)
        shapes["damage_tokens"] = (study.damage_contexts, length), model.d_vocab
    for name, (shape, end) in shapes.items():
        array = run.arrays.get(name, np.empty(0))
        if array.shape != shape or array.dtype.kind != "i" or ((array < 0) | (array >= end)).any():
            raise ReplicationError(
                f"{path / store.SELECTION}: {name}: the run's study calls for whole numbers "
                f"from 0 to {end - 1}, in the shape {shape}"
            )


def _check_rows(run: Reloaded, evidence: Evidence) -> Check:
    """The table has a row for each feature that was steered, and the study's number of them."""
    assert run.manifest.findings is not None
    ids, asked = evidence.table.numbers("feature").tolist(), run.study.features
    if ids != run.arrays["features"].tolist():
        return Check("features", False, f"the table's are not those of {store.SELECTION}.")
    asked = run.manifest.findings.eligible if asked == "all" else asked
    if asked not in (ids, len(ids)):
        return Check("features", False, f"the table's {len(ids)} are not what the study asks for.")
    return Check("features", True, f"the table has the {len(ids)} that the study asks for.")


@dataclass
class _Recomputation:
    """Each step adds what it finds to `checks`, `unchecked` and `rows`."""

    run: Reloaded
    evidence: Evidence
    places: list[int]
    """Of the chosen rows in the table."""
    all_contexts: bool
    checks: list[Check]
    unchecked: list[str]
    rows: list[tuple[Any, ...]] = field(default_factory=list)

    def verification(self) -> Verification:
        table = self.evidence.table
        self._geometry()
        self._firings()
        if "downstream" in self.run.saes:
            self._collateral()
        if "damage" in table:
            self._damage()
        rows = pd.DataFrame(self.rows, columns=ROW_COLUMNS)
        self.unchecked += [
            f"any column but {', '.join(rows['column'].unique())}",
            "which features were sampled",
            "the folder's other files; `replication check` judges the table anew",
        ]
        if others := len(table) - len(self.places):
            self.unchecked.insert(0, f"the other {others} rows, but for what is said of all above")
        notes = [self.passes.note]
        if rows["recomputed"].isna().any():
            notes.append(
                "A value shown as - is only bounded, by the contexts that were read. "
                "--all-contexts reads the rest."
            )
        return Verification(
            f"{len(self.places)} of the {len(table)} rows of {self.evidence.path}, recomputed",
            self.checks,
            self.unchecked,
            rows.sort_values("feature", kind="stable", ignore_index=True),
            notes,
        )

    def _array(self, name: str) -> Tensor:
        if name not in self.run.arrays:
            raise ReplicationError(f"{self.evidence.path}: its .npz files lack '{name}'")
        return torch.from_numpy(self.run.arrays[name])

    @cached_property
    def passes(self) -> ReferenceModel:
        run, sites = self.run, [sae.site for sae in self.run.saes.values()]
        sample = self._array("tokens")[:2]
        return choose_reference(run.model, sites, bool(run.study.centred), sample)

    @cached_property
    def directions(self) -> Tensor:
        decoder = self.run.saes["steered"].W_dec
        return choose_directions(decoder, self.run.arrays["features"], self.run.study)

    @cached_property
    def read(self) -> Tensor:
        """The contexts that are run unsteered, in rising order."""
        if self.all_contexts:
            return torch.arange(self.run.study.contexts)
        read: Tensor = self._array("contexts")[self.places].unique()
        return read

    @cached_property
    def clean(self) -> dict[str, Tensor]:
        """Each SAE's stream at the final token of those."""
        parts = list(values.batches(self._array("tokens")[self.read]))
        found = [self.passes.streams(part) for part in track(parts, "Clean passes")]
        by_site = (torch.cat(streams)[:, 0] for streams in zip(*found, strict=True))
        return dict(zip(self.run.saes, by_site, strict=True))

    def _encoded(self, role: str, streams: Tensor, features: Tensor) -> Bounded:
        return values.activations(self.run.saes[role].sae, streams, features, self.passes.rounding)

    def _agrees(self, column: str, found: Bounded, places: Any) -> Tensor:
        stated = torch.tensor(self.evidence.table.numbers(column)[places])
        return (stated >= found.low - WRITTEN_WITHIN) & (stated <= found.high + WRITTEN_WITHIN)

    def _add_row(self, place: int, column: str, found: Bounded) -> None:
        feature, stated = self.run.arrays["features"][place], self.evidence.table.numbers(column)
        low, value, high = (part.item() for part in found)
        agrees = bool(self._agrees(column, found, place))
        self.rows.append((feature, column, stated[place], value, low, high, agrees))

    def _check_column(self, column: str, found: Bounded) -> None:
        """A column that is known for every row of the table."""
        differing = (~self._agrees(column, found, slice(None))).nonzero()[:, 0].tolist()
        count = len(found.value)
        finding = f"{count - len(differing)} of all {count} rows agree."
        for place in differing[:1]:
            finding += (
                f" Feature {self.run.arrays['features'][place]} has "
                f"{self.evidence.table.numbers(column)[place]:.5g}, not {found.value[place]:.5g}."
            )
        self.checks.append(Check(column, not differing, finding))

    def _geometry(self) -> None:
        study, decoder = self.run.study, self.run.saes["steered"].W_dec
        own = None if study.directions == "random" else self._array("features")
        found = {"crowding": values.crowding(self.directions, decoder, own, study.neighbours)}
        if "null_share" in self.evidence.table:
            found["null_share"] = values.null_share(self.directions)
        for column, of_all in found.items():
            self._check_column(column, of_all)
            for place in self.places:
                self._add_row(place, column, of_all.at(place))

    def _firings(self) -> None:
        study, features, faults, drawn = self.run.study, self._array("features"), [], 0
        chosen = self._encoded("steered", self.clean["steered"], features[self.places])
        for number, place in enumerate(self.places):
            found, own = chosen.at(slice(None), number), self._array("contexts")[place]
            on_all = firings.on_all_contexts(found, self.read, own, study)
            self._add_row(place, "frequency", values.frequency(on_all))
            self._add_row(place, "act_mag", on_all.mean())
            is_drawn = firings.is_seeded_draw(on_all, own, int(features[place]), study)
            drawn += is_drawn is not None
            if fault := firings.fault_in_order(found, self.read, own):
                faults.append(f"feature {features[place]} {fault}.")
            elif is_drawn is False:
                faults.append(f"feature {features[place]} lacks those that the seed draws.")
        finding = f"each row has its most and least active of the {len(self.read)} that were read."
        if drawn:
            finding += f" For {drawn} of them, the seed's whole draw was repeated."
        self.checks.append(Check("contexts", not faults, faults[0] if faults else finding))
        if undrawn := len(self.places) - drawn:
            self.unchecked.append(
                f"the seed's draw of contexts for {undrawn} of these rows, whose firings are not "
                "all known"
            )
        if self.all_contexts:
            self._check_column("frequency", self._frequencies("steered").at(features))

    def _frequencies(self, role: str) -> Bounded:
        """Of all an SAE's features, over the contexts that were read."""
        every = torch.arange(self.run.saes[role].d_sae)
        totals = torch.zeros(3, len(every), dtype=torch.float64)
        for part in self.clean[role].split(values.ROWS_AT_A_TIME):
            totals += len(part) * torch.stack(values.frequency(self._encoded(role, part, every)))
        return Bounded(*totals / len(self.read))

    def _collateral(self) -> None:
        study, table, panel = self.run.study, self.evidence.table, self._array("panel")
        self._check_panel(panel)
        if isinstance(study.alpha, str) or study.clamp != "none":
            alphas = table.numbers("alpha")
            self.unchecked.append("that the column alpha follows the study's rule")
        else:
            alphas = np.full(len(table), study.alpha)
        for place in track(self.places, "Steered passes"):
            own = self._array("contexts")[place]
            clean = {
                role: one[torch.searchsorted(self.read, own)] for role, one in self.clean.items()
            }
            coefficients = torch.full((len(own), 1), float(alphas[place]))
            if study.clamp != "none":
                feature = self._array("features")[[place]]
                coefficients -= self._encoded("steered", clean["steered"], feature).value
            vectors = {"collateral": coefficients.to(self.directions) * self.directions[place]}
            if "collateral_visible" in table:
                vectors["collateral_visible"] = centre(vectors["collateral"])
            before = self._encoded("downstream", clean["downstream"], panel)
            for column, added in vectors.items():
                streams = values.steered_streams(self.passes, self._array("tokens")[own], added)
                after = self._encoded("downstream", streams, panel)
                self._add_row(place, column, values.collateral(before, after, study.threshold))

    def _check_panel(self, panel: Tensor) -> None:
        if len(panel.unique()) < len(panel):
            self.checks.append(Check("panel", False, "it has a feature twice."))
        elif self.all_contexts:
            found = self._frequencies("downstream")
            is_right = bool(found.low.index_fill(0, panel, 0).max() <= found.high[panel].min())
            finding = f"its features are {'' if is_right else 'not '}those that fire most often."
            self.checks.append(Check("panel", is_right, finding))
        elif len(panel) < self.run.saes["downstream"].d_sae:
            self.unchecked.append("the choice of the panel, which takes --all-contexts")

    def _damage(self) -> None:
        run, tokens = self.run, self._array("damage_tokens")
        self.unchecked.append("the choice of the contexts of damage")
        if run.manifest.measurement == MEASUREMENT:
            openings = self._array("tokens")[:, : tokens.shape[1]]
            if run.study.cut == "padded":
                openings = openings[openings[:, -1] != run.tokenizer.eos_token_id]
            rows, ignores_mean = self.directions[self.places].double(), run.model.can_centre
            units = normalize(rows - ignores_mean * rows.mean(1, keepdim=True), dim=1).float()
            if ignores_mean:
                units *= (values.null_share(rows).value < NOTHING_VISIBLE).to(units)[:, None]
            stream_norm = values.stream_norm(self.passes, openings, ignores_mean)
            vectors = run.study.dose * stream_norm * units
        else:
            vectors = self._array("steering_vector")[self.places].to(run.model.device)
            self.unchecked.append("the vectors of damage, which another release scaled its own way")
        found = values.damage(self.passes, tokens, vectors)
        for number, place in enumerate(self.places):
            self._add_row(place, "damage", found.at(number))
