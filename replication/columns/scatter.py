"""`direct_path_scatter`: the direct path, with the blocks that it skips taken as noise.

The blocks between the sites pass a steering vector on and scatter a part of it. That part points
another way in every context, so it is treated as isotropic noise, and only its size is predicted:
from how strongly the MLPs' input weights read the vector, and how much the blocks write in the
clean contexts. No block is run.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.special import ndtr

from replication.columns.chunk import Chunk, Columns
from replication.load.sae import Dictionary
from replication.steer.selection import Ids

# The one fitted number: chosen on a GPT-2 dictionary other than the shipped one.
SCATTER = 0.8


def measure_scatter(chunk: Chunk) -> Columns:
    """The sum over the panel of P(it fires in the feature's contexts) P(|direct + noise| > t).

    For a panel feature with encoder w, direct = v . w, and the noise is normal with deviation
    SCATTER (v's size as the MLPs read it) (the share that the blocks write) |w| / sqrt(width).
    """
    clean, added, threshold = chunk.clean, chunk.added, chunk.study.threshold
    panel, device = clean.panel, added.directions.device
    before, after = clean.streams.values()
    written = (after - before).norm(dim=1) / before.norm(dim=1)
    scale = _input_scale(panel.dictionary, after).to(device)
    encoders = panel.dictionary.W_enc[:, panel.ids] * scale
    noise_per_size = encoders.norm(dim=0) / len(encoders) ** 0.5
    sites = clean.inputs.steered.site, clean.inputs.downstream_site
    readers = clean.inputs.model.mlp_inputs(*(int(site.depth) for site in sites))
    fires = clean.activations["downstream"].fires[:, panel.ids.cpu().numpy()].tocsr()

    def expected_collateral(rows: slice) -> dict[str, Tensor]:
        sizes = added.coefficients[rows].abs().quantile(0.5, dim=1, keepdim=True)
        vectors, contexts = sizes * added.directions[rows], added.contexts[rows]
        scattered = SCATTER * _read_size(vectors, readers) * written[contexts].mean(1).to(device)
        noise = (scattered[:, None] * noise_per_size).clamp(min=1e-12)
        direct = vectors @ encoders
        crosses = ndtr((direct - threshold) / noise) + ndtr((-direct - threshold) / noise)
        firing_rates = torch.from_numpy(_firing_rates(fires, contexts)).to(device)
        return {"direct_path_scatter": (firing_rates * crosses).sum(1)}

    widest = max(encoders.shape[1], *(reader.shape[1] for reader in readers), 1)
    return chunk.in_slices(widest, expected_collateral)


def _firing_rates(fires: Any, contexts: Ids) -> Any:
    """For each row of `contexts`, the share of them in which each panel feature fires."""
    rows, count = contexts.shape
    weights = np.full(contexts.size, 1 / count, np.float32)
    starts = np.arange(rows + 1) * count
    averaging = sparse.csr_array((weights, contexts.ravel(), starts), (rows, fires.shape[0]))
    return (averaging @ fires).toarray()


def _input_scale(dictionary: Dictionary, streams: Tensor) -> Tensor:
    """The mean factor by which an SAE rescales a stream before it encodes."""
    rescaled: Tensor = dictionary.sae.run_time_activation_norm_fn_in(streams)
    return (rescaled.std(1) / streams.std(1)).mean()


def _read_size(vectors: Tensor, readers: list[Tensor]) -> Tensor:
    """Each vector's norm as the weights read it, where a typical direction keeps its norm."""
    if not readers:
        return vectors.square().sum(1).sqrt()
    read = torch.stack([(vectors @ weight).square().sum(1) for weight in readers]).sum(0)
    typical = torch.stack([weight.norm() ** 2 for weight in readers]).sum() / vectors.shape[1]
    return torch.sqrt(read / typical)
