import json

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM

from replication import ReplicationError
from replication.load.texts import read_texts
from replication.study.corpus import check_corpus_file
from replication.study.resolve import resolve_study
from replication.train.worlds import word_tokenizer
from tests.builders import SYNTHETIC, fitted_sae

TEXTS = ["a private text", "two\nlines"]
DATASET = datasets.Dataset.from_dict({"body": TEXTS})


def test_loaded_objects_are_kept_apart_from_what_is_recorded():
    given = {
        "model": AutoModelForCausalLM.from_pretrained(SYNTHETIC / "model"),
        "tokenizer": word_tokenizer(10),
        "steered": fitted_sae(torch.randn(20, 4)),
        "downstream": fitted_sae(torch.randn(20, 4), "topk"),
    }
    resolved = resolve_study(**given).varied(seed=1)
    assert resolved.objects.keys() == given.keys()
    assert all(resolved.objects[key] is value for key, value in given.items())
    assert resolved.name == "custom"
    assert resolved.study.model == "<a GPT2LMHeadModel given in Python>"
    recorded = json.loads(json.dumps(dict(resolved.options)))
    assert recorded["downstream"] == resolved.study.downstream == "<a TopKSAE given in Python>"


@pytest.mark.parametrize(
    ("corpus", "field"),
    [
        (TEXTS, None),
        (np.array(TEXTS), None),
        (pd.Series(TEXTS), None),
        ([{"text": text} for text in TEXTS], None),
        (DATASET["body"], None),
        (DATASET, "body"),
        (DATASET.with_format("pandas"), "body"),
        (DATASET.to_iterable_dataset(), "body"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_texts_from_python_are_read_again_and_again_and_never_recorded(corpus, field):
    resolved = resolve_study(corpus=corpus, field=field)
    for study in (resolved.study, resolved.varied(cut="packed").study, resolved.study):
        check_corpus_file(study.corpus)
        assert list(read_texts(study.corpus)) == TEXTS
        assert "private" not in study.model_dump_json() + json.dumps(resolved.options)
    assert resolved.study.corpus.name.endswith(f" {type(corpus).__name__} given in Python>")
    assert resolved.study.corpus.name.startswith("<a")
    assert (resolved.changed, resolved.objects) == (("corpus",), {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": torch.nn.Identity()}, "needs its tokenizer; pass tokenizer="),
        ({"tokenizer": word_tokenizer(10)}, "goes with a loaded model"),
        ({"model": torch.nn.Identity(), "tokenizer": "gpt2"}, "tokenizer: expected a loaded"),
        ({"steered": torch.nn.Identity()}, "steered: expected .* SAE, not an Identity"),
        ({"corpus": datasets.DatasetDict(train=DATASET)}, "choose one of its splits: train"),
        ({"corpus": pd.DataFrame({"text": TEXTS})}, "give its column of texts"),
        ({"corpus": iter(TEXTS)}, "only once"),
        ({"corpus": set(TEXTS)}, "no fixed order"),
        ({"corpus": 3}, "a list of strings"),
        ({"corpus": ["a", None]}, "row 1: expected a string"),
        ({"corpus": torch.ones(2, 3)}, "row 0: expected .* a row of token ids"),
        ({"corpus": torch.arange(3)}, "row 0: expected .* a row of token ids"),
        ({"corpus": [[1, 2], [3, -100]]}, "row 1: expected .* a row of token ids"),
        ({"corpus": [[1, 2]], "longer_than": 5}, "holds tokens; leave out --longer-than"),
        ({"corpus": TEXTS, "field": "body"}, "a string has no field 'body'"),
        ({"corpus": DATASET}, "no field 'text'; set --field: choose from body"),
    ],
)
def test_an_object_that_cannot_be_used_is_told_what_can(options, cause):
    with pytest.raises(ReplicationError, match=cause):
        list(read_texts(resolve_study("gpt2-mini", **options).study.corpus))
