"""Screening: a further run, on fresh text, of the features predicted to be clean or messy."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from replication.columns.chunk import Chunk, Columns, joined, on_host, per_effect
from replication.columns.collateral import change_sizes
from replication.columns.families import Family
from replication.columns.logits import changes_in_logits, effect_and_stability
from replication.errors import ReplicationError
from replication.load.contexts import take_contexts
from replication.load.inputs import Inputs
from replication.measure.runner import Runner
from replication.run_folder.store import table_of
from replication.statistics.prediction import ridge
from replication.steer.selection import Ids
from replication.study.schema import Study
from replication.study.screening_keys import SELECTORS, Screening

FEWEST_FEATURES = 15
PER_EFFECT = ("collateral", "kl", "downstream_l2")
METRICS = (
    *("stability", "stability_abs", "effect", "effect_cv", "downstream_effective_count"),
    *PER_EFFECT,
    *(f"{name}_per_effect" for name in PER_EFFECT),
)


def fresh_contexts(study: Study, inputs: Inputs) -> Tensor:
    """Those of the corpus's fresh split if it has one, and else those after the study's own."""
    protocol, split, count = study.screening, study.corpus.fresh_corpus, study.fresh_contexts
    cutting = inputs.tokenizer, study.cut, study.context_tokens
    try:
        if split is None:
            both = take_contexts(study.corpus, *cutting, inputs.bos, study.contexts + count)
            tokens = both[study.contexts :]
        else:
            bos = inputs.bos if protocol.bos is None else protocol.bos
            tokens = take_contexts(split, *cutting, bos, max(count, protocol.drawn_from or 0))
    except ReplicationError as error:
        text = f"of split '{split.split}'" if split else "after the study's own"
        raise ReplicationError(
            f"screening reads {count} fresh_contexts {text}, and {error}"
        ) from error
    if split and protocol.drawn_from:
        generator = np.random.default_rng(split.shuffle_seed or 0)
        tokens = tokens[generator.choice(len(tokens), count, replace=False)]
    inputs.model.check_tokens(tokens)
    return tokens


def screen(runner: Runner, table: pd.DataFrame, tokens: Tensor) -> tuple[Columns, Columns]:
    """The columns that screening adds to a run's table, and its arrays for `selection.npz`."""
    study, protocol = runner.study, runner.study.screening
    cleanest, messiest, control = choose_groups(table, protocol, study.seed)
    columns: Columns = {}
    for name, others in (("screen", messiest), ("screen_vs_random", control)):
        columns[name] = np.zeros(len(table), dtype=np.int64)
        columns[name][cleanest], columns[name][others] = 1, -1

    picked, arrays = np.sort([*cleanest, *messiest, *control]), {"fresh_tokens": tokens.numpy()}
    fresh = pd.DataFrame(np.nan, table.index, ["cleanliness", *METRICS])
    if len(picked):
        # Each keeps its alpha, and is steered on all the fresh contexts.
        plan = {name: table[name].to_numpy()[picked] for name in ("feature", "alpha")}
        plan["contexts"] = np.tile(np.arange(len(tokens)), (len(picked), 1))
        with runner.clean_pass(tokens, protocol.panel or study.panel, protocol.panel_by) as clean:
            found = runner.measure("screened", clean, study, plan, [Family(_metrics, "screening")])
        arrays["fresh_panel"] = clean.panel.ids.cpu().numpy()
        metrics = table_of(found)
        metrics["cleanliness"] = cleanliness(metrics, protocol)
        fresh.iloc[picked] = metrics[fresh.columns].to_numpy()
    return columns | {f"fresh_{name}": fresh[name].to_numpy() for name in fresh}, arrays


def _metrics(chunk: Chunk) -> Columns:
    parts = [on_host(effect_and_stability(*part)) for part in changes_in_logits(chunk)]
    columns = joined(parts) | change_sizes(chunk)
    for name in PER_EFFECT:
        columns |= per_effect(columns, name)
    return columns


def cleanliness(found: pd.DataFrame, protocol: Screening) -> NDArray[np.float64]:
    """z(absolute stability) - z(collateral for the effect), standardised over these rows alone."""
    if protocol.log_of == "count":
        mess = found["collateral"].transform(np.log1p) / found["effect"]
    else:
        mess = (found["collateral"] / found["effect"]).transform(np.log1p)
    stable, messy = (
        ((column - column.mean()) / (column.std(ddof=0) or 1)).fillna(0)
        for column in (found["stability_abs"], mess)
    )
    return np.asarray(stable - messy, dtype=np.float64)


def choose_groups(table: pd.DataFrame, protocol: Screening, seed: int) -> tuple[Ids, Ids, Ids]:
    """The rows predicted to be cleanest, those predicted to be messiest, and a draw of the rest.

    No label of a held-out feature is read.
    """
    generator = np.random.default_rng(seed)
    shuffled = generator.permutation(len(table))
    if len(table) < FEWEST_FEATURES:
        return shuffled[:0], shuffled[:0], shuffled[:0]
    training, held_out = np.split(shuffled, [round(protocol.training_share * len(table))])
    known, predictors = table.iloc[training], table[SELECTORS[protocol.selector].columns].to_numpy()
    targets = np.column_stack([cleanliness(known, protocol), known["effect"]])
    clean, effect = ridge().fit(predictors[training], targets).predict(predictors[held_out]).T

    lowest, highest = np.quantile(effect, [protocol.trim, 1 - protocol.trim])
    is_kept = (effect >= lowest) & (effect <= highest)
    ranked = held_out[is_kept][np.argsort(-clean[is_kept], kind="stable")]
    size = min(protocol.group_size, len(ranked) // 3)
    cleanest, rest, messiest = np.split(ranked, [size, len(ranked) - size])
    return cleanest, messiest, generator.choice(rest, size, replace=False)
