"""Any causal architecture of transformers, built tiny, measured, and held to plain hooks."""

import json
import warnings
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer

from tests.builders import VOCABULARY, fitted_sae, measured, randomize, save_corpus, word_tokenizer
from tests.oracle import PlainOracle, assert_damage_matches, assert_rows_match

WIDTH, BLOCKS, CONTEXTS, TOKENS = 32, 4, 24, 10
WORDS = word_tokenizer(VOCABULARY)
MOST_PARAMETERS = 30_000_000
# Each value, under every name that some configuration has for it.
TINY = [
    (WIDTH, "hidden_size d_model n_embd emb_dim embedding_size word_embed_proj_dim embedding_dim"),
    (WIDTH, "attention_hidden_size lru_width input_embedding_size output_embedding_size d_embed"),
    (BLOCKS, "num_hidden_layers n_layer n_layers num_layers decoder_layers num_decoder_layers"),
    (BLOCKS, "num_blocks"),
    (4, "num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads"),
    (4, "num_decoder_attention_heads swa_num_attention_heads linear_num_value_heads index_n_heads"),
    (2, "num_key_value_heads num_global_key_value_heads linear_num_key_heads"),
    (8, "head_dim global_head_dim v_head_dim swa_head_dim kv_channels d_head dim_head d_kv"),
    (8, "linear_key_head_dim linear_value_head_dim index_head_dim attention_head_size"),
    (48, "intermediate_size ffn_dim n_inner d_ff dff decoder_ffn_dim ffn_hidden_size d_inner"),
    (48, "intermediate_size_mlp dim_ff dense_intermediate_size feed_forward_size"),
    (16, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    (16, "moe_shared_expert_intermediate_size expert_ffn_hidden_size kv_lora_rank q_lora_rank"),
    (4, "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num"),
    (2, "num_experts_per_tok moe_topk moe_k top_k_experts"),
    (1, "n_group topk_group n_groups mamba_n_groups first_k_dense_replace"),
    (4, "qk_rope_head_dim qk_nope_head_dim rotary_dim"),
    (8, "mamba_d_head mamba_head_dim mamba_n_heads mamba_num_heads hidden_size_per_layer_input"),
    (4, "state_size mamba_d_state ssm_state_size chunk_size mamba_chunk_size"),
    (64, "mamba_d_ssm encoder_hash_byte_group_vocab"),
    (2, "num_experts_per_token swa_num_key_value_heads"),
    (1, "num_expert_group n_shared_experts"),
    (4, "linear_num_heads"),
    (8, "linear_head_dim"),
    ({}, "per_layer_config"),
    (4, "sliding_window window_size attention_window_size attention_chunk_size"),
    (VOCABULARY, "vocab_size vocab_size_per_layer_input"),
    (0, "bos_token_id eos_token_id pad_token_id num_kv_shared_layers"),
    (True, "is_decoder"),
]
LATENT_ATTENTION = {"num_key_value_heads": 4, "head_dim": 4, "qk_head_dim": 8}
# What does not follow from the names alone.
SPECIAL = {
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "mamba2": {"num_heads": 8},
    "bamba": {"attn_layer_indices": [1]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * BLOCKS},
    "zaya": {"num_experts_per_tok": 1},
    "zamba": {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": 16},
    "zamba2": {"attention_hidden_size": 2 * WIDTH, "hybrid_layer_ids": [2, 3]},
    "xmod": {"default_language": "en_XX"},
}
# A run looks for the null direction in the first block, and so finds none in these.
FIRST_BLOCK_DIFFERS = ("modernbert-decoder", "rwkv")
PRE = ("blocks.1.hook_resid_pre", "blocks.2.hook_resid_post")
MID = ("blocks.0.hook_resid_mid", "blocks.2.hook_resid_pre")


class UnbuildableError(Exception):
    pass


def _tiny_keys(config):
    stated = config.to_dict()
    keys = {key: value for value, names in TINY for key in names.split() if key in stated}
    if stated.get("kv_lora_rank"):
        keys |= {key: value for key, value in LATENT_ATTENTION.items() if key in stated}
    depth = getattr(config, "num_hidden_layers", None)
    for key, value in stated.items():
        if isinstance(value, list) and len(value) == depth and key not in keys:
            # One block of each kind, where a list gives each block's.
            kinds = list(dict.fromkeys(map(json.dumps, value)))
            keys[key] = [json.loads(kinds[n * len(kinds) // BLOCKS]) for n in range(BLOCKS)]
    for name in config.sub_configs:
        if (part := getattr(config, name, None)) is not None:
            keys[name] = part.to_dict() | _tiny_keys(part)
    return keys


def save_tiny_model(folder, kind, **overrides):
    torch.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            make = CONFIG_MAPPING[kind]
            config = make(**_tiny_keys(make()) | SPECIAL.get(kind, {}) | overrides)
            with torch.device("meta"):
                size = AutoModelForCausalLM.from_config(config).num_parameters()
            if size > MOST_PARAMETERS:
                raise ValueError(f"it has {size:,} parameters")
            randomize(AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
            if config.sub_configs:  # The text model alone would save a configuration without them.
                config.save_pretrained(folder)
            WORDS.save_pretrained(folder)
            model = PlainOracle.load(folder)
            if not model(torch.ones(2, TOKENS).long(), use_cache=False).logits.isfinite().all():
                raise ValueError("its logits are not finite")
    except Exception as error:
        raise UnbuildableError(" ".join(f"{type(error).__name__}: {error}".split())) from error
    return model


@dataclass
class TinyStudy:
    """A model, with SAEs fitted to the streams that the oracle reads."""

    folder: object
    oracle: PlainOracle

    @classmethod
    def save(cls, folder, model, hooks=PRE, middle=None):
        """`model` is the one that `save_tiny_model` put in `folder / "model"`."""
        texts = save_corpus(folder / "corpus.txt", CONTEXTS, TOKENS, TOKENS).read_text()
        words = [[int(word[1:]) for word in text.split()] for text in texts.splitlines()]
        tokens = torch.tensor([[0, *row[:-1]] for row in words])
        oracle = PlainOracle(model, hooks, middle)
        try:
            streams = oracle.streams(tokens)[:2]
            assert all(stream.std(0).min() > 0 for stream in streams)
        except Exception:  # The run must then be refused, and needs SAEs to get that far.
            streams = torch.randn(2, CONTEXTS, WIDTH)
        raw = {"model_from_pretrained_kwargs": {"center_writing_weights": False}}
        for role, hook, stream in zip(("steered", "downstream"), hooks, streams, strict=True):
            setattr(oracle, role, fitted_sae(stream, hook_name=hook, **raw))
            getattr(oracle, role).save_model(folder / role)
        return cls(folder, oracle)

    def measure(self, name="run", **options):
        """Hold a run's first and last rows to the oracle, and return its choice of backend."""
        keys = {key: self.folder / key for key in ("model", "steered", "downstream")}
        sizes = {"contexts": CONTEXTS, "context_tokens": TOKENS, "group_size": 4, "features": 40}
        corpus = {"file": str(self.folder / "corpus.txt"), "longer_than": 0}
        # A good share of the stream, so that counts are neither all nothing nor all the panel.
        stream = (
            self.oracle.steered.b_dec.norm() + self.oracle.steered.W_enc.norm(dim=0).mean() ** -1
        )
        alpha = 0.3 * float(stream / self.oracle.steered.W_dec.norm(dim=1).mean())
        out = self.folder / name
        # For some architectures transformers puts a tokenizer of its own in the saved one's place.
        words = patch.object(AutoTokenizer, "from_pretrained", lambda *_, **__: WORDS)
        with words:
            table, manifest = measured(
                **keys | sizes | options, corpus=corpus, alpha=alpha, out=out, cache=False
            )
        assert_rows_match(self.oracle, table.iloc[np.r_[:2, -2:0]], out, alpha)
        is_blind = self.oracle.ignores_the_mean(torch.arange(TOKENS)[None])
        is_blind &= self.oracle.model.config.model_type not in FIRST_BLOCK_DIFFERS
        assert ("collateral_visible" in table) == is_blind
        if "damage" in table:
            assert_damage_matches(self.oracle, table.iloc[[0, -1]], out, centred=is_blind)
        return manifest.findings.backend
