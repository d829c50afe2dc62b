"""Measure the variants of a finished run, and all of its eligible features."""

import pandas as pd

from replication import bundled
from replication.columns.chunk import Columns
from replication.documents import read_yaml
from replication.load.contexts import take_contexts
from replication.measure.run import Run, shared_alpha
from replication.run_folder import store
from replication.run_folder.manifest import MeasuredVariant
from replication.run_folder.table import table_of
from replication.steer import selection

VARIANTS_FILE = bundled.FIXTURES / "probes.yaml"


def measure_variants(run: Run, command: str) -> None:
    """`command` repeats the run with its variants."""
    if run.manifest.probes:
        return
    inputs, variants = run.inputs, read_yaml(VARIANTS_FILE)
    base = run.resolved.varied(measure=[], doses=[])
    studies = {name: base.varied(**change).study for name, change in variants.items()}
    # Cut first, so that a corpus too short for one of the cuts is refused before any work.
    other_cuts = {
        study.cut: take_contexts(
            study.corpus,
            inputs.tokenizer,
            study.cut,
            study.context_tokens,
            inputs.bos,
            study.contexts,
        )
        for study in studies.values()
        if study.cut != base.study.cut
    }
    frequency = run.unsteered.activations.frequency
    features = selection.choose_features(frequency, base.study)
    measured: dict[str, Columns] = {}
    tables = [pd.DataFrame({"feature": features})]
    probes = {}
    for name, study in studies.items():
        key = study.model_dump_json()
        if key not in measured and study.cut in other_cuts:
            with run.pipeline.read(other_cuts[study.cut], study) as unsteered:
                measured[key] = run.measure(unsteered, study, features, name)
        elif key not in measured:
            measured[key] = run.measure(run.unsteered, study, features, name)
        tables.append(table_of(measured[key]).drop(columns="feature").add_suffix(f"_{name}"))
        probes[name] = MeasuredVariant(change=variants[name], alpha=shared_alpha(measured[key]))

    eligible = selection.eligible_features(frequency, base.study)
    population = measured.get(base.study.model_dump_json())
    if population is None or population["feature"].tolist() != eligible.tolist():
        population = run.measure(run.unsteered, base.study, eligible, "population")
    run.manifest.probes, run.manifest.command = probes, command
    run.add_tables(
        {store.PROBES: pd.concat(tables, axis=1), store.POPULATION: table_of(population)}
    )
