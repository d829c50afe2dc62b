"""The functions behind the command line and the pytest plugin."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from replication.errors import ReplicationError
from replication.files import expand_home
from replication.judge import pooling
from replication.judge.assessment import Assessment, assess
from replication.judge.claims import ClaimFile, column_name, load_claims
from replication.judge.evidence import Evidence, load_evidence, told_apart
from replication.judge.published import PublishedRecord, published_evidence
from replication.judge.published_tables import PublishedList, load_tables
from replication.judge.supplied import with_supplied
from replication.judge.tables import Frame, is_table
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
from replication.study.resolve import resolve_for_directions, resolve_study
from replication.verification.result import Verification
from replication.verification.rows import choose_rows

if TYPE_CHECKING:
    import torch
    from sae_lens import SAE

PathLike = str | Path
Source = PathLike | Frame


def run(
    study: PathLike | None = None,
    *,
    out: PathLike | None = None,
    device: "str | torch.device | None" = None,
    cache: bool = True,
    probe: bool = False,
    **options: Any,
) -> DisplayedAssessment:
    """Measure a study, or resume or reuse its folder, then judge it and write the reports there.

    `study` is a built-in name or a YAML file. `options` are keys of a study file, such as `model`,
    `steered`, `downstream`, `corpus`, `features` and `seed`. The model (with
    `tokenizer`), the SAEs and the corpus may be loaded objects. `probe` adds the probes.
    """
    resolved, folder = resolve_study(study, **options), _path(out) if out else None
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


def measure_features(study: PathLike | None = None, **arguments: Any) -> pd.DataFrame:
    """Do what `run` does, and return the table: a row for each feature."""
    return pd.read_csv(run(study, **arguments).evidence.table.path)


def check(
    path: Source | Sequence[Source],
    *,
    study: str | None = None,
    columns: Mapping[str, str] | None = None,
    claims: PathLike | Sequence[PathLike] | None = None,
    pool: bool = False,
    with_columns: Source | None = None,
) -> DisplayedAssessment:
    """Judge a run folder, a table's file or a DataFrame; or, with `pool`, a list of them as one.

    `study` is what a table is checked as, and `columns` maps our column names to its own. `claims`
    is a folder, or a list of folders, to judge in place of the built-in claims. `with_columns` is a
    table or frame of your own columns, which are joined to the evidence on `feature`.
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
    """Judge the follow-up's measurements of the published SAEs: a list, with one for each setting.

    The tables are downloaded and cached, unless `tables` is a folder that holds some or all.
    """
    folders, listed = _paths(claims), PublishedList.read()
    files = load_claims(*folders)
    folder = _path(tables) if tables else None
    found = load_tables(listed, folder)
    evidences = list(published_evidence(listed, found, folder))
    return PublishedRecord(_assess_all(evidences, files, folders), listed, found)


def save_reports(assessments: Sequence[Assessment], out: PathLike) -> None:
    """Write `report.html`, `.md`, `.json` and the figures, with the assessments side by side."""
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
    """Recompute some rows of a run folder from its model, or compare it `against` another.

    Five rows are drawn, unless `rows` gives another number or `features` names them.
    `all_contexts` runs every context, to check all frequencies and the panel. `model` (with
    `tokenizer`, if it is loaded), `steered`, `downstream` and `corpus` take the place of what the
    run names, where that has moved or was given in Python.

    With `against`, no model is loaded, and either side may be a run folder, a table's file or a
    DataFrame. `columns` maps our column names to a table's own.

    The result has `passed`, and prints all that was and was not checked. Nothing is written.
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
    """A run folder's features in order, or an SAE's by crowding.

    A run is ordered by damage if it measured that, and otherwise by collateral, lowest first.
    `by` names another column.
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
    by: str | None = None,
    device: "str | torch.device | None" = None,
    **options: Any,
) -> pd.DataFrame:
    """Measure the damage of your own directions at a hook, with no SAE, and rank them.

    `directions` is a vector, an array of rows, a mapping or a Series of named vectors, or a frame
    with one in each row or column; their norms do not matter. `hook` is a name such as
    `blocks.8.hook_resid_pre`, or a block's module such as `model.layers.7`, for its output.
    `options` are the keys of a study that bear on damage, such as `model`, `corpus` and `doses`.
    The table of random directions at the same dose is `attrs["random"]`, as a dict of columns.
    """
    resolved = resolve_for_directions(**options)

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
    """Seeded text with each feature steered at a run's dose, beside the same draws unsteered.

    The run must have measured damage. Its model is loaded again, unless it is given.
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
    takes_options = [not isinstance(one, Path) or is_table(one) for one in located]
    if not any(takes_options):
        takes_options = [True] * len(located)  # So that the run folders can refuse them.
    if len(studies) not in (0, 1, sum(takes_options)):
        raise ReplicationError(
            f"--study: give it once, or {sum(takes_options)} times: once for each table"
        )
    names = cycle([None if name == "none" else name for name in studies] or [None])
    evidences = [
        load_evidence(one, next(names), renames) if takes else load_evidence(one)
        for one, takes in zip(located, takes_options, strict=True)
    ]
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


def parse_renames(pairs: Sequence[str]) -> dict[str, str]:
    """Our name for a column and the table's own, from each OURS=THEIRS."""
    renames: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not ours or not theirs:
            raise ReplicationError(f"--column: expected OURS=THEIRS, not '{pair}'")
        if renames.setdefault(column_name(ours), theirs) != theirs:
            raise ReplicationError(f"--column: '{ours}' is given twice")
    return renames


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
