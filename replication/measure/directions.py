"""The damage of a caller's own directions, which needs no SAE."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.errors import ReplicationError, cause
from replication.measure.damage import Steerable, measure_baseline, measure_damage
from replication.measure.inputs.contexts import cut_contexts, take_contexts
from replication.measure.inputs.model_files import ModelSource
from replication.measure.inputs.sites import Site
from replication.measure.null_direction import visible_units
from replication.study.load import ResolvedStudy


def measure_directions(
    directions: Any, hook: str, resolved: ResolvedStudy, device: torch.device
) -> tuple[dict[str, NDArray[Any]], pd.DataFrame]:
    """Their columns, with their names as `direction`; and those of random directions."""
    study, given, site = resolved.study, resolved.objects, Site.of(hook, "hook")
    source = ModelSource(study.model, study.revision, given.get("model"))
    site.check_within(source.block_count, "hook: it")
    source.check_context_length(study.context_tokens)
    tokenizer = source.load_tokenizer(given.get("tokenizer"))
    cutting = study.corpus, tokenizer, study.cut, study.context_tokens, study.bos is not False
    # A run draws from so many contexts. A shorter corpus will do, if it has enough for damage.
    tokens = torch.tensor(list(islice(cut_contexts(*cutting), study.contexts)))
    if len(tokens) < study.damage_contexts:
        take_contexts(*cutting, study.damage_contexts)  # It says what would help.
    model = source.load(device)
    model.check_tokens(tokens)
    model.locate([site])
    names, rows = _as_rows(directions, model.d_model)
    for name, unit in zip(names, visible_units(rows, model), strict=True):
        if not unit.any():
            raise ReplicationError(
                f"direction {name}: all its entries are equal, and {model.label} cannot see such "
                "a vector, since LayerNorm removes the stream's mean"
            )
    subject = Steerable(model, tokenizer, site, tokens, study)
    subject.check()
    columns = measure_damage(subject, rows.to(device), "Steering")
    return {"direction": pd.Index(names).to_numpy()} | columns, measure_baseline(subject)


def _as_rows(directions: Any, width: int) -> tuple[list[Any], Tensor]:
    """From one vector, several, or a mapping of names to vectors."""
    if not isinstance(directions, Mapping):
        is_one = not hasattr(directions, "__len__") or not any(map(_has_entries, directions))
        directions = dict(enumerate([directions] if is_one else directions))
    if not directions:
        raise ReplicationError("directions: none is given")
    rows = []
    for name, vector in directions.items():
        try:
            row = torch.as_tensor(vector).detach().cpu().double().squeeze()
        except (TypeError, ValueError, RuntimeError) as error:
            raise ReplicationError(f"direction {name}: not numbers: {cause(error)}") from error
        if row.shape != (width,):
            raise ReplicationError(
                f"direction {name}: its shape is {tuple(row.shape)}, and the stream is {width} wide"
            )
        if not 0 < row.norm() < torch.inf:
            raise ReplicationError(f"direction {name}: it is all zeros, or holds NaN or infinity")
        rows.append(row / row.norm())
    return list(directions), torch.stack(rows)


def _has_entries(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
