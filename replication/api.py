"""The functions behind the command line and the pytest plugin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd

from replication.cache import Cache
from replication.errors import ReplicationError
from replication.folder import identity, store
from replication.judge.assessment import Assessment, assess
from replication.judge.claims import load_claims
from replication.judge.evidence import load_evidence
from replication.report.ranking import rank_run
from replication.study.corpus import check_corpus_file
from replication.study.load import resolve_study

PathLike = str | Path


def run(
    study: PathLike | None = None,
    *,
    out: PathLike | None = None,
    device: str | None = None,
    cache: bool = True,
    probe: bool = False,
    **options: Any,
) -> Assessment:
    """Measure a study, or resume or reuse its folder, then judge it and write the reports there.

    `study` is a built-in name or a YAML file. `options` are keys of a study file, such as `model`,
    `steered`, `downstream`, `corpus`, `features` and `seed`. `probe` adds the probes.
    """
    resolved, folder = resolve_study(study, **options), Path(out).expanduser() if out else None
    claims, clean_passes = load_claims(), Cache.of_user() if cache else None
    # All that can be refused before the seconds that torch takes to import.
    check_corpus_file(resolved.study.corpus)
    if folder:
        store.RunFolder(folder).refuse_other_contents(resolved.name, identity.settings(resolved))

    from replication.measure.state import own_state

    with own_state(device) as chosen_device:
        from replication.measure.run import open_run
        from replication.measure.variants import measure_variants

        command = identity.command(resolved, device, folder)
        with open_run(resolved, folder, chosen_device, clean_passes, command) as opened:
            if probe:
                measure_variants(opened, identity.command(resolved, device, folder, probe))
            assessment = assess(load_evidence(opened.folder.path), claims)
            save_reports([assessment], opened.folder.path)
    return assessment


def measure_features(study: PathLike | None = None, **arguments: Any) -> pd.DataFrame:
    """Do what `run` does, and return the table: a row for each feature."""
    return pd.read_csv(run(study, **arguments).evidence.table.path)


def check(
    path: PathLike,
    *,
    study: str | None = None,
    columns: Mapping[str, str] | None = None,
    claims: PathLike | None = None,
) -> Assessment:
    """Judge a run folder or a table.

    `study` is what a table is checked as, `columns` maps our column names to its own, and `claims`
    is a folder to judge in place of the built-in claims.
    """
    files = load_claims(Path(claims) if claims else None)
    return assess(load_evidence(Path(path), study, columns), files)


def save_reports(assessments: Sequence[Assessment], out: PathLike) -> None:
    """Write `report.html`, `.md` and `.json`, with the assessments side by side."""
    from replication.report.pages import write_reports

    out = Path(out)
    folders = {one.evidence.path.resolve() for one in assessments}
    if (out / store.SELECTION).exists() and out.resolve() not in folders:
        raise ReplicationError(f"{out} holds another run's reports; choose another folder")
    write_reports(_told_apart(assessments), out)


def rank(
    source: PathLike, *, features: Sequence[int] | None = None, device: str | None = None
) -> pd.DataFrame:
    """Features from the cleanest on: a run folder's by collateral, or an SAE's by crowding."""
    if (Path(source) / store.MANIFEST).is_file():
        return rank_run(Path(source), features)

    from replication.measure.crowding import rank_dictionary

    return rank_dictionary(str(source), features, device)


def check_all(
    paths: Sequence[Path], studies: Sequence[str], pairs: Sequence[str], claims: Path | None
) -> list[Assessment]:
    """`check` as the two fronts spell it: a study for all tables or for each, and OURS=THEIRS."""
    renames: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not ours or not theirs:
            raise ReplicationError(f"--column: expected OURS=THEIRS, not '{pair}'")
        if renames.setdefault(ours, theirs) != theirs:
            raise ReplicationError(f"--column: '{ours}' is given twice")
    # With no table among the paths, the options go to the run folders, which check them.
    takers = [not path.is_dir() for path in paths]
    takers = takers if any(takers) else [True] * len(paths)
    if len(studies) not in (0, 1, sum(takers)):
        raise ReplicationError(
            f"--study: give it once, or {sum(takers)} times: once for each table"
        )
    names = cycle([None if name == "none" else name for name in studies] or [None])
    return [
        check(path, study=next(names), columns=renames, claims=claims)
        if takes_options
        else check(path, claims=claims)
        for path, takes_options in zip(paths, takers, strict=True)
    ]


def _told_apart(assessments: Sequence[Assessment]) -> list[Assessment]:
    """The same assessments, named by their paths where their names are alike."""
    names = [one.evidence.name for one in assessments]
    return [
        replace(one, evidence=replace(one.evidence, name=str(one.evidence.path)))
        if names.count(one.evidence.name) > 1
        else one
        for one in assessments
    ]
