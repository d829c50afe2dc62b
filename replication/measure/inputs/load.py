"""Load what a study names, and refuse parts that do not belong together. Cheap checks go first."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from replication.errors import ReplicationError
from replication.measure.digest import digest
from replication.measure.health import check_known_values
from replication.measure.inputs.contexts import take_contexts
from replication.measure.inputs.corpus import read_texts
from replication.measure.inputs.model import (
    Model,
    load_config,
    load_model,
    load_tokenizer,
    official_name,
)
from replication.measure.inputs.sae import Dictionary, load_dictionary
from replication.measure.inputs.sites import check_sites
from replication.study.schema import Study


@dataclass(frozen=True)
class Setup:
    model: Model
    tokenizer: Any
    steered: Dictionary
    downstream: Dictionary
    centred: bool
    bos: bool
    tokens: Tensor
    fresh_tokens: Tensor
    """The contexts that follow `tokens` in the corpus, if the study screens."""

    def hashes(self) -> dict[str, str]:
        return {
            "model": self.model.digest,
            "steered": self.steered.digest,
            "downstream": self.downstream.digest,
            "tokens": digest("tokens", {"tokens": torch.cat([self.tokens, self.fresh_tokens])}),
        }


def load_setup(study: Study, device: torch.device) -> Setup:
    steered, downstream = _fetch(study, device)
    check_known_values(steered, study.known)
    config = load_config(study.model)
    check_sites(steered.site, downstream.site, config, study.context_tokens)
    for dictionary in (steered, downstream):
        _check_model(dictionary, study.model, config.get_text_config().hidden_size)
    if isinstance(study.features, list) and study.features[-1] >= steered.d_sae:
        raise ReplicationError(
            f"features: no feature {study.features[-1]}; {steered.label} has {steered.d_sae}"
        )

    tokenizer = load_tokenizer(study.model)
    bos = steered.metadata.prepend_bos is not False if study.bos is None else study.bos
    counts = study.contexts, study.fresh_contexts * study.measures("screening")
    tokens = take_contexts(study.corpus, tokenizer, study.cut, study.context_tokens, bos, *counts)
    model = load_model(study.model, device)
    if tokens.max() >= model.d_vocab:
        raise ReplicationError(f"model '{study.model}': its tokenizer has tokens that it lacks")
    centred = model.can_centre and _is_centred(study, steered, downstream)
    own, fresh = tokens[: study.contexts], tokens[study.contexts :]
    return Setup(model, tokenizer, steered, downstream, centred, bos, own, fresh)


def _fetch(study: Study, device: torch.device) -> tuple[Dictionary, Dictionary]:
    """The SAEs, or one error that says whether the corpus is missing too."""
    problems = []
    try:
        steered = load_dictionary(study.steered, "steered", device)
        downstream = load_dictionary(study.downstream, "downstream", device)
    except ReplicationError as error:
        problems.append(str(error))
    try:
        next(read_texts(study.corpus), None)
    except ReplicationError as error:
        problems.append(str(error))
    if problems:
        raise ReplicationError("; and ".join(problems))
    return steered, downstream


def _check_model(dictionary: Dictionary, model: str, width: int) -> None:
    if (d_in := dictionary.sae.cfg.d_in) != width:
        raise ReplicationError(
            f"{dictionary.label} has the wrong width: d_in is {d_in}, and the stream of "
            f"model '{model}' is {width} wide"
        )
    trained_on = dictionary.metadata.model_name
    # A folder's name says nothing of the weights in it; there, variance explained is the check.
    if trained_on and not Path(model).is_dir() and not Path(trained_on).is_absolute():
        ours, theirs = (official_name(name).split("/")[-1].lower() for name in (model, trained_on))
        if ours != theirs:
            raise ReplicationError(
                f"{dictionary.label} was trained on model '{trained_on}', not '{model}'; "
                "set --model"
            )


def _is_centred(study: Study, *dictionaries: Dictionary) -> bool:
    centred = study.centred
    for dictionary in dictionaries:
        loaded_with = dictionary.metadata.model_from_pretrained_kwargs
        if loaded_with is None:
            if study.centred is None:
                raise ReplicationError(
                    f"{dictionary.label} does not say whether it reads a centred stream "
                    "(center_writing_weights); pass --centred, as the gpt2-small-res-jb and "
                    "pythia-70m-deduped-res-sm SAEs need, or --no-centred"
                )
            continue
        # sae_lens loads a model unprocessed unless told otherwise, so {} is weak evidence of raw.
        says = bool(loaded_with.get("center_writing_weights", study.centred))
        if centred is not None and says != centred:
            raise ReplicationError(
                f"{dictionary.label} has center_writing_weights={says}, which contradicts "
                + ("the other SAE" if study.centred is None else "the setting 'centred'")
            )
        centred = says
    return bool(centred)
