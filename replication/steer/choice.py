"""Replay is used only where it gives the plain backend's numbers, on this model and these sites."""

import time

import torch
from torch import Tensor
from torch.nn.functional import normalize

from replication.errors import ReplicationError, cause
from replication.load.inputs import Inputs
from replication.progress import say
from replication.run_folder.manifest import BackendChoice
from replication.steer.backend import Backend
from replication.steer.batches import MOST_VECTORS_IN_A_ROW
from replication.steer.plain import Plain
from replication.steer.replay import CannotReplayError, Replay
from replication.study.schema import Study

# Of the plain result's norm. Rounding alone gives 1e-6 on GPT-2, and up to 1e-4 on Pythia-70M.
TOLERANCE = 5e-4
# Of the stream's norm: so large that a vector which does not land, or leaks, cannot hide.
LARGE_VECTOR = 0.5
# Replay steers whole rows, and the plain backend these places in them.
COMPARED = [0, MOST_VECTORS_IN_A_ROW // 2 + 1, MOST_VECTORS_IN_A_ROW - 1]


def choose_backend(inputs: Inputs, study: Study) -> tuple[Backend, BackendChoice]:
    model = inputs.model
    # Padding, if there is any, is where a model may treat one context unlike another.
    most_padded = int((inputs.tokens == inputs.end_of_text).sum(1).argmax())
    tokens = inputs.tokens[[most_padded - 1, most_padded]].to(model.device)
    arguments = (model, inputs.steered.site, inputs.downstream_site, tokens[0], study.reads_logits)

    plain = Plain(*arguments)
    start = time.perf_counter()
    records = plain.record(tokens)
    vectors = _trial_vectors(inputs, study, plain.clean_streams(records)[0])
    clean, steered = _results(plain, records, vectors[:, COMPARED], slice(None))
    if not all(result.isfinite().all() for result in clean + steered):
        raise ReplicationError(f"{model.label} gives NaN or infinite values in float32")
    passes = len(tokens) * (1 + len(steered) * len(COMPARED))
    seconds_per_pass = (time.perf_counter() - start) / passes

    try:
        replay = Replay(*arguments)
        our_clean, our_steered = _results(replay, replay.record(tokens), vectors, COMPARED)
        clean_error, error = largest_error(our_clean, clean), largest_error(our_steered, steered)
        if clean_error <= TOLERANCE and error <= TOLERANCE:
            return replay, BackendChoice(name=replay.name, error=max(clean_error, error))
        reason = f"it misses a plain forward pass by {max(clean_error, error):.2g} of its norm"
    except CannotReplayError as problem:
        reason = str(problem)
    except torch.OutOfMemoryError:
        raise
    except Exception as problem:  # An architecture's own code may raise anything.
        reason = f"its blocks raise {type(problem).__name__}: {cause(problem)}"
    reason = f"replay does not work on this model: {reason}"
    say(f"Going on with plain forward passes, since {reason}.")
    say(_expected_time(study, len(steered), seconds_per_pass))
    return plain, BackendChoice(name=plain.name, reason=reason)


def _trial_vectors(inputs: Inputs, study: Study, streams: Tensor) -> Tensor:
    """A full row of decoder rows for each stream: at the study's alpha and large, in turn."""
    count = len(streams) * MOST_VECTORS_IN_A_ROW
    features = torch.linspace(0, inputs.steered.d_sae - 1, count).long().to(streams.device)
    rows = inputs.steered.W_dec[features].view(len(streams), MOST_VECTORS_IN_A_ROW, -1)
    vectors = rows * (1.0 if isinstance(study.alpha, str) else study.alpha)
    sizes = LARGE_VECTOR * streams.norm(dim=1)[:, None, None]
    vectors[:, 1::2] = sizes * normalize(rows[:, 1::2], dim=-1)
    return vectors


def _results(
    backend: Backend, records: Tensor, vectors: Tensor, places: list[int] | slice
) -> tuple[list[Tensor], list[Tensor]]:
    """All that a run would read of a backend: clean, and steered by the vectors at `places`."""
    contexts = torch.arange(len(records), device=records.device)
    clean = list(backend.clean_streams(records))
    steered = [backend.steer(records, contexts, vectors, to_end=False)[:, places]]
    if backend.end_width:
        end_states = backend.steer(records, contexts, vectors, to_end=True)[:, places]
        clean.append(backend.logits(backend.clean_end_states(records)))
        steered.append(backend.logits(end_states.flatten(0, 1)))
    return clean, steered


def largest_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """The largest distance between two results, as a share of the expected one's norm."""
    shares = [
        ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1).clamp(min=1e-30)).max()
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return torch.stack(shares).max().item()


def _expected_time(study: Study, sweeps: int, seconds_per_pass: float) -> str:
    clean_pass = study.contexts * seconds_per_pass
    per_feature = sweeps * 3 * study.group_size * seconds_per_pass
    if study.features == "all":
        hundred = _spoken(100 * per_feature)
        return f"Expect about {_spoken(clean_pass)}, and {hundred} for each 100 features."
    count = study.features if isinstance(study.features, int) else len(study.features)
    return f"Expect about {_spoken(clean_pass + count * per_feature)}."


def _spoken(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
