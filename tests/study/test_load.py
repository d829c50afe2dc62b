import json

import jsonschema
import pytest

from replication import ReplicationError, bundled, schemas
from replication.documents import read_yaml
from replication.study.load import resolve_study
from tests.builders import SYNTHETIC


@pytest.mark.parametrize("name", bundled.study_names())
def test_a_built_in_study_is_in_its_own_setting(name):
    plan = resolve_study(name)
    expected = {"synthetic": "synthetic", "gpt2-mini": "another dictionary"}
    kind = expected.get(name, expected.get(name.split("-")[0], "published setting"))
    assert (plan.name, plan.changed, plan.study.evidence) == (name, (), kind)
    assert bool(plan.study.known.crowding) == name.startswith("gpt2-small")


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"seed": 3, "features": "all", "alpha": "1", "measure": "all"}, "published setting"),
        ({"alpha": 2}, "changed setting"),
        ({"features": [49, 126]}, "changed setting"),
        ({"contexts": 1024}, "changed setting"),
        ({"corpus": "mine.txt"}, "changed setting"),
        ({"model": "other/model"}, "another dictionary"),
        ({"downstream": "release:id"}, "another dictionary"),
    ],
)
def test_only_options_that_change_the_measurement_leave_the_published_setting(options, kind):
    plan = resolve_study("gpt2-small", **options)
    assert plan.study.evidence == kind
    assert bool(plan.changed) == (kind != "published setting")


def test_a_users_corpus_is_cut_unpadded_unless_they_say_otherwise():
    assert resolve_study("gpt2-small", corpus="mine.txt").study.cut == "unpadded"
    assert resolve_study("gpt2-small", corpus="mine.txt", cut="packed").study.cut == "packed"


def test_a_linked_corpus_keeps_the_suffix_that_tells_its_format(tmp_path):
    (tmp_path / "texts.jsonl").symlink_to(tmp_path / "blob")
    assert resolve_study(corpus=tmp_path / "texts.jsonl").study.corpus.file.endswith("texts.jsonl")


def test_own_saes_without_a_study_are_not_called_gpt2_mini():
    plan = resolve_study(
        steered=SYNTHETIC / "null/steered", downstream=SYNTHETIC / "null/downstream"
    )
    assert plan.name == "custom"
    assert "second" not in plan.study.question


@pytest.mark.parametrize("name", ["gpt2-small", "mine"])
def test_a_file_cannot_pass_itself_off_as_a_published_setting(name, tmp_path):
    file = tmp_path / f"{name}.yaml"
    file.write_text("extends: gpt2-small\nevidence: published setting\nthreshold: 0.2")
    assert resolve_study(file).study.evidence != "published setting"


def test_a_file_as_people_type_it_is_read_as_meant(tmp_path):
    (tmp_path / "sae").mkdir()
    text = "\ufeffextends: gpt2-mini\r\nthreshold: 1e-6\r\nsteered: sae\r\ncorpus: texts.txt\r\n"
    (tmp_path / "mine.yml").write_bytes(text.encode())
    study = resolve_study(tmp_path / "mine.yml").study
    assert study.threshold == 1e-6
    assert (study.steered, study.corpus.file) == (
        str(tmp_path / "sae"),
        str(tmp_path / "texts.txt"),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extends: gpt2-mini\nfeature: 3", "unknown key 'feature'; did you mean 'features'"),
        ("extends: gpt2-mini\ncorpus: {fil: a}", "corpus: unknown key 'fil'"),
        ("extends: gpt2-mini\nseed: 1\nseed: 2", 'line 3: found duplicate key "seed"'),
        ("extends: gpt2-mini\nalpha: true", "alpha: expected a number"),
        ("extends: gpt2-mini\neligible: [0.5, 0.1]", "eligible"),
        ("extends: gpt2-min", "did you mean 'gpt2-mini'"),
        ("extends: mine.yaml", "extends itself"),
        ("model: gpt2", "steered: Field required"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_named_with_the_field_and_the_cause(text, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ReplicationError, match=rf"mine\.yaml: .*{cause}"):
        resolve_study(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("name", "folder"), [("claim", bundled.CLAIMS), ("study", bundled.STUDIES)]
)
def test_the_shipped_schema_is_current_and_fits_the_shipped_files(name, folder):
    shipped = (schemas.FOLDER / f"{name}.schema.json").read_text()
    assert shipped == schemas.schemas()[f"{name}.schema.json"]
    validator = jsonschema.Draft202012Validator(json.loads(shipped))
    for file in folder.rglob("*.yaml"):
        validator.validate(read_yaml(file))
        assert not validator.is_valid(read_yaml(file) | {"misspelt": 1})
