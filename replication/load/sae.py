"""An SAE, in one form for all the ways in which the same function can be stored."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch
from sae_lens import SAE, GatedSAE, JumpReLUSAE, StandardSAE, TopKSAE
from torch import Tensor
from torch.nn.functional import embedding_bag

from replication.device.digest import digest
from replication.device.largest import largest
from replication.load.sae_files import read_sae
from replication.load.sites import Site

# These say where an SAE lies and came from, and nothing of what it computes.
PROVENANCE_KEYS = ("device", "dtype", "metadata")


def load_dictionary(
    source: str, role: str, device: torch.device, given: Any = None
) -> "Dictionary":
    """`given` is a loaded SAE, for which `source` is only a name."""
    label = f"{role} SAE '{source}'"
    return Dictionary(read_sae(source if given is None else given, label, device), label)


@dataclass(frozen=True)
class Encoder:
    """Pre-activations x W + b, of which a feature keeps those that are positive and that win.

    They win by passing the feature's threshold, if there are thresholds, and by being among the
    k largest, if there is a k. ReLU, JumpReLU, gated and TopK SAEs are all of this form.
    """

    weight: Tensor
    bias: Tensor
    threshold: Tensor | None = None
    k: int | None = None

    def preactivations(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.weight)

    def activate_(self, preactivations: Tensor) -> Tensor:
        """Turn pre-activations into activations, in place."""
        if self.k is not None:
            values, winners = largest(preactivations, self.k)
            preactivations.zero_().scatter_(1, winners, values)
        if self.threshold is not None:
            preactivations.mul_(preactivations > self.threshold)
        return preactivations.relu_()

    def narrowed(self, features: Tensor) -> "Encoder":
        """The encoder of these features alone. Under TopK there is none."""
        assert self.k is None
        threshold = None if self.threshold is None else self.threshold[features]
        return Encoder(self.weight[:, features].contiguous(), self.bias[features], threshold)


class Dictionary:
    """An SAE of our own in float32. Decoder norms that it divides out are folded in."""

    def __init__(self, sae: SAE[Any], label: str) -> None:
        self.sae: Any = sae.eval().requires_grad_(False)
        if getattr(sae.cfg, "rescale_acts_by_decoder_norm", False):
            sae.fold_W_dec_norm()
            sae.cfg.rescale_acts_by_decoder_norm = False
        self.label = label
        self.W_dec: Tensor = sae.W_dec.data
        self.d_sae: int = sae.cfg.d_sae
        self.metadata: Any = sae.cfg.metadata

    @cached_property
    def site(self) -> Site:
        return Site.of(self.metadata.hook_name, self.label)

    @cached_property
    def digest(self) -> str:
        """Settings at their defaults are left out, so a new one in sae_lens changes nothing."""
        config = self.sae.cfg
        settings = {
            field.name: getattr(config, field.name)
            for field in fields(config)
            if field.name not in PROVENANCE_KEYS and getattr(config, field.name) != field.default
        }
        return digest([config.architecture(), settings, self.site], self.sae.state_dict())

    @cached_property
    def encoder(self) -> Encoder | None:
        """None for an architecture of another form, which sae_lens then encodes."""
        sae = self.sae
        if type(sae) is StandardSAE:
            return Encoder(sae.W_enc.data, sae.b_enc.data)
        if type(sae) is JumpReLUSAE:
            return Encoder(sae.W_enc.data, sae.b_enc.data, threshold=sae.threshold.data)
        if type(sae) is TopKSAE:
            return Encoder(sae.W_enc.data, sae.b_enc.data, k=sae.cfg.k)
        if type(sae) is GatedSAE:
            # The gate x W + b_gate opens where the magnitude x W exp(r) + b_mag passes this.
            scale = sae.r_mag.data.exp()
            return Encoder(sae.W_enc.data * scale, sae.b_mag.data, sae.b_mag - sae.b_gate * scale)
        return None

    @property
    def W_enc(self) -> Tensor:  # noqa: N802
        """The weights that give each feature's activation, a column a feature."""
        return self.sae.W_enc.data if self.encoder is None else self.encoder.weight

    @property
    def normalizes(self) -> bool:
        """Whether it rescales each stream before it encodes, so that its inputs are not linear."""
        return bool(self.sae.cfg.normalize_activations != "none")

    def inputs(self, streams: Tensor) -> Tensor:
        """What the encoder's weights are applied to."""
        inputs: Tensor = self.sae.process_sae_in(streams)
        return inputs

    def encode(self, streams: Tensor) -> Tensor:
        if self.encoder is None:
            return Tensor.to_dense(self.sae.encode(streams))
        return self.encoder.activate_(self.encoder.preactivations(self.inputs(streams)))

    def decode(self, activations: Tensor, rows: Tensor, features: Tensor) -> Tensor:
        """The streams that the latest `encode` rebuilds. The others say where it is not 0."""
        if self.encoder is None:
            return torch.as_tensor(self.sae.decode(activations))
        starts = torch.searchsorted(rows, torch.arange(len(activations), device=rows.device))
        weights = activations[rows, features]
        summed = embedding_bag(features, self.W_dec, starts, mode="sum", per_sample_weights=weights)
        rebuilt: Tensor = self.sae.run_time_activation_norm_fn_out(summed + self.sae.b_dec)
        return rebuilt
