"""Build the synthetic worlds: `python -m replication.train.worlds fixtures/synthetic [SEED]`.

One tiny GPT-2 with random weights reads random words. Each world's steered SAE has decoder rows in
clusters, where a row's crowding grows with its tightness, and thresholds that give each feature a
chosen firing rate. The worlds differ in what is tied to what:

- causal: the downstream SAE reads the steered SAE's own directions, so neighbours move too.
  Rows have one norm, and tightness and firing rate are drawn apart.
- disguise: the downstream SAE reads unrelated directions, so collateral follows a row's norm alone.
  Firing rate drives both that norm and tightness.
- null: as disguise, but norm, tightness and firing rate are all drawn apart.
- invisible: as null, but a tighter row also lies further along the null direction, which the model
  cannot see and the downstream SAE reads. Crowding predicts collateral through that alone.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sae_lens import StandardSAE, StandardSAEConfig
from sae_lens.saes.sae import SAEMetadata
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from torch.nn.functional import normalize
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from replication.load.contexts import take_contexts
from replication.load.model import centre
from replication.load.model_files import ModelSource
from replication.load.sae_files import quiet_sae_lens
from replication.load.sites import Site
from replication.study.corpus import Corpus

WORLDS = ("causal", "disguise", "null", "invisible")
D_MODEL, VOCABULARY, CONTEXT_TOKENS, CONTEXTS, TEXTS = 48, 1024, 8, 1024, 1600
# Enough features to decide each planted outcome. The hardest is to refute a floor of 0.1 in each
# half of the null world, which takes over 4,000.
CLUSTERS = {"causal": 20, "disguise": 50, "null": 200, "invisible": 100}
CLUSTER_SIZE, DOWNSTREAM_FEATURES = 24, 480
HOOKS = ("blocks.1.hook_resid_pre", "blocks.3.hook_resid_pre")
END_OF_TEXT = "<|endoftext|>"
EMBEDDING_SCALE = 3.0
RATES, TIGHTNESS, NORMS = (0.04, 0.25), (0.2, 0.85), (0.5, 1.2)
DOWNSTREAM_RATE = 0.15
# A unit vector then counts for a downstream feature whose direction is within this cosine of it.
COUNTED_COSINE = {"causal": 0.45, "disguise": 0.25, "null": 0.25, "invisible": 0.25}
# In the invisible world: a row's part along the null direction, and how many times as strongly
# the downstream SAE reads that direction as its own.
NULL_PARTS, NULL_GAIN = (0.0, 0.05), 6.0
THRESHOLD = 0.05


def word_tokenizer(size: int) -> PreTrainedTokenizerFast:
    """A token for each of the words w1, w2, ..., and end-of-text as token 0."""
    vocabulary = {END_OF_TEXT: 0} | {f"w{number}": number for number in range(1, size)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=END_OF_TEXT))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END_OF_TEXT, eos_token=END_OF_TEXT
    )


def random_texts(count: int, shortest: int, longest: int, vocabulary: int, seed: int) -> list[str]:
    generator = np.random.default_rng(seed)
    lengths = generator.integers(shortest, longest, count, endpoint=True)
    return [" ".join(f"w{word}" for word in generator.integers(1, vocabulary, n)) for n in lengths]


def _tiny_gpt2() -> GPT2LMHeadModel:
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=64,
        n_embd=D_MODEL,
        n_layer=4,
        n_head=4,
        n_inner=2 * D_MODEL,
        initializer_range=0.1,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    words = normalize(centre(torch.randn(VOCABULARY, D_MODEL)), dim=1)
    model.transformer.wte.weight.data = words * EMBEDDING_SCALE * D_MODEL**0.5
    model.transformer.ln_f.weight.data *= 0.1  # Keeps the logits of such long embeddings mild.
    return model


def _directions(count: int) -> Tensor:
    return normalize(centre(torch.randn(count, D_MODEL)), dim=1)


def _between(ends: tuple[float, float], share: Tensor) -> Tensor:
    return ends[0] + (ends[1] - ends[0]) * share


def bias_for(rates: Tensor, preactivations: Tensor) -> Tensor:
    """Biases that cut each column halfway between two contexts, so that rounding moves no count."""
    firing = (rates * len(preactivations)).round().long()
    ranked = preactivations.sort(0, descending=True).values
    return -ranked.gather(0, torch.stack([firing - 1, firing])).mean(0)


def _save(folder: Path, hook: str, **weights: Tensor) -> None:
    metadata = SAEMetadata(
        hook_name=hook,
        prepend_bos=True,
        model_from_pretrained_kwargs={"center_writing_weights": True},
    )
    d_sae = len(weights["W_dec"])
    with quiet_sae_lens():
        sae = StandardSAE(
            StandardSAEConfig(D_MODEL, d_sae, apply_b_dec_to_input=False, metadata=metadata)
        )
    sae.load_state_dict(weights)
    sae.save_model(folder)


def _build_world(world: str, folder: Path, steered: Tensor, downstream: Tensor) -> None:
    features = CLUSTERS[world] * CLUSTER_SIZE
    rate, tightness, norm = torch.rand(3, features)
    if world == "disguise":
        tightness, norm = (0.6 * rate + 0.4 * noise for noise in (tightness, norm))
    norms = torch.ones(features) if world == "causal" else _between(NORMS, norm)
    rates, tight = _between(RATES, rate), _between(TIGHTNESS, tightness)[:, None]
    centres = _directions(CLUSTERS[world]).repeat(CLUSTER_SIZE, 1)
    unit = normalize(tight.sqrt() * centres + (1 - tight).sqrt() * _directions(features), dim=1)

    # The dual frame, scaled up for the contexts that a feature sits out, rebuilds the stream.
    dual = torch.linalg.pinv(unit, rtol=1e-4)
    # Its columns get one length, or act_mag would depend on tightness and open a path from it.
    encoder = normalize(dual, dim=0) * dual.norm(dim=0).mean() / (rates * norms)
    decoder = unit * norms[:, None]
    if world == "invisible":
        decoder += _between(NULL_PARTS, tightness)[:, None] / D_MODEL**0.5
    bias = bias_for(rates, steered @ encoder)
    missed = (steered - (steered @ encoder + bias).relu() @ decoder).mean(0)
    _save(folder / "steered", HOOKS[0], W_enc=encoder, b_enc=bias, W_dec=decoder, b_dec=missed)

    read = unit if world == "causal" else _directions(DOWNSTREAM_FEATURES)
    if world == "invisible":
        read += NULL_GAIN / D_MODEL**0.5
    encoder = read.T * THRESHOLD / COUNTED_COSINE[world]
    bias = bias_for(torch.full((DOWNSTREAM_FEATURES,), DOWNSTREAM_RATE), downstream @ encoder)
    inputs = torch.nn.functional.pad((downstream @ encoder + bias).relu(), (0, 1), value=1)
    fit = torch.linalg.lstsq(inputs, downstream).solution
    _save(folder / "downstream", HOOKS[1], W_enc=encoder, b_enc=bias, W_dec=fit[:-1], b_dec=fit[-1])


def build_worlds(folder: Path, seed: int = 0) -> None:
    torch.manual_seed(seed)
    tokenizer = word_tokenizer(VOCABULARY)
    tokenizer.save_pretrained(folder / "model")
    _tiny_gpt2().save_pretrained(folder / "model")
    texts = random_texts(TEXTS, CONTEXT_TOKENS - 2, 3 * CONTEXT_TOKENS, VOCABULARY, seed)
    (folder / "corpus.txt").write_text("\n".join(texts) + "\n", encoding="utf-8")

    corpus = Corpus(file=str(folder / "corpus.txt"), longer_than=0)
    tokens = take_contexts(corpus, tokenizer, "unpadded", CONTEXT_TOKENS, True, CONTEXTS)
    model = ModelSource(str(folder / "model")).load(torch.device("cpu"))
    streams = model.streams(tokens, [Site.of(hook, "world") for hook in HOOKS])
    for world in WORLDS:
        _build_world(world, folder / world, *(centre(stream[:, -1]) for stream in streams))


if __name__ == "__main__":
    build_worlds(Path(sys.argv[1]), *map(int, sys.argv[2:]))
