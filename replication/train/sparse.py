"""sae_lens's training losses, computed on the CPU from only the features that fire.

About one feature in fifty fires on a token, so five of a step's six matrix products are nearly all
zeros. Only the encoder's forward product is needed whole.
"""

from collections.abc import Callable
from typing import Any

import torch
from sae_lens import TopKTrainingSAE
from sae_lens.saes.sae import TrainStepInput, TrainStepOutput
from torch import Tensor
from torch.nn.functional import embedding_bag

# When more than this share of the activations is not zero, whole products are faster.
DENSEST = 0.1


class _Firings:
    """The places at which a batch's activations, tokens by features, are not zero."""

    def __init__(self, feature_acts: Tensor) -> None:
        tokens, features = feature_acts.shape
        self.tokens, self.features = feature_acts.nonzero().T.contiguous()
        self.values = feature_acts[self.tokens, self.features]
        self.token_starts = torch.searchsorted(self.tokens, torch.arange(tokens + 1))
        ordered, self.order = self.features.sort(stable=True)
        self.feature_starts = torch.searchsorted(ordered, torch.arange(features + 1))

    def by_token(self, values: Tensor, rows: Tensor) -> Tensor:
        """A @ rows, where A holds these values at the firings."""
        return _weighted_sums(rows, self.features, self.token_starts, values)

    def by_feature(self, values: Tensor, rows: Tensor) -> Tensor:
        """A.T @ rows."""
        tokens = self.tokens[self.order]
        return _weighted_sums(rows, tokens, self.feature_starts, values[self.order])


def _weighted_sums(rows: Tensor, ids: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return embedding_bag(ids, rows.detach(), starts[:-1], mode="sum", per_sample_weights=weights)


class _Encode(torch.autograd.Function):
    """(x @ W_enc) at the firings, given as `known`. Only W_enc gets a gradient."""

    @staticmethod
    def forward(context: Any, weights: Tensor, x: Tensor, known: Tensor, at: _Firings) -> Tensor:
        context.x, context.at = x, at
        return known

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return context.at.by_feature(gradient, context.x).T, None, None, None


class _Decode(torch.autograd.Function):
    """A @ W_dec."""

    @staticmethod
    def forward(context: Any, values: Tensor, weights: Tensor, at: _Firings) -> Tensor:
        context.values, context.weights, context.at = values.detach(), weights.detach(), at
        return at.by_token(context.values, weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        at, weights = context.at, context.weights
        with torch.enable_grad():  # embedding_bag's own gradient is a dot product for each firing.
            values = context.values.clone().requires_grad_()
            (of_values,) = torch.autograd.grad(at.by_token(values, weights), values, gradient)
        return of_values, at.by_feature(context.values, gradient), None


_encode: Callable[..., Tensor] = _Encode.apply
_decode: Callable[..., Tensor] = _Decode.apply


def sparse_forward_pass(sae: Any, step_input: TrainStepInput) -> Any:
    """In place of `sae.training_forward_pass`, with the same loss and gradients.

    The loss is the squared error, plus L1 of the activations times decoder norms for a ReLU SAE,
    or the loss of its dead features for a TopK one.
    """
    x, dead = step_input.sae_in, step_input.dead_neuron_mask
    is_topk = isinstance(sae, TopKTrainingSAE)
    if not x.is_cpu:
        return type(sae).training_forward_pass(sae, step_input)
    with torch.no_grad():
        feature_acts, hidden_pre = sae.encode_with_hidden_pre(x)
    if feature_acts.count_nonzero() > DENSEST * feature_acts.numel():
        return type(sae).training_forward_pass(sae, step_input)

    at = _Firings(feature_acts)
    norms = sae.W_dec.norm(dim=1).gather(0, at.features)
    # TopK multiplies by the decoder's norms to choose, and divides by them again to decode.
    known = at.values / norms.detach() if is_topk else at.values
    bias = (sae.b_enc - sae.b_dec @ sae.W_enc.detach()).gather(0, at.features)
    values = _encode(sae.W_enc, x - sae.b_dec.detach(), known - bias.detach(), at) + bias
    sae_out = _decode(values, sae.W_dec, at) + sae.b_dec
    loss = (sae_out - x).square().sum()
    if not is_topk:
        loss = loss + step_input.coefficients["l1"] * (values * norms).sum()
    elif dead is not None and dead.any():
        loss = loss + _dead_features_loss(sae, x, (x - sae_out).detach(), dead)
    return TrainStepOutput(x, sae_out, feature_acts, hidden_pre, loss / len(x), losses={})


def _dead_features_loss(sae: Any, x: Tensor, residual: Tensor, dead: Tensor) -> Tensor:
    """How badly the largest dead features rebuild what the live ones miss (Gao et al. 2024)."""
    encoder, decoder, most = sae.W_enc[:, dead], sae.W_dec[dead], x.shape[1] // 2
    reads = (x - sae.b_dec) @ encoder + sae.b_enc[dead]
    if len(decoder) > most:
        largest = (reads * decoder.norm(dim=1)).topk(most, sorted=False).indices
        reads = torch.zeros_like(reads).scatter(1, largest, reads.gather(1, largest))
    weight = sae.cfg.aux_loss_coefficient * min(1, len(decoder) / most)
    error: Tensor = weight * (reads @ decoder - residual).square().sum()
    return error
