"""Load what a study names, and refuse parts that do not belong together. Cheap checks go first."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replication.device.digest import tokens_digest
from replication.device.kernels import fuse_gelus
from replication.errors import ReplicationError
from replication.load.contexts import take_contexts
from replication.load.cosines import largest_cosines
from replication.load.model import Model
from replication.load.model_files import OpenedModel, official_name
from replication.load.sae import Dictionary, load_dictionary
from replication.load.sae_files import recorded_revision, share_threshold
from replication.load.sites import Site, check_sites
from replication.load.texts import read_texts
from replication.load.user_model import open_model
from replication.load.wrappers import is_bridge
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


def load_inputs(study: Study, given: Mapping[str, object], device: torch.device) -> Inputs:
    """`given` holds what the caller has already loaded, by the study's key, and `tokenizer`."""
    steered, downstream = _load_saes(study, given, device)
    saes = (steered, downstream) if downstream else (steered,)
    _check_known_values(steered, study.known)
    is_on_hub = "model" not in given and not Path(study.model).is_dir()
    revision = study.revision or (_recorded_revision(saes, study.model) if is_on_hub else None)
    source = open_model(study.model, revision, given)
    if downstream:
        check_sites(steered.site, last := downstream.site, source.block_count)
    else:
        steered.site.check_within(source.block_count, "steered: its hook")
        last = Site(min(int(steered.site.depth), source.block_count - 1), "post")
    source.check_context_length(study.context_tokens)
    _check_width(saes, source, getattr(source.config, "hidden_size", None))
    trained_on = _other_model(study, saes, source, revision)
    if isinstance(study.features, list) and study.features[-1] >= steered.d_sae:
        raise ReplicationError(
            f"features: no feature {study.features[-1]}; {steered.label} has {steered.d_sae}"
        )

    tokenizer = source.load_tokenizer()
    bos = _opens_with_bos(study, steered, saes[-1])
    tokens = take_contexts(
        study.corpus, tokenizer, study.cut, study.context_tokens, bos, study.contexts
    )
    model = source.load(device, None if study.needs_whole_model else last.block + 1)
    _check_width(saes, source, model.d_model)
    model.check_tokens(tokens)
    model.locate([steered.site, last])
    has_no_mean = is_bridge(given.get("model")) and model.is_centred
    centred = model.can_centre and _is_centred(study, saes, has_no_mean)
    fuse_gelus(model.module)
    return Inputs(
        model, tokenizer, steered, downstream, last, centred, bos, revision, trained_on, tokens
    )


def load_study_sae(
    study: Study, role: str, given: Mapping[str, object], device: torch.device
) -> Dictionary:
    """The study's steered or downstream SAE, with the threshold that the study gives it."""
    source = getattr(study, role)
    dictionary = load_dictionary(source, role, device, given.get(role))
    if study.shared_threshold:
        share_threshold(dictionary.sae, source, dictionary.label)
    return dictionary


def _load_saes(
    study: Study, given: Mapping[str, object], device: torch.device
) -> tuple[Dictionary, Dictionary | None]:
    """The SAEs, or one error that says whether the corpus is missing too."""
    problems = []
    saes = {}
    try:
        for role, source in (("steered", study.steered), ("downstream", study.downstream)):
            if source is not None:
                saes[role] = load_study_sae(study, role, given, device)
    except ReplicationError as error:
        problems.append(str(error))
    try:
        next(read_texts(study.corpus), None)
    except ReplicationError as error:
        problems.append(str(error))
    if problems:
        raise ReplicationError("; and ".join(problems))
    return saes["steered"], saes.get("downstream")


def _check_width(saes: tuple[Dictionary, ...], source: OpenedModel, width: int | None) -> None:
    for dictionary in saes:
        if width is not None and (d_in := dictionary.sae.cfg.d_in) != width:
            raise ReplicationError(
                f"{dictionary.label} has the wrong width: d_in is {d_in}, and the stream of "
                f"{source.label} is {width} wide"
            )


def _is_same_model(ours: str, theirs: str) -> bool:
    """Whatever the alias or the organisation."""
    return len({official_name(name).split("/")[-1].lower() for name in (ours, theirs)}) == 1


def _recorded_revision(saes: tuple[Dictionary, ...], model: str) -> str | None:
    """The first that an SAE of this model records. `_other_model` holds the other SAE to it."""
    for dictionary in saes:
        theirs, revision = dictionary.metadata.model_name, recorded_revision(dictionary.sae)
        if revision and (not theirs or _is_same_model(model, theirs)):
            return revision
    return None


def _other_model(
    study: Study, saes: tuple[Dictionary, ...], source: OpenedModel, revision: str | None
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


def _is_centred(study: Study, saes: tuple[Dictionary, ...], has_no_mean: bool) -> bool:
    """`has_no_mean` says that the model is a bridge whose weights are centred."""
    if has_no_mean:
        _refuse_raw_readers(study, saes)
        return True
    centred = study.centred
    for dictionary in saes:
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


def _refuse_raw_readers(study: Study, saes: tuple[Dictionary, ...]) -> None:
    says = {"the setting 'centred'": study.centred}
    for dictionary in saes:
        loaded_with = dictionary.metadata.model_from_pretrained_kwargs or {}
        says[dictionary.label] = loaded_with.get("center_writing_weights")
    for reader, centred in says.items():
        if centred is False:
            raise ReplicationError(
                f"{reader} asks for a stream that is not centred, and the model's weights are "
                "centred; load it with center_writing_weights=False, or give its name"
            )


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
