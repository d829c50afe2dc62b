"""The damage of a caller's own directions, which needs no SAE."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from replication.columns.damage import measure_baseline, measure_damage
from replication.errors import ReplicationError, cause
from replication.load.contexts import take_contexts
from replication.load.sites import Site
from replication.load.user_model import open_model
from replication.load.vectors import visible_units
from replication.steer.dosing import DamageEvaluator
from replication.study.resolve import ResolvedStudy


def measure_directions(
    directions: Any, hook: str, resolved: ResolvedStudy, device: torch.device
) -> tuple[dict[str, NDArray[Any]], pd.DataFrame]:
    """Their columns, with their names as `direction`; and those of random directions."""
    study, site = resolved.study, Site.of_hook_or_module(hook, "hook")
    source = open_model(study.model, study.revision, resolved.objects)
    source.check_fits([site], study.context_tokens)
    tokenizer = source.tokenizer
    cutting = study.corpus, tokenizer, study.cut, study.context_tokens, study.bos is not False
    # A run draws from so many contexts. A shorter corpus will do, if it has enough for damage.
    tokens = take_contexts(*cutting, study.contexts, fewest=study.damage_contexts)
    model = source.load(device)
    model.prepare([site], tokens)
    names, rows = _as_rows(directions, model.d_model)
    for name, unit in zip(names, visible_units(rows, model), strict=True):
        if not unit.any():
            raise ReplicationError(
                f"direction {name}: all its entries are equal, and {model.label} cannot see such "
                "a vector, since LayerNorm removes the stream's mean"
            )
    evaluator = DamageEvaluator(model, tokenizer, site, tokens, study)
    evaluator.check()
    columns = measure_damage(evaluator, rows.to(device), "Steering")
    return {"direction": pd.Index(names).to_numpy()} | columns, measure_baseline(evaluator)


def _as_rows(directions: Any, width: int) -> tuple[list[Any], Tensor]:
    """Their names, and each at norm 1."""
    if not (named := _named_vectors(directions, width)):
        raise ReplicationError("directions: none is given")
    rows = []
    for name, vector in named:
        try:
            if not isinstance(vector, Tensor):
                vector = torch.from_numpy(np.asarray(vector).astype(np.float64, order="C"))
            row = vector.detach().cpu().to_dense().double().squeeze()
        except (TypeError, ValueError, RuntimeError) as error:
            raise ReplicationError(f"direction {name}: not numbers: {cause(error)}") from error
        if row.shape != (width,):
            raise ReplicationError(
                f"direction {name}: its shape is {tuple(row.shape)}, and the stream is {width} wide"
            )
        if not 0 < row.norm() < torch.inf:
            raise ReplicationError(f"direction {name}: it is all zeros, or holds NaN or infinity")
        rows.append(row / row.norm())
    return [name for name, _ in named], torch.stack(rows)


def _named_vectors(directions: Any, width: int) -> list[tuple[Any, Any]]:
    """From one vector, several, a mapping or a Series of them, or a frame."""
    if hasattr(directions, "toarray"):  # SciPy's sparse arrays.
        directions = directions.toarray()
    if hasattr(directions, "to_pandas"):  # polars, Arrow and xarray.
        directions = directions.to_pandas()
    if isinstance(directions, pd.DataFrame):
        are_columns = directions.shape[1] != width and len(directions) == width
        return list(directions.items() if are_columns else directions.iterrows())
    if isinstance(directions, Mapping):
        return list(directions.items())
    if isinstance(directions, Iterator):
        directions = list(directions)
    is_one = not np.iterable(directions) or not any(map(_has_entries, directions))
    if isinstance(directions, pd.Series):
        name = 0 if directions.name is None else directions.name
        return [(name, directions)] if is_one else list(directions.items())
    return list(enumerate([directions] if is_one else directions))


def _has_entries(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
