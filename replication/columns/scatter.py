"""`direct_path_scatter`: the direct path, with the blocks that it skips taken as noise.

The blocks between the sites pass a steering vector on and scatter a part of it. That part points
another way in every context, so it is treated as isotropic noise, and only its size is predicted:
from how strongly the MLPs' input weights read the vector, and how much the blocks write in the
clean contexts. No block is run.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.special import ndtr

from replication.columns.chunk import Columns, FeatureGroup

# The one fitted number: chosen on a GPT-2 dictionary other than the shipped one.
SCATTER = 0.8


def measure(group: FeatureGroup) -> Columns:
    """The sum over the panel of P(it fires in the feature's contexts) P(|direct + noise| > t).

    For a panel feature with encoder w, direct = v . w, and the noise is normal with deviation
    SCATTER (v's size as the MLPs read it) (the share that the blocks write) |w| / sqrt(width).
    """
    activations, panel = group.watched.activations, group.watched.panel
    clean, threshold, device = group.unsteered.clean, group.study.threshold, group.vectors.device
    written = (clean.downstream - clean.steered).norm(dim=1) / clean.steered.norm(dim=1)
    encoders = panel.dictionary.W_enc[:, panel.ids] * _input_scale(group)
    noise_per_size = encoders.norm(dim=0) / len(encoders) ** 0.5
    sites = group.inputs.steered.site, group.inputs.downstream_site
    readers = group.inputs.model.mlp_inputs(*(int(site.depth) for site in sites))
    fires = activations.fires[:, panel.ids.cpu().numpy()].tocsr()

    def expected_collateral(rows: slice) -> dict[str, Tensor]:
        vectors, contexts = group.vectors[rows], group.contexts[rows]
        scattered = SCATTER * _read_size(vectors, readers) * written[contexts].mean(1).to(device)
        noise = (scattered[:, None] * noise_per_size).clamp(min=1e-12)
        direct = vectors @ encoders
        crosses = ndtr((direct - threshold) / noise) + ndtr((-direct - threshold) / noise)
        starts = np.arange(0, contexts.size + 1, contexts.shape[1])
        weights = np.full(contexts.size, 1 / contexts.shape[1], np.float32)
        averaging = sparse.csr_array(
            (weights, contexts.ravel(), starts), (len(vectors), len(written))
        )
        firing_rates = torch.from_numpy((averaging @ fires).toarray()).to(device)
        return {"direct_path_scatter": (firing_rates * crosses).sum(1)}

    widest = max(encoders.shape[1], *(reader.shape[1] for reader in readers), 1)
    return group.in_slices(widest, expected_collateral)


def _input_scale(group: FeatureGroup) -> Tensor:
    """The mean factor by which the downstream SAE rescales a stream before it encodes."""
    streams: Tensor = group.unsteered.clean.downstream
    rescaled: Tensor = group.watched.panel.dictionary.sae.run_time_activation_norm_fn_in(streams)
    return (rescaled.std(1) / streams.std(1)).mean().to(group.vectors.device)


def _read_size(vectors: Tensor, readers: list[Tensor]) -> Tensor:
    """Each vector's norm as the weights read it, where a typical direction keeps its norm."""
    if not readers:
        return vectors.square().sum(1).sqrt()
    read = torch.stack([(vectors @ weight).square().sum(1) for weight in readers]).sum(0)
    typical = torch.stack([weight.norm() ** 2 for weight in readers]).sum() / vectors.shape[1]
    return torch.sqrt(read / typical)
