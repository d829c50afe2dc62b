"""Load what a study names, and refuse parts that do not belong together. Cheap checks go first."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replication.device.digest import tokens_digest
from replication.errors import ReplicationError
from replication.load.contexts import take_contexts
from replication.load.model import Model
from replication.load.model_files import OpenedModel, official_name
from replication.load.sae import Dictionary, load_dictionary
from replication.load.sae_files import recorded_revision, share_threshold
from replication.load.sites import Site
from replication.load.texts import read_texts
from replication.load.user_model import is_bridge, open_model
from replication.load.vectors import largest_cosines
from replication.study.resolve import ResolvedStudy
from replication.study.schema import NEIGHBOURS, ROLES, Known, Study

KNOWN_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Inputs:
    """A study's model, SAEs and contexts, with the settings that the SAEs decided."""

    model: Model
    tokenizer: Any
    steered: Dictionary
    downstream: Dictionary | None
    downstream_site: Site
    """How far the clean pass goes. With one SAE, to the end of the block that reads its stream."""
    centred: bool
    bos: bool
    revision: str | None
    trained_on: str | None
    """The model of the SAEs, if the study carries them over to another."""
    tokens: Tensor

    @property
    def saes(self) -> dict[str, Dictionary]:
        """By role: steered and, if there is one, downstream."""
        return {role: sae for role in ROLES if (sae := getattr(self, role))}

    @property
    def end_of_text(self) -> int:
        token: int | None = self.tokenizer.eos_token_id
        return -1 if token is None else token

    def hashes(self, whole_model: bool) -> dict[str, str]:
        """Of the content of all that a run reads."""
        hashes = {"model": self.model.digest(through=self.downstream_site)}
        hashes |= {role: sae.digest for role, sae in self.saes.items()}
        if whole_model:
            hashes["whole model"] = self.model.digest(through=self.model.end)
        return hashes | {"tokens": tokens_digest(self.tokens)}


def load_inputs(resolved: ResolvedStudy, device: torch.device) -> Inputs:
    study = resolved.study
    saes = _saes_if_corpus_is_there(resolved, device)
    steered = saes[0]
    downstream = saes[1] if study.downstream else None
    _check_known_values(steered, study.known)
    is_on_hub = "model" not in resolved.objects and not Path(study.model).is_dir()
    revision = study.revision or (_recorded_revision(saes, study.model) if is_on_hub else None)
    source = open_model(study.model, revision, resolved.objects)
    source.check_fits([sae.site for sae in saes], study.context_tokens)
    _check_width(saes, source, getattr(source.config, "hidden_size", None))
    trained_on = _other_model(study, saes, source, revision)
    if isinstance(study.features, list) and study.features[-1] >= steered.d_sae:
        raise ReplicationError(
            f"features: no feature {study.features[-1]}; {steered.label} has {steered.d_sae}"
        )
    tokenizer, bos = source.tokenizer, _opens_with_bos(study, steered, saes[-1])
    tokens = take_contexts(
        study.corpus, tokenizer, study.cut, study.context_tokens, bos, study.contexts
    )

    last = downstream.site if downstream else _end_of_reading_block(steered.site, source)
    model = source.load(device, None if study.needs_whole_model else last.block + 1)
    _check_width(saes, source, model.d_model)
    model.prepare([steered.site, last], tokens)
    has_no_mean = is_bridge(resolved.objects.get("model")) and model.is_centred
    centred = model.can_centre and _is_centred(study, saes, has_no_mean)
    return Inputs(
        model, tokenizer, steered, downstream, last, centred, bos, revision, trained_on, tokens
    )


def load_saes(resolved: ResolvedStudy, device: torch.device) -> dict[str, Dictionary]:
    """By role: the steered SAE and, if the study has one, the downstream SAE."""
    saes = {}
    for role in ROLES:
        if source := getattr(resolved.study, role):
            saes[role] = load_dictionary(source, role, device, resolved.objects.get(role))
            if resolved.study.shared_threshold:
                share_threshold(saes[role].sae, source, saes[role].label)
    return saes


def _saes_if_corpus_is_there(resolved: ResolvedStudy, device: torch.device) -> list[Dictionary]:
    """The SAEs, or one error that names all that cannot be had."""
    problems = []
    try:
        saes = load_saes(resolved, device)
    except ReplicationError as error:
        problems.append(str(error))
    try:
        next(read_texts(resolved.study.corpus), None)
    except ReplicationError as error:
        problems.append(str(error))
    if problems:
        raise ReplicationError("; and ".join(problems))
    return list(saes.values())


def _end_of_reading_block(site: Site, source: OpenedModel) -> Site:
    """After the first block that reads the stream at a site or, if none does, the last block."""
    return Site(min(int(site.depth), source.block_count - 1), "post")


def _check_width(saes: list[Dictionary], source: OpenedModel, width: int | None) -> None:
    for dictionary in saes:
        if width is not None and (d_in := dictionary.sae.cfg.d_in) != width:
            raise ReplicationError(
                f"{dictionary.label} has the wrong width: d_in is {d_in}, and the stream of "
                f"{source.label} is {width} wide"
            )


def _is_same_model(ours: str, theirs: str) -> bool:
    """Whatever the alias or the organisation."""
    return len({official_name(name).split("/")[-1].lower() for name in (ours, theirs)}) == 1


def _recorded_revision(saes: list[Dictionary], model: str) -> str | None:
    """The first that an SAE of this model records. `_other_model` holds the other SAE to it."""
    for dictionary in saes:
        theirs, revision = dictionary.metadata.model_name, recorded_revision(dictionary.sae)
        if revision and (not theirs or _is_same_model(model, theirs)):
            return revision
    return None


def _other_model(
    study: Study, saes: list[Dictionary], source: OpenedModel, revision: str | None
) -> str | None:
    """What an SAE was trained on, if that is another model or revision and the study allows it."""
    ours = source.hub_name
    for dictionary in saes:
        theirs, their_revision = dictionary.metadata.model_name, recorded_revision(dictionary.sae)
        # Where either is a folder, variance explained is the only check.
        is_named = ours and theirs and not Path(theirs).is_absolute()
        if is_named and not _is_same_model(str(ours), theirs):
            trained_on, used, option = f"model '{theirs}'", ours, "--model"
        elif revision and their_revision and their_revision != revision:
            trained_on, used, option = f"revision '{their_revision}'", revision, "--revision"
        else:
            continue
        if study.transfer:
            return trained_on
        raise ReplicationError(
            f"{dictionary.label} was trained on {trained_on}, not '{used}'; set {option}, or pass "
            "--transfer to use it all the same, as for a base model's SAE on its instruct model"
        )
    return None


def _opens_with_bos(study: Study, steered: Dictionary, downstream: Dictionary) -> bool:
    if study.bos is not None:
        return study.bos
    said = {one.metadata.prepend_bos for one in (steered, downstream)} - {None}
    if len(said) > 1:
        raise ReplicationError(
            f"the SAEs disagree on BOS: prepend_bos is {steered.metadata.prepend_bos} in "
            f"{steered.label} and {downstream.metadata.prepend_bos} in {downstream.label}; "
            "choose with --bos or --no-bos"
        )
    return False not in said


def _is_centred(study: Study, saes: list[Dictionary], has_no_mean: bool) -> bool:
    """What the study, the SAEs and the model agree on. `has_no_mean`: it is a centred bridge."""
    says = {
        "the model's centred weights": has_no_mean or None,
        "the setting 'centred'": study.centred,
    }
    is_settled = has_no_mean or study.centred is not None
    for sae in saes:
        loaded_with = sae.metadata.model_from_pretrained_kwargs
        if loaded_with is None and not is_settled:
            raise ReplicationError(
                f"{sae.label} does not say whether it reads a centred stream "
                "(center_writing_weights); pass --centred, as the gpt2-small-res-jb and "
                "pythia-70m-deduped-res-sm SAEs need, or --no-centred"
            )
        # sae_lens loads a model unprocessed unless told otherwise, so {} is weak evidence of raw.
        unsaid = None if is_settled else False
        says[sae.label] = (loaded_with or {}).get("center_writing_weights", unsaid)
    (first, centred), *others = [(who, bool(it)) for who, it in says.items() if it is not None]
    for who, theirs in others:
        if theirs != centred:
            raise ReplicationError(
                f"{who} asks for a stream that is {'' if theirs else 'not '}centred "
                f"(center_writing_weights={theirs}), which contradicts {first}"
            )
    return centred


def _check_known_values(dictionary: Dictionary, known: Known) -> None:
    for feature, expected in known.crowding.items():
        found = float("nan")
        if feature < dictionary.d_sae:
            row = dictionary.W_dec[[feature]]
            own = np.array([feature])
            found = largest_cosines(row, dictionary.W_dec, NEIGHBOURS, own).mean()
        if not abs(found - expected) <= KNOWN_TOLERANCE:
            raise ReplicationError(
                f"{dictionary.label} does not hold the published weights: crowding of feature "
                f"{feature} is {found:.6f}, and the known value is {expected:.6f}"
            )
