"""The variants of `replication probe`: further runs of a study's features, each with one change."""

from contextlib import ExitStack

import pandas as pd

from replication import bundled
from replication.documents import read_yaml
from replication.load.contexts import take_contexts
from replication.measure.runner import Runner
from replication.run_folder import store
from replication.run_folder.manifest import Manifest, MeasuredVariant
from replication.run_folder.store import RunFolder, table_of
from replication.steer import selection
from replication.study.resolve import ResolvedStudy

VARIANTS_FILE = bundled.FIXTURES / "probes.yaml"


def add_variants(
    runner: Runner, resolved: ResolvedStudy, folder: RunFolder, manifest: Manifest, command: str
) -> None:
    """Measure each variant, and every eligible feature, into a finished run's folder."""
    changes, inputs = read_yaml(VARIANTS_FILE), runner.inputs
    if manifest.probes.keys() == changes.keys():
        return
    base = resolved.varied(measure=[], doses=[])
    own, studies = base.study, {name: base.varied(**one).study for name, one in changes.items()}
    # Cut first, so that a corpus too short for one of the cuts is refused before any work.
    other_cuts = {
        cut: take_contexts(
            own.corpus, inputs.tokenizer, cut, own.context_tokens, inputs.bos, own.contexts
        )
        for cut in dict.fromkeys(study.cut for study in studies.values())
        if cut != own.cut
    }
    frequency = runner.clean.activations["steered"].frequency
    features = selection.choose_features(frequency, own)
    tables, variants = [pd.DataFrame({"feature": features})], {}
    for name, study in studies.items():
        with ExitStack() as stack:
            clean = runner.clean
            if study.cut in other_cuts:
                clean = stack.enter_context(runner.clean_pass(other_cuts[study.cut], study.panel))
            columns = runner.measure_study(name, clean, study, features)
        tables.append(table_of(columns).drop(columns="feature").add_suffix(f"_{name}"))
        alpha = selection.shared_alpha(columns["alpha"])
        variants[name] = MeasuredVariant(change=changes[name], alpha=alpha)
    eligible = selection.eligible_features(frequency, own)
    population = table_of(runner.measure_study("population", runner.clean, own, eligible))

    # The folder stays whole if this stops between replacing an earlier probe's tables.
    files = {store.PROBES: pd.concat(tables, axis=1), store.POPULATION: population}
    manifest.files = {name: hash_ for name, hash_ in manifest.files.items() if name not in files}
    manifest.probes = {}
    folder.save(manifest, {})
    manifest.probes, manifest.command = variants, command
    folder.save(manifest, files)
