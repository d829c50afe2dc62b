"""A run's files, and its model and SAEs loaded again and held to its hashes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import NDArray

from replication import bundled
from replication.device.digest import tokens_digest
from replication.errors import ReplicationError, cause
from replication.load.contexts import take_contexts
from replication.load.inputs import load_saes
from replication.load.model import Model
from replication.load.sae import Dictionary
from replication.load.user_model import open_model
from replication.run_folder import identity, store
from replication.run_folder.manifest import MEASUREMENT, Manifest
from replication.study.corpus import check_corpus_file
from replication.study.objects import is_placeholder
from replication.study.schema import WEIGHT_KEYS, Study
from replication.verification.result import Check

# A hash covers a configuration, whose keys change between versions of the library that reads it.
READERS = {"model": "transformers", "steered": "sae_lens", "downstream": "sae_lens"}


@dataclass(frozen=True)
class Reloaded:
    """What a run measured, as it is found on this machine."""

    manifest: Manifest
    study: Study
    arrays: dict[str, NDArray[Any]]
    """Those of `selection.npz` and `details.npz`."""
    model: Model
    tokenizer: Any
    saes: dict[str, Dictionary]
    """By role: steered and, if there is one, downstream."""
    is_corpus_given: bool


def reload(
    path: Path, manifest: Manifest, given: Mapping[str, Any], device: torch.device
) -> Reloaded:
    """`given` has names, folders or loaded objects in place of those that the manifest names."""
    resolved = identity.study_of_run(manifest, given)
    study = resolved.study
    for key in WEIGHT_KEYS:
        if key not in given and is_placeholder(getattr(study, key)):
            raise ReplicationError(
                f"{path}: its {key} was given in Python; pass it again, as "
                f"replication.verify(run, {key}=...), or name its folder with --{key}"
            )
    arrays = _read_arrays(path / store.DETAILS) | _read_arrays(path / store.SELECTION)
    try:
        saes = load_saes(resolved, device)
        source = open_model(study.model, study.revision, resolved.objects)
        tokenizer, model = source.tokenizer, source.load(device)
    except ReplicationError as error:
        advice = "if it has moved, give --steered, --downstream or --model"
        raise ReplicationError(f"{error}; {advice}") from error
    return Reloaded(manifest, study, arrays, model, tokenizer, saes, "corpus" in given)


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (ValueError, TypeError, EOFError, BadZipFile) as error:
        raise ReplicationError(f"{path}: not a file of arrays: {cause(error)}") from error


def check_hashes(run: Reloaded) -> tuple[list[Check], list[str]]:
    """A check of each set of weights; and why not, where another version may hash otherwise."""
    manifest, model = run.manifest, run.model
    found = {role: sae.digest for role, sae in run.saes.items()}
    if "whole model" in manifest.hashes:
        stated = manifest.hashes | {"model": manifest.hashes["whole model"]}
        found = {"model": model.digest(through=model.end)} | found
    else:
        last = list(run.saes.values())[-1].site
        stated, found = manifest.hashes, {"model": model.digest(through=last)} | found

    checks, unchecked = [], []
    for key, hash_ in found.items():
        name, library = getattr(run.study, key), READERS[key]
        name = name.removeprefix(f"{bundled.FIXTURES.parent}/")
        if hash_ == stated.get(key):
            checks.append(Check(key, True, f"{name} has the run's hash."))
        elif other := _other_version(manifest, library):
            unchecked.append(f"the hash of {key} ({name}): it differs, as it may from {other}")
        else:
            checks.append(Check(key, False, f"{name} does not have the run's hash."))
    return checks, unchecked


def check_tokens(run: Reloaded) -> tuple[list[Check], list[str]]:
    """The folder's tokens against their hash and, if the corpus is at hand, against that."""
    study, tokens = run.study, torch.from_numpy(run.arrays["tokens"])
    if tokens_digest(tokens) != run.manifest.hashes.get("tokens"):
        return [Check("tokens", False, f"those of {store.SELECTION} lack the run's hash.")], []
    hashed = [Check("tokens", True, "they have the run's hash.")]
    unknown = "that the tokens are the corpus's"
    if is_placeholder(study.corpus.file) and not run.is_corpus_given:
        return hashed, [f"{unknown}: it was given in Python; pass it as corpus="]
    try:
        check_corpus_file(study.corpus)
        cutting = run.tokenizer, study.cut, study.context_tokens, bool(study.bos), study.contexts
        is_same = take_contexts(study.corpus, *cutting).equal(tokens)
    except ReplicationError as error:
        if run.is_corpus_given:
            raise
        return hashed, [f"{unknown} (--corpus names its file): {error}"]
    if is_same:
        return [Check("tokens", True, "they have the run's hash, and the corpus gives them.")], []
    if other := _other_version(run.manifest, "transformers"):
        return hashed, [f"{unknown}: it gives others, as it may have under {other}"]
    return [Check("tokens", False, "the corpus gives others.")], []


def _other_version(manifest: Manifest, library: str) -> str | None:
    """What made the run, if it was not what is installed."""
    if manifest.measurement != MEASUREMENT:
        return "another release"
    theirs = manifest.versions.get(library)
    return None if theirs in (None, identity.versions()[library]) else f"{library} {theirs}"
