"""The notebook's method: whole hooked forward passes, with logits, and none of the engine."""

import torch
from transformer_lens.model_bridge import TransformerBridge


class Oracle:
    def __init__(self, model, steered, downstream, processed=True, device="cpu"):
        """`steered` and `downstream` are sae_lens SAEs."""
        self.steered, self.downstream = steered, downstream
        self.bridge = TransformerBridge.boot_transformers(str(model), device=device)
        self.bridge.enable_compatibility_mode(disable_warnings=True, no_processing=not processed)
        self.hooks = [sae.cfg.metadata.hook_name for sae in (steered, downstream)]

    @torch.no_grad()
    def forward(self, tokens, push=0):
        """At the final token: each SAE's activations, and the logits."""
        seen = []

        def add_push(stream, hook):
            stream = stream.clone()
            stream[:, -1] += push
            return stream

        def keep(stream, hook):
            seen.append(stream[:, -1])

        # The bridge's hook_resid_mid is the MLP's input alone; attention's output joins the stream.
        hooks = [(self.hooks[0].replace("resid_mid", "attn_out"), add_push)]
        hooks += [(name, keep) for name in self.hooks]
        logits = self.bridge.run_with_hooks(
            torch.as_tensor(tokens, device=self.steered.device), fwd_hooks=hooks
        )
        return self.steered.encode(seen[0]), self.downstream.encode(seen[1]), logits[:, -1].clone()

    def steer(self, tokens, feature, panel, alpha=1.0):
        """The size of each panel feature's change, and the clean and steered logits."""
        _, clean, clean_logits = self.forward(tokens)
        _, steered, logits = self.forward(tokens, alpha * self.steered.W_dec[feature].detach())
        return (steered - clean)[:, panel].abs(), clean_logits, logits


def count_range(changes, threshold=0.05, rounding=1e-4):
    """The least and most that collateral can be, if changes near the threshold go either way."""
    return tuple(
        (changes > threshold + slack).sum(1).double().mean().item()
        for slack in (rounding, -rounding)
    )
