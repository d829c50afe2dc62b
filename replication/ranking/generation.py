"""Text from a run's model, with and without the steering vectors of its features."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformers import GenerationConfig

from replication.device.settings import seed_torch
from replication.errors import ReplicationError, cause
from replication.load.model import AFTER_FIRST_TOKEN, Model
from replication.load.sites import Site
from replication.load.user_model import open_model
from replication.run_folder import identity, store
from replication.run_folder.manifest import Manifest
from replication.study.objects import is_placeholder

PROMPTS, PROMPT_TOKENS, NEW_TOKENS, TOP_K = 3, 6, 24, 50


def generate(model: Model, site: Site, prompts: Tensor, vector: Tensor, seed: int) -> Tensor:
    """What follows each prompt. One seed gives the same random draws under every vector."""
    seed_torch(seed, model.device)
    # In place of the model's own settings, which may add penalties or stop early.
    model.module.generation_config = GenerationConfig(
        do_sample=True, top_k=TOP_K, max_new_tokens=NEW_TOKENS
    )
    with model.steering(site, vector.expand(len(prompts), -1), AFTER_FIRST_TOKEN):
        try:
            tokens: Tensor = model.module.generate(prompts, attention_mask=torch.ones_like(prompts))
        except Exception as error:  # An architecture's own code may raise anything.
            raise ReplicationError(f"{model.label} cannot generate: {cause(error)}") from error
    return tokens[:, prompts.shape[1] :]


def generate_for_run(
    path: Path,
    manifest: Manifest,
    features: Sequence[int],
    given: Mapping[str, object],
    device: torch.device,
) -> pd.DataFrame:
    """A row for each feature and prompt. The prompts are the openings of the run's contexts."""
    assert manifest.findings is not None
    resolved = identity.study_of_run(manifest, given)
    study, site = resolved.study, Site.of(manifest.findings.saes["steered"].hook, str(path))
    if is_placeholder(study.model) and "model" not in given:
        raise ReplicationError(f"the model of {path} was given in Python; pass it to `generate`")
    source = open_model(study.model, study.revision, resolved.objects)
    source.check_fits([site], PROMPT_TOKENS + NEW_TOKENS)
    tokenizer, model = source.tokenizer, source.load(device)
    if model.digest(through=model.end) != manifest.hashes["whole model"]:
        raise ReplicationError(f"{source.label} is not the one that {path} measured")
    model.locate([site])
    with np.load(path / store.SELECTION) as chosen, np.load(path / store.DETAILS) as details:
        prompts = torch.from_numpy(chosen["damage_tokens"][:PROMPTS, :PROMPT_TOKENS]).to(device)
        vectors = dict(zip(chosen["features"].tolist(), details["steering_vector"], strict=True))

    def texts(vector: Tensor) -> list[str]:
        tokens = generate(model, site, prompts, vector.to(device), study.seed)
        return list(tokenizer.batch_decode(tokens.tolist()))

    shared = {
        "prompt": tokenizer.batch_decode(prompts[:, int(bool(study.bos)) :].tolist()),
        "unsteered": texts(torch.zeros(model.d_model)),
    }
    tables = [
        pd.DataFrame({"feature": id_, **shared, "steered": texts(torch.from_numpy(vectors[id_]))})
        for id_ in dict.fromkeys(features)
    ]
    return pd.concat(tables, ignore_index=True)
