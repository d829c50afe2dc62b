"""`direct_path_scatter`: the direct path, with the blocks that it skips taken as noise.

The blocks between the sites pass a push on and scatter a part of it. That part points another way
in every context, so it is treated as isotropic noise, and only its size is predicted: from how
strongly the MLPs' input weights read the push, and how much the blocks write in the clean contexts.
No block is run.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding
from torch.special import ndtr

from replication.measure.collateral import Panel
from replication.measure.inputs.load import Setup

# The one fitted number: chosen on a GPT-2 dictionary other than the shipped one.
SCATTER = 0.8


class ScatterModel:
    def __init__(self, setup: Setup, panel: Panel, steered_stream: Tensor) -> None:
        self._panel, self._d_model = panel, setup.model.d_model
        self._encoders = setup.downstream.sae.W_enc[:, panel.ids]
        self._encoder_norms = self._encoders.norm(dim=0)
        self._written = (panel.stream - steered_stream).norm(dim=1) / steered_stream.norm(dim=1)
        between = range(setup.steered.site.block, setup.downstream.site.block)
        mlps: Iterable[Any] = (
            getattr(setup.model.bridge.blocks[layer], "mlp", None) for layer in between
        )
        self._readers = [mlp.W_in for mlp in mlps if hasattr(mlp, "W_in")]
        self._typical_read = sum(weight.norm() ** 2 for weight in self._readers) / self._d_model

    def expected_collateral(self, contexts: Tensor, pushes: Tensor, threshold: float) -> Tensor:
        """For each push: the panel features that fire on its contexts and would cross the line."""
        size = pushes.norm(dim=1)
        if self._readers:
            read = torch.cat([pushes @ weight for weight in self._readers], dim=1)
            size = read.norm(dim=1) / self._typical_read**0.5
        scattered = SCATTER * size * self._written[contexts].mean(1).to(size.device)
        spread = (scattered[:, None] * self._encoder_norms / self._d_model**0.5).clamp(min=1e-12)
        direct = pushes @ self._encoders
        crosses = ndtr((direct - threshold) / spread) + ndtr((-direct - threshold) / spread)
        fires = embedding(contexts, self._panel.activations).ne_(0).mean(1)
        return torch.sum(fires.to(size.device) * crosses, dim=1)
