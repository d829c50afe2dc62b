"""Measure the variants of a finished run, and all of its eligible features."""

import pandas as pd

from replication.folder import store
from replication.folder.manifest import MeasuredVariant
from replication.measure import selection
from replication.measure.inputs.contexts import take_contexts
from replication.measure.predictors import Columns
from replication.measure.run import Run, shared_alpha, table_of, write_table
from replication.study.variants import load_variants


def measure_probes(run: Run) -> None:
    if run.manifest.probes:
        return
    setup, variants = run.setup, load_variants()
    base = run.plan.varied(measure=[])
    studies = {name: base.varied(**variant.change).study for name, variant in variants.items()}
    # Cut first, so that a corpus too short for one of the cuts is refused before any work.
    tokens = {
        study.cut: take_contexts(
            study.corpus,
            setup.tokenizer,
            study.cut,
            study.context_tokens,
            setup.bos,
            study.contexts,
        )
        for study in studies.values()
        if study.cut != base.study.cut
    }
    frequency = run.experiment.survey.frequency
    features = selection.choose_features(frequency, base.study)
    measured: dict[str, Columns] = {}
    tables = [pd.DataFrame({"feature": features})]
    probes = {}
    for name, study in studies.items():
        key = study.model_dump_json()
        if key not in measured:
            experiment = run.experiment
            if study.cut in tokens:
                experiment = run.experiment_on(tokens[study.cut], study)
            measured[key] = run.measure(experiment, study, features, name)
        tables.append(table_of(measured[key]).drop(columns="feature").add_suffix(f"_{name}"))
        variant, alpha = variants[name], shared_alpha(measured[key])
        probes[name] = MeasuredVariant(**variant.model_dump(), alpha=alpha)

    eligible = selection.eligible_features(frequency, base.study)
    population = measured.get(base.study.model_dump_json())
    if population is None or population["feature"].tolist() != eligible.tolist():
        population = run.measure(run.experiment, base.study, eligible, "population")
    write_table(run.folder.path / store.PROBES, pd.concat(tables, axis=1))
    write_table(run.folder.path / store.POPULATION, table_of(population))
    run.manifest.probes = probes
    run.folder.save(run.manifest, store.PROBES, store.POPULATION)
