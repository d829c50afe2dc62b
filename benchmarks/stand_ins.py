"""SAEs of the published size that fire at about the published rate, and a long corpus."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sae_lens import SAE
from torch import Tensor
from transformers import AutoModelForCausalLM, Gemma2Config, LlamaConfig

from replication.device.settings import float32_on
from replication.load.contexts import take_contexts
from replication.load.model_files import ModelSource
from replication.load.sae_files import quiet_sae_lens
from replication.load.sites import Site
from replication.study.corpus import Corpus
from replication.study.resolve import resolve_study
from replication.train.pairs import collect_streams
from replication.train.worlds import bias_for, random_texts, word_tokenizer

CONTEXTS, TEXTS = 2048, 22_000
# The stand-ins are fitted to the last eight tokens of these.
FITTED_CONTEXTS = 256
# Log-normal rates with an L0 near 70, and a third of the features eligible.
MEDIAN_RATE, RATE_SPREAD, TOP_K = 0.0012, 1.35, 64


@dataclass(frozen=True)
class Shape:
    config: Any
    hooks: list[str]
    d_sae: int
    features: int
    goal_seconds: int


LLAMA = LlamaConfig(vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8)
LARGE_SHAPES = {
    "Gemma-2-2B": Shape(
        Gemma2Config(), [f"blocks.{n}.hook_resid_post" for n in (12, 16)], 16_384, 7500, 25
    ),
    "Llama-3.1-8B": Shape(
        LLAMA, [f"blocks.{n}.hook_resid_post" for n in (16, 20)], 32_768, 3000, 60
    ),
}


def save_corpus(path: Path) -> None:
    """The shipped text, then its words shuffled into enough texts for ten times the contexts."""
    texts = Path(str(resolve_study().study.corpus.file)).read_text(encoding="utf-8").splitlines()
    words, generator = " ".join(texts).split(), random.Random(0)
    texts += [" ".join(generator.choices(words, k=55)) for _ in range(TEXTS - len(texts))]
    path.write_text("\n".join(texts), encoding="utf-8")


def save_random_model(folder: Path, corpus: Path, config: Any, device: torch.device) -> None:
    """For a machine that cannot download a model: its shape, with random weights and words."""
    torch.manual_seed(0)
    config.bos_token_id = config.eos_token_id = 0
    with device:
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    word_tokenizer(config.vocab_size).save_pretrained(folder)
    corpus.write_text("\n".join(random_texts(TEXTS, 50, 50, config.vocab_size, seed=0)))


def stand_in(stream: Tensor, hook: str, architecture: str, d_sae: int) -> SAE[Any]:
    """Random unit rows, read by their own transpose at the scale that best rebuilds the stream."""
    metadata = {"hook_name": hook, "model_from_pretrained_kwargs": {"center_writing_weights": True}}
    config = {"architecture": architecture, "d_in": stream.shape[1], "d_sae": d_sae, "k": TOP_K}
    with quiet_sae_lens():
        sae: Any = SAE.from_dict(config | {"metadata": metadata}).requires_grad_(False)
    sae.W_dec.copy_(torch.nn.functional.normalize(torch.randn_like(sae.W_dec)))
    sae.W_enc.copy_(sae.W_dec.T)
    sae.b_dec.copy_(stream.mean(0))
    centred = stream - sae.b_dec
    if architecture == "standard":
        rates = MEDIAN_RATE * (RATE_SPREAD * torch.randn(d_sae)).exp()
        sae.b_enc.copy_(bias_for(rates.clamp(1 / len(stream), 0.4), centred @ sae.W_enc))
    rebuilt = sae.encode(stream) @ sae.W_dec
    scale = (rebuilt * centred).sum() / rebuilt.square().sum()
    sae.W_enc *= scale
    sae.b_enc *= scale
    return sae


def save_studies(
    folder: Path, model: str, hooks: list[str], d_sae: int, corpus: Path, device: torch.device
) -> dict[str, Path]:
    """A study file for each SAE architecture. Those already in the folder are kept."""
    files = {name: folder / f"{name}.yaml" for name in ("standard", "topk")}
    if all(file.exists() for file in files.values()):
        return files
    torch.manual_seed(0)
    texts = Corpus(file=str(corpus))
    source = ModelSource(model)
    tokens = take_contexts(texts, source.tokenizer, "unpadded", 48, True, CONTEXTS)
    with float32_on(device):
        sites = [Site.of(hook, "benchmark") for hook in hooks]
        streams = collect_streams(source.load(device), tokens[:FITTED_CONTEXTS], sites)
    for architecture, file in files.items():
        study = {"model": model, "corpus": str(corpus)}
        for role, hook, stream in zip(("steered", "downstream"), hooks, streams, strict=True):
            study[role] = f"{architecture}-{role}"
            final = stream.unflatten(0, (FITTED_CONTEXTS, -1))[:, -8:].flatten(0, 1)
            stand_in(final, hook, architecture, d_sae).save_model(folder / study[role])
        file.write_text(json.dumps(study))
    return files
