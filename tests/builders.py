"""Tiny models and SAEs, and a Hugging Face cache to put them in."""

import json
import shutil
from unittest.mock import patch

import pandas as pd
import torch
from sae_lens import SAE
from transformers import AutoConfig, AutoModelForCausalLM

import replication
from replication import bundled
from replication.load.contexts import take_contexts
from replication.load.model import centre
from replication.load.model_files import ModelSource
from replication.load.sae import load_dictionary
from replication.load.sae_files import quiet_sae_lens
from replication.load.sites import Site
from replication.run_folder.store import RunFolder
from replication.study.corpus import Corpus
from replication.train.worlds import random_texts, word_tokenizer
from tests.oracle import Oracle

VOCABULARY = 200
SYNTHETIC = bundled.FIXTURES / "synthetic"
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "llama": GROUPED,
    # A window shorter than a context, and caps low enough to bite.
    "gemma2": GROUPED
    | {"sliding_window": 4, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "qwen3": GROUPED,
}


def randomize(model, matrices=True):
    """Gains and biases start at 1 and 0, and matrices small, where a mistake would not show."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and (matrices or parameter.ndim == 1):
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def save_model(folder, architecture, **overrides):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    keys = shape | tokens | ARCHITECTURES.get(architecture, {}) | overrides
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, initializer_range=0.2, **keys)
    )
    randomize(model, matrices=False).save_pretrained(folder)
    word_tokenizer(VOCABULARY).save_pretrained(folder)
    return folder


def save_corpus(path, count=200, shortest=12, longest=20):
    path.write_text("\n".join(random_texts(count, shortest, longest, VOCABULARY, seed=0)))
    return path


def final_streams(model, corpus, hooks, count=160, length=10):
    """The streams that SAEs of this model would be trained on, and whether they are centred."""
    texts = Corpus(file=str(corpus), longer_than=0)
    source = ModelSource(str(model))
    tokens = take_contexts(texts, source.tokenizer, "unpadded", length, True, count)
    loaded = source.load(torch.device("cpu"))
    streams = loaded.streams(tokens, [Site.of(hook, "test") for hook in hooks])
    return [(centre(s) if loaded.can_centre else s)[:, -1] for s in streams], loaded.can_centre


def fitted_sae(stream, architecture="standard", d_sae=96, rate=0.2, **metadata):
    """An SAE with a random encoder, and the decoder that best rebuilds this stream from it."""
    torch.manual_seed(1)
    d_in = stream.shape[1]
    config = {"architecture": architecture, "d_in": d_in, "d_sae": d_sae, "metadata": metadata}
    with quiet_sae_lens():
        sae = SAE.from_dict(config | {"k": round(rate * d_sae)}).requires_grad_(False)
    sae.b_dec.copy_(stream.mean(0))
    sae.W_enc.normal_()
    sae.W_enc /= ((stream - sae.b_dec) @ sae.W_enc).std(0)
    cut = torch.special.ndtri(torch.tensor(1 - rate))
    if architecture == "jumprelu":
        sae.threshold.fill_(cut)
    elif architecture == "gated":
        sae.b_gate.fill_(-cut)
    elif architecture == "standard":
        sae.b_enc.fill_(-cut)
    active = sae.encode(stream)
    gram = active.T @ active + torch.eye(d_sae)
    sae.W_dec.copy_(torch.linalg.solve(gram, active.T @ (stream - sae.b_dec)))
    return sae


def save_study(
    folder,
    model="gpt2",
    sae="standard",
    hooks=("1.hook_resid_pre", "3.hook_resid_pre"),
    shape=None,
    **keys,
):
    """A study file beside a tiny model, SAEs and corpus of its own."""
    hooks = [f"blocks.{hook}" for hook in hooks]
    save_model(folder / "model", model, **shape or {})
    streams, centred = final_streams(folder / "model", save_corpus(folder / "corpus.txt"), hooks)
    for role, hook, stream in zip(("steered", "downstream"), hooks, streams, strict=True):
        loaded_with = {"center_writing_weights": centred}
        fitted = fitted_sae(stream, sae, hook_name=hook, model_from_pretrained_kwargs=loaded_with)
        fitted.save_model(folder / role)
    study = {
        **{key: key for key in ("model", "steered", "downstream")},
        "corpus": {"file": "corpus.txt", "longer_than": 0},
        "contexts": 160,
        "context_tokens": 10,
        "features": 8,
        "panel": 40,
    }
    (folder / "tiny.yaml").write_text(json.dumps(study | keys))
    return folder / "tiny.yaml"


def oracle_of(model, steered, downstream, processed=True):
    saes = (load_dictionary(str(sae), "", torch.device("cpu")).sae for sae in (steered, downstream))
    return Oracle(model, *saes, processed)


def measured(study=None, *, out, **options):
    """A run's table and manifest, with no time spent on claims and reports."""
    with patch("replication.api.check"), patch("replication.api.save_reports"):
        replication.run(study, out=out, **options)
    return pd.read_csv(out / "features.csv"), RunFolder(out).finished()


def altered_sae(source, folder, metadata=None, **keys):
    """A copy of an SAE folder with other values in its configuration."""
    shutil.copytree(source, folder)
    config = json.loads((folder / "cfg.json").read_text()) | keys
    config["metadata"] |= metadata or {}
    (folder / "cfg.json").write_text(json.dumps(config))
    return folder


def hub_snapshot(cache, repository, kind="models", commit="0" * 40):
    """The folder in which the Hub's client looks for a repository's files when it is offline."""
    root = cache / f"{kind}--{repository.replace('/', '--')}"
    (root / "refs").mkdir(parents=True, exist_ok=True)
    (root / "refs" / "main").write_text(commit)
    (root / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
    return root / "snapshots" / commit
