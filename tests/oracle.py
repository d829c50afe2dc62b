"""Whole hooked forward passes, with logits. They share no code with the product."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import pdist
from torch.nn.functional import cosine_similarity
from transformers import AutoModelForCausalLM


class Steering:
    clamps = False
    """Whether alpha is the level that the feature's activation is moved to."""

    def steer(self, tokens, feature, panel, alpha=1.0, visible=False):
        """The size of each panel feature's change, and the clean and steered logits."""
        own, clean, clean_logits = self.forward(tokens)
        coefficient = alpha - own[:, [feature]] if self.clamps else alpha
        vector = (coefficient * self.steered.W_dec[feature]).detach()
        _, steered, logits = self.forward(tokens, vector - visible * vector.mean(-1, keepdim=True))
        return (steered - clean)[:, panel].abs(), clean_logits, logits


class Oracle(Steering):
    """The notebook's method: TransformerLens, on weights that really are centred."""

    def __init__(self, model, steered, downstream, processed=True, device="cpu"):
        """`steered` and `downstream` are sae_lens SAEs."""
        from transformer_lens.model_bridge import TransformerBridge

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


class PlainOracle(Steering):
    """Torch hooks on the Hugging Face model. Set `steered` and `downstream` to its SAEs."""

    def __init__(self, model, hooks, middle=None):
        """`middle` names a block's attention, the factor on its output, and the norm after it."""
        self.model, self.hooks, self.middle = model, hooks, middle

    @staticmethod
    def load(folder):
        model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        return model.float().eval().requires_grad_(False)

    def _blocks(self):
        count = self.model.config.get_text_config(decoder=True).num_hidden_layers
        lists = [m for m in self.model.modules() if isinstance(m, torch.nn.ModuleList)]
        ran = set()
        with ExitStack() as hooks:
            for block in (block for blocks in lists for block in blocks if block is not None):
                hooks.enter_context(block.register_forward_pre_hook(lambda m, _: ran.add(m)))
            self.model(torch.ones(1, 2).long(), use_cache=False)
        return next(blocks for blocks in lists if len(blocks) in (count, 4) and blocks[0] in ran)

    def streams(self, tokens, push=0, at=-1):
        """The stream at each hook, and the logits, at the positions that are pushed."""
        blocks, seen = self._blocks(), []

        def pushed(stream, by):
            stream = stream.clone()
            stream[:, at] += by
            return stream

        def visit(stream, by):
            stream = pushed(stream.reshape(*tokens.shape, stream.shape[-1]), by).view_as(stream)
            seen.append(stream.reshape(*tokens.shape, -1)[:, at].clone())
            return stream

        def on_input(module, by):
            def hook(_, args, kwargs):
                if args:
                    return (visit(args[0], by), *args[1:]), kwargs
                return args, kwargs | {"hidden_states": visit(kwargs["hidden_states"], by)}

            return module.register_forward_pre_hook(hook, with_kwargs=True)

        def on_output(module, change):
            def hook(_, __, out):
                return change(out) if torch.is_tensor(out) else (change(out[0]), *out[1:])

            return module.register_forward_hook(hook)

        with ExitStack() as hooks:
            for name, by in zip(self.hooks, (push, 0), strict=True):
                block = blocks[int(name.split(".")[1])]
                if name.endswith("pre"):
                    hooks.enter_context(on_input(block, by))
                elif name.endswith("post"):
                    hooks.enter_context(on_output(block, lambda out, by=by: visit(out, by)))
                else:
                    attention, factor, norm = self.middle
                    scaled = by / factor
                    writer = block.get_submodule(attention)
                    hooks.enter_context(on_output(writer, lambda out, by=scaled: pushed(out, by)))
                    hooks.enter_context(on_input(block.get_submodule(norm), 0))
            logits = self.model(tokens, use_cache=False).logits[:, at]
        return *seen, logits

    def ignores_the_mean(self, tokens):
        """Whether a constant that is added to the whole steered stream changes no logit."""
        stream, _, clean = self.streams(tokens, at=slice(None))
        shifted = self.streams(tokens, stream.std(), at=slice(None))[-1]
        return bool((shifted - clean).norm() < 1e-3 * (clean - clean.mean()).norm())

    def forward(self, tokens, push=0):
        first, second, logits = self.streams(torch.as_tensor(tokens), push)
        config = self.model.config.get_text_config(decoder=True).to_dict()
        caps = [key for key in config if "logit" in key and "cap" in key and "attn" not in key]
        if not any(config[key] for key in caps):
            logits = logits - logits.mean(-1, keepdim=True)
        return self.steered.encode(first), self.downstream.encode(second), logits


def damage(oracle, tokens, spaced, direction, promoted, dose=0.4, centred=False):
    """One direction's columns, from a PlainOracle. The contexts `spaced` give the stream's norm."""
    tokens, later = torch.as_tensor(tokens), slice(1, None)
    stream, clean = (
        oracle.streams(torch.as_tensor(spaced), at=later)[0],
        oracle.streams(tokens, at=later)[-1],
    )
    norm = (stream - centred * stream.mean(-1, keepdim=True)).norm(dim=-1).mean()
    seen = direction - centred * direction.mean()
    steered = oracle.streams(tokens, dose * norm * direction / seen.norm(), later)[-1]
    before, after = (logits.double().log_softmax(-1) for logits in (clean, steered))
    kl = (before.exp() * (before - after)).sum(-1).mean(1)
    gains = (after.exp() - before.exp())[..., promoted].mean((0, 1)).sort().values
    gain = gains.sum().item()
    return {
        "damage": kl.mean().item(),
        "damage_se": stats.sem(kl),
        "loss_rise": (before - after)[:, :-1].gather(2, tokens[:, 2:, None]).mean().item(),
        "on_target": gain,
        "on_target_per_damage": gain / kl.mean().item(),
        "broad_per_damage": gains[:-1].sum().item() / kl.mean().item(),
    }


def assert_damage_matches(oracle, table, folder, dose=0.4, suffix="", centred=False):
    tokens, every = (np.load(folder / "selection.npz")[key] for key in ("damage_tokens", "tokens"))
    spaced = every[:: max(1, len(every) // 64)][:64, : tokens.shape[1]]
    promoted = np.load(folder / "details.npz")["promoted"]
    for number, row in table.iterrows():
        direction = oracle.steered.W_dec[int(row["feature"])].detach()
        expected = damage(oracle, tokens, spaced, direction, promoted[number], dose, centred)
        found = {name: row[name + suffix] for name in expected}
        assert found == pytest.approx(expected, rel=2e-3, abs=2e-5)


def count_range(changes, threshold=0.05, rounding=1e-4):
    """The least and most that collateral can be, if changes near the threshold go either way."""
    return tuple(
        (changes > threshold + slack).sum(1).double().mean().item()
        for slack in (rounding, -rounding)
    )


def assert_rows_match(oracle, table, folder, alpha=1.0, rounding=1e-4):
    """Recompute each row from `selection.npz` alone."""
    chosen = np.load(folder / "selection.npz")
    families = json.loads((folder / "manifest.json").read_text())["study"]["measure"]
    assert table["collateral"].max() > 1
    for row in table.itertuples():
        tokens = chosen["tokens"][chosen["contexts"][row.Index]]
        changes, clean, steered = oracle.steer(tokens, row.feature, chosen["panel"], alpha)
        least, most = count_range(changes, rounding=rounding)
        assert least - 1e-9 <= row.collateral <= most + 1e-9
        if "null_share" in table:
            visible = oracle.steer(tokens, row.feature, chosen["panel"], alpha, visible=True)[0]
            least, most = count_range(visible, rounding=rounding)
            assert least - 1e-9 <= row.collateral_visible <= most + 1e-9
        for name, value in labels(changes, clean, steered, row.collateral).items():
            if ("downstream" if name.startswith("downstream") else "labels") in families:
                assert getattr(row, name) == pytest.approx(value, rel=20 * rounding), name


def assert_fresh_rows_match(oracle, table, folder, rounding=1e-4):
    """Recompute screened rows, on all the fresh contexts."""
    chosen = np.load(folder / "selection.npz")
    assert table["fresh_collateral"].max() > 0
    for row in table.itertuples():
        found = oracle.steer(chosen["fresh_tokens"], row.feature, chosen["fresh_panel"], row.alpha)
        least, most = count_range(found[0], rounding=rounding)
        assert least - 1e-9 <= row.fresh_collateral <= most + 1e-9
        expected = labels(*found, row.fresh_collateral)
        expected["kl_per_effect"] = expected["kl"] / expected["effect"]
        for name, value in expected.items():
            if "pairwise" not in name:
                assert getattr(row, f"fresh_{name}") == pytest.approx(value, rel=20 * rounding), (
                    name
                )


def labels(changes, clean, steered, collateral):
    """One feature's, from what `steer` gives."""
    change = (steered - clean).double()
    cosines = cosine_similarity(change, change.mean(0, keepdim=True))
    pairs = 1 - pdist(change.cpu(), "cosine")
    before, after = (logits.double().log_softmax(-1) for logits in (clean, steered))
    sizes = change.norm(dim=1).cpu().numpy()
    moves = changes.double().cpu().numpy()
    found = {
        "effect": sizes.mean(),
        "effect_cv": stats.variation(sizes, ddof=1),
        "stability": cosines.mean().item(),
        "stability_abs": cosines.abs().mean().item(),
        "pairwise_cosine": pairs.mean(),
        "pairwise_cosine_abs": abs(pairs).mean(),
        "kl": (before.exp() * (before - after)).sum(1).mean().item(),
        "collateral_per_effect": collateral / sizes.mean(),
        "downstream_l2": np.linalg.norm(moves, axis=1).mean(),
        "downstream_effective_count": np.mean(
            [np.exp(stats.entropy(row)) if row.any() else 1 for row in moves]
        ),
    }
    return found | {"downstream_l2_per_effect": found["downstream_l2"] / sizes.mean()}
