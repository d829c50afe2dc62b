"""A fast way to steer is used only where it gives the numbers of plain forward passes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.errors import ReplicationError, cause
from replication.load.inputs import Inputs
from replication.progress import say
from replication.steer.backend import Backend, Plain
from replication.steer.batches import MOST_VECTORS_IN_A_ROW
from replication.steer.replay import Replay
from replication.study.schema import Study

Way = TypeVar("Way")

# Of the plain result's norm. Rounding alone gives 1e-6 on GPT-2, and up to 1e-4 on Pythia-70M.
TOLERANCE = 5e-4
# Of the stream's norm: so large that a vector which does not land, or leaks, cannot hide.
LARGE_VECTOR = 0.5
# Replay steers whole rows, and the plain backend these places in them.
COMPARED = [0, MOST_VECTORS_IN_A_ROW // 2 + 1, MOST_VECTORS_IN_A_ROW - 1]


@dataclass(frozen=True)
class Choice(Generic[Way]):
    """The way of steering that is used."""

    way: Way
    error: float | None
    """Its distance from the plain results, unless it is the plain way."""
    reason: str | None
    """Why the faster ways before it do not work."""


def first_that_agrees(
    fast_ways: Mapping[str, Callable[[], Way]], plain: Way, results: Callable[[Way], list[Tensor]]
) -> Choice[Way]:
    """The first fast way whose results are the plain way's, or else the plain way."""
    expected = results(plain)
    reasons: list[str] = []
    if not all(result.isfinite().all() for result in expected):
        raise ReplicationError("the model gives NaN or infinite values in float32")
    for name, build in fast_ways.items():
        try:
            way = build()
            if (error := _largest_error(results(way), expected)) <= TOLERANCE:
                return Choice(way, error, "; ".join(reasons) or None)
            reason = f"it misses a plain forward pass by {error:.2g} of its norm"
        except torch.OutOfMemoryError:
            raise
        except Exception as problem:  # An architecture's own code may raise anything.
            reason = cause(problem)
        reasons.append(f"{name} does not work on this model: {reason}")
    return Choice(plain, None, "; ".join(reasons))


def choose_backend(inputs: Inputs, study: Study) -> Choice[Backend]:
    """Replay if it works, and otherwise plain passes, from the steered site on if they can be."""
    model = inputs.model
    # Padding, if there is any, is where a model may treat one context unlike another.
    most_padded = int((inputs.tokens == inputs.end_of_text).sum(1).argmax())
    tokens = inputs.tokens[[most_padded - 1, most_padded]].to(model.device)
    arguments = (model, inputs.steered.site, inputs.downstream_site, tokens[0], study.reads_logits)
    fast_ways: dict[str, Callable[[], Backend]] = {
        "replay": partial(Replay, *arguments),
        "skipping the lower blocks": partial(Plain, *arguments, skips=True),
    }
    results = partial(_trial_results, inputs, study, tokens)
    plain: Backend = Plain(*arguments)
    choice = first_that_agrees(fast_ways, plain, results)
    if choice.reason:
        say(f"Going on with plain forward passes, which are slower, since {choice.reason}.")
    return choice


def _trial_results(inputs: Inputs, study: Study, tokens: Tensor, backend: Backend) -> list[Tensor]:
    """All that a run would read of a backend, on these contexts: clean and steered."""
    records, contexts = backend.record(tokens), torch.arange(len(tokens), device=tokens.device)
    results = list(backend.clean_streams(records))
    vectors = _trial_vectors(inputs, study, results[0])

    def steered(to_end: bool) -> Tensor:
        if isinstance(backend, Replay):
            return backend.steer(records, contexts, vectors, to_end)[:, COMPARED].flatten(0, 1)
        return backend.steer(records, contexts, vectors[:, COMPARED], to_end).flatten(0, 1)

    results.append(steered(to_end=False))
    if backend.end_width:
        results += map(backend.logits, (backend.clean_end_states(records), steered(to_end=True)))
    return results


def _trial_vectors(inputs: Inputs, study: Study, streams: Tensor) -> Tensor:
    """A full row of decoder rows for each stream: at the study's alpha and large, in turn."""
    count = len(streams) * MOST_VECTORS_IN_A_ROW
    features = torch.linspace(0, inputs.steered.d_sae - 1, count).long().to(streams.device)
    rows = inputs.steered.W_dec[features].view(len(streams), MOST_VECTORS_IN_A_ROW, -1)
    vectors = rows * (1.0 if isinstance(study.alpha, str) else study.alpha)
    sizes = LARGE_VECTOR * streams.norm(dim=1)[:, None, None]
    vectors[:, 1::2] = sizes * normalize(rows[:, 1::2], dim=-1)
    return vectors


def _largest_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """The largest distance between two results, as a share of the expected one's norm."""
    shares = [
        ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1).clamp(min=1e-30)).max()
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return torch.stack(shares).max().item()
