"""Stand-ins for the published models, SAEs and dataset, in the layout of each release."""

import json
import shutil

import huggingface_hub.constants
import numpy as np
import pandas as pd
import torch
from sae_lens.loading.pretrained_saes_directory import (
    get_norm_scaling_factor,
    get_repo_id_and_folder_name,
)
from safetensors.torch import save_file

from replication import bundled
from replication.load.sae import load_dictionary
from replication.study.resolve import resolve_study
from replication.train.worlds import random_texts
from tests.builders import VOCABULARY, final_streams, fitted_sae, hub_snapshot, save_model

TEXTS, FRESH_TEXTS, ROWS = 2400, 700, 125_000
LLAMA_THRESHOLD = 0.05


def use_hub_cache(patch, folder):
    patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder))
    patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def use_own_known_values(study, folder, patch):
    """The built-in studies, with the stand-ins' crowding in place of this one's known values."""
    settings = resolve_study(study).study
    decoder = load_dictionary(settings.steered, "", torch.device("cpu")).W_dec
    rows = torch.nn.functional.normalize(decoder)
    studies = shutil.copytree(bundled.STUDIES, folder / "studies")
    for feature, published in settings.known.crowding.items():
        own = (rows @ rows[feature]).abs().sort().values[-21:-1].mean()
        for file in studies.iterdir():
            file.write_text(file.read_text().replace(f"{published:.6f}", f"{own:.6f}"))
    patch.setattr(bundled, "STUDIES", studies)


def save_wikitext(cache):
    """Paragraphs among blank rows and headings, with the first 2% of rows enough for a study."""
    paragraphs = [f" {text} \n" for text in random_texts(TEXTS, 44, 110, VOCABULARY, seed=0)]
    rows = ["", " = w1 = \n", *paragraphs] + [""] * (ROWS - TEXTS - 2)
    commit = resolve_study("gpt2-small").study.corpus.revision
    folder = hub_snapshot(cache, "Salesforce/wikitext", "datasets", commit) / "wikitext-103-raw-v1"
    folder.mkdir(exist_ok=True)
    for number, part in enumerate((rows[:1000], rows[1000:])):
        pd.DataFrame({"text": part}).to_parquet(folder / f"train-0000{number}-of-00002.parquet")
    pd.DataFrame({"text": ["w7 " * 100]}).to_parquet(folder / "test-00000-of-00001.parquet")
    held_out = [f" {text} \n" for text in random_texts(FRESH_TEXTS, 44, 110, VOCABULARY, seed=1)]
    pd.DataFrame({"text": held_out}).to_parquet(folder / "validation-00000-of-00001.parquet")
    (cache / "texts.txt").write_text("".join(paragraphs))


def _sites(cache, name, architecture, hooks, **shape):
    """For each SAE of a study: its folder in the cache, its release and id, its hook and stream."""
    study = resolve_study(name).study
    save_wikitext(cache)
    model = save_model(hub_snapshot(cache, study.model), architecture, **shape)
    count = 64 if architecture == "gemma2" else 800
    streams, _ = final_streams(model, cache / "texts.txt", hooks, count, length=48)
    for source, hook, stream in zip((study.steered, study.downstream), hooks, streams, strict=True):
        repository, path = get_repo_id_and_folder_name(*source.split(":"))
        folder = hub_snapshot(cache, repository) / path
        folder.mkdir(parents=True)
        yield folder, source.split(":"), hook, stream


def save_in_old_format(folder, sae, model_name, hook, **keys):
    """As SAELens wrote it before version 3: the trainer's whole configuration, with no centring."""
    config = {
        "model_name": model_name,
        "hook_point": hook,
        "hook_point_layer": int(hook.split(".")[1]),
        "hook_point_head_index": None,
        "dataset_path": "Skylion007/openwebtext",
        "context_size": 128,
        "d_in": sae.cfg.d_in,
        "d_sae": sae.cfg.d_sae,
        "expansion_factor": sae.cfg.d_sae // sae.cfg.d_in,
        "l1_coefficient": 8e-5,
        "device": "mps",
        "dtype": "torch.float32",
    }
    (folder / "cfg.json").write_text(json.dumps(config | keys))
    save_file(dict(sae.state_dict()), folder / "sae_weights.safetensors")
    save_file({"sparsity": torch.zeros(sae.cfg.d_sae)}, folder / "sparsity.safetensors")


def save_gpt2(cache):
    hooks = ["blocks.8.hook_resid_pre", "blocks.10.hook_resid_pre"]
    shape = {"num_hidden_layers": 12, "hidden_size": 16, "num_attention_heads": 1}
    for folder, _, hook, stream in _sites(cache, "gpt2-small", "gpt2", hooks, **shape):
        save_in_old_format(folder, fitted_sae(stream, d_sae=384), "gpt2-small", hook)


def save_pythia(cache):
    hooks = ["blocks.4.hook_resid_post", "blocks.5.hook_resid_post"]
    for folder, _, hook, stream in _sites(
        cache, "pythia-70m", "gpt_neox", hooks, num_hidden_layers=6
    ):
        sae = fitted_sae(stream, d_sae=384)
        save_in_old_format(folder, sae, "pythia-70m-deduped", hook, prepend_bos=False)


def save_gemma(cache):
    """sae_lens takes the shape of these from the release's name, so they are of full size."""
    hooks = ["blocks.12.hook_resid_post", "blocks.16.hook_resid_post"]
    shape = {"num_hidden_layers": 18, "hidden_size": 2304}
    for folder, _, _, stream in _sites(cache, "gemma-2-2b", "gemma2", hooks, **shape):
        decoder = np.zeros((16384, 2304), np.float32)
        decoder[:4608] = np.concatenate([np.eye(2304), -np.eye(2304)])
        mean = stream.mean(0).numpy()
        weights = {"W_enc": decoder.T.copy(), "b_enc": -decoder @ mean, "b_dec": mean}
        decoder[[15394, 15409], :3] = 1  # The features of known crowding, which never fire here.
        weights["W_dec"] = decoder
        np.savez_compressed(folder / "params.npz", threshold=np.full(16384, 0.5), **weights)


def save_llama(cache, study="llama-3.1-8b"):
    hooks = ["blocks.16.hook_resid_post", "blocks.20.hook_resid_post"]
    sites = _sites(cache, study, "llama", hooks, num_hidden_layers=22)
    for folder, source, hook, stream in sites:
        # The release stores SAEs of a rescaled stream, and its registry entry has the factor.
        factor = get_norm_scaling_factor(*source)
        sae = fitted_sae(stream * factor, d_sae=384)
        config = {
            "d_model": 32,
            "d_sae": 384,
            "hook_point_in": hook,
            "jump_relu_threshold": LLAMA_THRESHOLD / factor,
            "dataset_average_activation_norm": {"in": 32**0.5 / factor},
        }
        (folder / "hyperparams.json").write_text(json.dumps(config))
        weights = {
            "encoder.weight": sae.W_enc.T,
            "encoder.bias": sae.b_enc - sae.b_dec @ sae.W_enc,
            "decoder.weight": sae.W_dec.T,
            "decoder.bias": sae.b_dec,
        }
        (folder / "checkpoints").mkdir()
        stored = {name: weight.bfloat16().contiguous() for name, weight in weights.items()}
        save_file(stored, folder / "checkpoints" / "final.safetensors")
