"""The functions behind the command line and the pytest plugin."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import pandas as pd

from replication.errors import ReplicationError
from replication.files import expand_home
from replication.judge import pooling
from replication.judge.assessment import Assessment, assess
from replication.judge.claims import ClaimFile, load_claims
from replication.judge.evidence import Evidence, load_evidence, told_apart
from replication.judge.published import PublishedRecord, published_evidence
from replication.judge.published_tables import PublishedList, load_tables
from replication.judge.sources import load_sources
from replication.judge.supplied import with_supplied
from replication.judge.table_files import Frame
from replication.ranking.order import (
    Ranking,
    check_steered,
    rank_dictionary,
    rank_measured,
    rank_run,
)
from replication.report.notebook import DisplayedAssessment
from replication.run_folder import identity, store
from replication.run_folder.cache import Cache
from replication.study.corpus import check_corpus_file
from replication.study.objects import plain_ids, split_objects
from replication.study.options import OPTIONS
from replication.study.resolve import resolve_study
from replication.study.schema import Clamp, Cut
from replication.verification.result import Verification
from replication.verification.rows import choose_rows

if TYPE_CHECKING:
    import torch
    from sae_lens import SAE

PathLike = str | Path
Source = PathLike | Frame
Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def run(
    study: PathLike | None = None,
    *,
    model: "PathLike | torch.nn.Module | None" = None,
    tokenizer: Any = None,
    revision: str | None = None,
    transfer: bool | None = None,
    steered: "PathLike | SAE[Any] | None" = None,
    downstream: "PathLike | SAE[Any] | None" = None,
    centred: bool | None = None,
    bos: bool | None = None,
    corpus: PathLike | Iterable[Any] | None = None,
    field: str | None = None,
    longer_than: int | None = None,
    cut: Cut | None = None,
    contexts: int | None = None,
    context_tokens: int | None = None,
    features: int | str | Iterable[int] | None = None,
    seed: int | None = None,
    alpha: float | str | None = None,
    clamp: Clamp | None = None,
    threshold: float | None = None,
    measure: str | Sequence[str] | None = None,
    doses: float | Sequence[float] | None = None,
    probe: bool = False,
    out: PathLike | None = None,
    device: "str | torch.device | None" = None,
    cache: bool = True,
    **study_keys: object,
) -> DisplayedAssessment:
    """Measure a study, or resume or reuse its folder, then judge it and write the reports there.

    A parameter that is left out keeps the study's own value.

    Args:
        study: A built-in name or a YAML file. By default `gpt2-mini`.
        model: A Hugging Face name, a folder, or a loaded model.
        tokenizer: That of a loaded model.
        revision: The model's branch, tag or commit on the Hub.
        transfer: Accept SAEs that were trained on another model or revision.
        steered: The SAE whose features are steered: a folder, `RELEASE:ID` or a loaded SAE.
        downstream: A later SAE, in which collateral is counted.
        centred: Whether the SAEs read a stream that is centred over its width.
        bos: Whether a context opens with the BOS token.
        corpus: A file, `hf:DATASET`, a dataset, a list of texts or a tensor of tokens.
        field: The field of the corpus that holds the text.
        longer_than: Keep only texts of more than this many characters.
        cut: How texts become contexts.
        contexts: How many contexts the clean pass reads.
        context_tokens: The length of a context.
        features: How many eligible features to steer, `"all"`, or their ids.
        seed: Seeds the choice of features and contexts.
        alpha: The multiple of the decoder row that is added, `"global-p95"` or `"feature-p95"`.
        clamp: Move each feature's activation to a level, in place of adding alpha.
        threshold: The change in a downstream activation that counts as collateral.
        measure: Further families of columns, such as `"labels"`, `"damage"` or `"all"`.
        doses: The shares of the stream's norm at which damage is measured.
        probe: Also measure the variants of the protocol.
        out: The run folder. By default one under `runs/`.
        device: `cpu`, `cuda` or `cuda:N`. By default CUDA, if there is one.
        cache: Keep and reuse the clean pass.
        study_keys: Any other key of a study file, such as `panel` or `screening`.

    Example:
        >>> assessment = replication.run("synthetic-causal", features=120, out="runs/first")
        >>> assessment.results[0].id, assessment.results[0].outcome
        ('crowding-predicts-collateral', 'supported')
    """
    options = {key: value for key, value in locals().items() if key in (*OPTIONS, "tokenizer")}
    resolved, folder = resolve_study(study, **options, **study_keys), _path(out) if out else None
    clean_passes = Cache.of_user() if cache else None
    # All that can be refused before the seconds that torch takes to import.
    check_corpus_file(resolved.study.corpus)
    if probe and resolved.study.downstream is None:
        raise ReplicationError("probe: its variants are of collateral, which needs --downstream")
    if folder:
        store.RunFolder(folder).refuse_other_contents(resolved.name, identity.settings(resolved))

    from replication.device.settings import float32_on

    with float32_on(device) as chosen_device:
        from replication.measure.run import measured

        command = identity.command(resolved, device, folder)
        probe_command = identity.command(resolved, device, folder, probe) if probe else None
        with measured(
            resolved, folder, chosen_device, clean_passes, command, probe_command
        ) as path:
            assessment = check(path)
            save_reports([assessment], path)
    return assessment


def _with_parameters_of(
    original: Callable[Parameters, object],
) -> Callable[[Callable[..., Returned]], Callable[Parameters, Returned]]:
    """Let editors and `help` show a function's parameters as those of the one that it calls."""
    return lambda function: update_wrapper(function, original, assigned=())


@_with_parameters_of(run)
def measure_features(*arguments: Any, **keywords: Any) -> pd.DataFrame:
    """Do what `run` does, with its parameters, and return the table: a row for each feature.

    Example:
        >>> table = replication.measure_features("synthetic-causal", features=[3, 7])
        >>> table["feature"].tolist(), "collateral_visible" in table
        ([3, 7], True)
    """
    return pd.read_csv(run(*arguments, **keywords).evidence.table.path)


def check(
    path: Source | Sequence[Source],
    *,
    study: str | None = None,
    columns: Mapping[str, str] | None = None,
    claims: PathLike | Sequence[PathLike] | None = None,
    pool: bool = False,
    with_columns: Source | None = None,
) -> DisplayedAssessment:
    """Judge the claims on a run or a table. No model is loaded.

    Args:
        path: A run folder, a table's file or a DataFrame; or, with `pool`, a list of them.
        study: The study that a table is checked as.
        columns: Our name for a column, and the table's own.
        claims: A folder of claims, or several, in place of the built-in ones.
        pool: Judge samples of one dictionary and protocol as one.
        with_columns: A table of your own columns, to join to the evidence on `feature`.

    Example:
        >>> frame = replication.check("runs/first").to_frame()
        >>> frame.loc[0, ["id", "verdict"]].tolist()
        ['crowding-predicts-collateral', 'pass']
    """
    sources = [path] if isinstance(path, str | os.PathLike | Frame) else list(path)
    if len(sources) != 1 and not pool:
        raise ReplicationError("check takes one run folder or table, or several with pool=True")
    studies = [study] if study else []
    (assessment,) = check_all(sources, studies, columns or {}, claims, pool, with_columns)
    return assessment


def check_published(
    tables: PathLike | None = None, *, claims: PathLike | Sequence[PathLike] | None = None
) -> PublishedRecord:
    """Judge the follow-up's measurements of the published SAEs: an assessment for each setting.

    Args:
        tables: A folder that holds some or all of its tables. By default they are downloaded.
        claims: A folder of claims, or several, in place of the built-in ones.

    Example:
        >>> gpt2 = replication.check_published("tables")[0]
        >>> round(gpt2.results[0].estimate.value, 2)
        0.46
    """
    folders, listed = _paths(claims), PublishedList.read()
    files = load_claims(*folders)
    folder = _path(tables) if tables else None
    found = load_tables(listed, folder)
    evidences = list(published_evidence(listed, found, folder))
    return PublishedRecord(_assess_all(evidences, files, folders), listed, found)


def save_reports(assessments: Sequence[Assessment], out: PathLike) -> None:
    """Write `report.html`, `report.md`, `report.json` and the figures.

    Args:
        assessments: What `run` or `check` returned. Several stand side by side.
        out: The folder. Earlier reports in it are replaced, and no other file.

    Example:
        >>> replication.save_reports([replication.check("runs/first")], "report")
        >>> Path("report/report.html").exists()
        True
    """
    from replication.report.pages import write_reports

    folder = _path(out)
    reported_on = {one.evidence.path.resolve() for one in assessments}
    if (folder / store.SELECTION).exists() and folder.resolve() not in reported_on:
        raise ReplicationError(f"{folder} holds another run's reports; choose another folder")
    write_reports(assessments, folder)


def verify(
    run: Source,
    *,
    against: Source | None = None,
    columns: Mapping[str, str] | None = None,
    rows: int | None = None,
    features: Iterable[int] | None = None,
    all_contexts: bool = False,
    model: Any = None,
    tokenizer: Any = None,
    steered: Any = None,
    downstream: Any = None,
    corpus: Any = None,
    device: "str | torch.device | None" = None,
) -> Verification:
    """Recompute some rows of a run from its model, or compare two runs or tables.

    The result has `passed`, and prints all that was and was not checked. Nothing is written.

    Args:
        run: A run folder or, with `against`, also a table's file or a DataFrame.
        against: Compare with this, feature by feature, and load no model.
        columns: With `against`: our name for a column, and a table's own.
        rows: How many rows to draw. By default five.
        features: Recompute the rows of these features instead.
        all_contexts: Run every context, to check all frequencies and the panel.
        model, tokenizer, steered, downstream, corpus: In place of what the run names, where that
            has moved or was given in Python.
        device: As for `run`.

    Example:
        >>> replication.verify("runs/first", rows=2).passed
        True
    """
    places = {"model": model, "steered": steered, "downstream": downstream, "corpus": corpus}
    given = {
        key: one for key, one in (places | {"tokenizer": tokenizer}).items() if one is not None
    }
    if against is not None:
        if given or all_contexts or any(one is not None for one in (rows, features, device)):
            raise ReplicationError("--against loads no model, and takes no option but --column")

        from replication.verification.compare import compare

        first, second = (
            _path(one) if isinstance(one, str | os.PathLike) else one for one in (run, against)
        )
        return compare(first, second, columns or {})
    if columns:
        raise ReplicationError("--column goes with --against")
    if not isinstance(run, str | os.PathLike) or _path(run).is_file():
        raise ReplicationError("only a run folder can be recomputed; a table needs --against")
    evidence = load_evidence(_path(run))
    ids = choose_rows(evidence, rows, None if features is None else plain_ids(features))

    from replication.device.settings import float32_on

    with float32_on(device) as chosen_device:
        from replication.verification.recompute import recompute

        return recompute(evidence, ids, all_contexts, given, chosen_device)


def rank(
    source: "PathLike | SAE[Any]",
    *,
    features: Iterable[int] | None = None,
    by: str | None = None,
    device: "str | torch.device | None" = None,
) -> pd.DataFrame:
    """Features in order: a run's by damage or else by collateral, and an SAE's by crowding.

    Args:
        source: A run folder; or an SAE, as a folder, as `RELEASE:ID` or loaded.
        features: Only these.
        by: Order a run by this column.
        device: As for `run`.

    Example:
        >>> replication.rank("runs/first")["collateral_visible"].is_monotonic_increasing
        True
    """
    return ranking_of(source, features, by, device).table


def ranking_of(
    source: "PathLike | SAE[Any]", features: Iterable[int] | None, by: str | None, device: object
) -> Ranking:
    ids = None if features is None else plain_ids(features)
    if not isinstance(source, str | os.PathLike):
        named, objects = split_objects({"steered": source})
        return rank_dictionary(named["steered"], ids, by, device, objects["steered"])
    if (_path(source) / store.MANIFEST).is_file():
        return rank_run(_path(source), ids, by)
    return rank_dictionary(expand_home(source), ids, by, device, None)


def rank_directions(
    directions: Any,
    *,
    hook: str,
    model: "PathLike | torch.nn.Module | None" = None,
    tokenizer: Any = None,
    revision: str | None = None,
    centred: bool | None = None,
    bos: bool | None = None,
    corpus: PathLike | Iterable[Any] | None = None,
    field: str | None = None,
    longer_than: int | None = None,
    cut: Cut | None = None,
    contexts: int | None = None,
    context_tokens: int | None = None,
    seed: int | None = None,
    doses: float | Sequence[float] | None = None,
    damage_contexts: int | None = None,
    damage_tokens: int | None = None,
    by: str | None = None,
    device: "str | torch.device | None" = None,
) -> pd.DataFrame:
    """Measure the damage of your own directions, with no SAE, and rank them.

    `attrs["random"]` of the table has the same columns for random directions. Parameters that are
    not listed here are those of `run`.

    Args:
        directions: A vector, an array of rows, a mapping or a Series of named vectors, or a frame
            with one in each row or column. Their norms do not matter.
        hook: Such as `blocks.8.hook_resid_pre`; or a block's module, for its output.
        damage_contexts: On how many contexts damage is measured.
        damage_tokens: How many tokens of each are read.
        by: Order by this column, and not by damage.

    Example:
        >>> vectors = {"ramp": range(48), "spike": [1] + [0] * 47}
        >>> tiny = {"model": "model", "corpus": "corpus.txt", "context_tokens": 8}
        >>> table = replication.rank_directions(vectors, hook="transformer.h.0", **tiny)
        >>> sorted(table["direction"]), table["damage"].is_monotonic_increasing
        (['ramp', 'spike'], True)
    """
    keys = (*OPTIONS, "tokenizer", "damage_contexts", "damage_tokens")
    options = {key: value for key, value in locals().items() if key in keys}
    resolved = resolve_study(steered="<directions>", **options)

    from replication.device.settings import float32_on

    with float32_on(device) as chosen_device:
        from replication.ranking.directions import measure_directions

        columns, random = measure_directions(directions, hook, resolved, chosen_device)
    table = rank_measured(columns, random, by).table
    table.attrs["random"] = random.to_dict("list")
    return table


def generate(
    run: PathLike,
    features: Iterable[int],
    *,
    model: Any = None,
    tokenizer: Any = None,
    device: "str | torch.device | None" = None,
) -> pd.DataFrame:
    """Sample text with each feature steered at a run's dose, beside the same draws unsteered.

    Args:
        run: The folder of a run that measured damage.
        features: Some of the features that it steered.
        model, tokenizer: Those of the run, if it was given loaded ones.
        device: As for `run`.

    Example:
        >>> _ = replication.run("synthetic-causal", features=[3], doses=0.4, out="runs/damage")
        >>> list(replication.generate("runs/damage", [3]))
        ['feature', 'prompt', 'unsteered', 'steered']
    """
    path, ids = _path(run), plain_ids(features)
    loaded = {"model": model, "tokenizer": tokenizer}
    given = {key: value for key, value in loaded.items() if value is not None}
    manifest, table = store.RunFolder(path).finished(), pd.read_csv(path / store.FEATURES)
    if "damage" not in table:
        raise ReplicationError(f"{path} has no dose to generate at; run with --measure damage")
    check_steered(path, ids, table["feature"])

    from replication.device.settings import float32_on

    with float32_on(device) as chosen_device:
        from replication.ranking.generation import generate_for_run

        return generate_for_run(path, manifest, ids, given, chosen_device)


def check_all(
    sources: Sequence[Source],
    studies: Sequence[str],
    renames: Mapping[str, str],
    claims: PathLike | Sequence[PathLike] | None,
    pool: bool,
    extra: Source | None = None,
) -> list[DisplayedAssessment]:
    """Judge each source, or their pool. `studies` has one name for all tables, or one for each."""
    folders = _paths(claims)
    files = load_claims(*folders)
    located = [one if isinstance(one, Frame) else _path(one) for one in sources]
    evidences = load_sources(located, studies, renames)
    evidences = [pooling.pool(evidences)] if pool else told_apart(evidences)
    if extra is not None:
        supplied = load_evidence(extra if isinstance(extra, Frame) else _path(extra))
        evidences = [with_supplied(one, supplied, files) for one in evidences]
    assessments = _assess_all(evidences, files, folders)
    for one in assessments:
        if not any(result.counts for result in one.results):
            raise ReplicationError(
                f"no claim to judge on {one.evidence.name}: each is about another study or setting "
                "(--study says what a table is checked as), or reads columns that it lacks"
            )
    return assessments


def _assess_all(
    evidences: Sequence[Evidence], files: Sequence[ClaimFile], folders: Sequence[Path]
) -> list[DisplayedAssessment]:
    studies = {evidence.study for evidence in evidences}
    return [DisplayedAssessment.of(assess(one, files, studies, folders)) for one in evidences]


def _paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    if isinstance(given, str | os.PathLike):
        return [_path(given)] if given else []
    return [_path(one) for one in given or []]


def _path(given: PathLike) -> Path:
    return Path(expand_home(given))
