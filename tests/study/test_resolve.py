import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from replication import ReplicationError, bundled, schemas
from replication.documents import read_yaml
from replication.study.resolve import resolve_study
from tests.builders import SYNTHETIC


@pytest.mark.parametrize("name", bundled.study_names())
def test_a_built_in_study_is_in_its_own_setting(name):
    resolved = resolve_study(name)
    expected = {"synthetic": "synthetic", "gpt2-mini": "another dictionary"}
    kind = expected.get(name, expected.get(name.split("-")[0], "published setting"))
    assert (resolved.name, resolved.changed, resolved.study.evidence) == (name, (), kind)
    assert bool(resolved.study.known.crowding) == (
        kind == "published setting" and "128k" not in name
    )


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
    resolved = resolve_study("gpt2-small", **options)
    assert resolved.study.evidence == kind
    assert bool(resolved.changed) == (kind != "published setting")


def test_a_users_corpus_is_cut_unpadded_unless_they_say_otherwise():
    assert resolve_study("gpt2-small", corpus="mine.txt").study.cut == "unpadded"
    assert resolve_study("gpt2-small", corpus="mine.txt", cut="packed").study.cut == "packed"


def test_a_linked_corpus_keeps_the_suffix_that_tells_its_format(tmp_path):
    (tmp_path / "texts.jsonl").symlink_to(tmp_path / "blob")
    assert resolve_study(corpus=tmp_path / "texts.jsonl").study.corpus.file.endswith("texts.jsonl")


def test_own_saes_without_a_study_are_not_called_gpt2_mini():
    resolved = resolve_study(
        steered=SYNTHETIC / "null/steered", downstream=SYNTHETIC / "null/downstream"
    )
    assert resolved.name == "custom"
    assert "second" not in resolved.study.question


@pytest.mark.parametrize(
    ("study", "options", "cause"),
    [
        (None, {"model": "lab/m"}, "--model needs --steered"),
        (None, {"model": "lab/m", "downstream": "r:b"}, "--downstream needs --steered"),
        (None, {"downstream": "r:b"}, "--downstream needs --steered"),
        ("gpt2-mini", {"model": "lab/m", "steered": "r:a"}, "downstream: give this SAE too"),
        ("gpt2-small", {"model": "lab/m", "downstream": "r:b"}, "steered: give this SAE too"),
    ],
)
def test_no_sae_is_borrowed_unasked(study, options, cause):
    with pytest.raises(ReplicationError, match=cause):
        resolve_study(study, **options)


def test_a_steered_sae_alone_borrows_no_downstream_one_and_measures_damage():
    study = resolve_study(steered="r:a").study
    assert study.downstream is None
    assert study.families == {"crowding", "frequency", "null_share", "damage"}


@pytest.mark.parametrize("options", [{"model": "lab/tuned"}, {"steered": "r:a"}])
def test_a_named_study_lends_the_saes_that_are_not_replaced(options):
    lent = resolve_study("gpt2-mini", **options).study.downstream
    assert lent == str(bundled.FIXTURES / "gpt2-mini" / "downstream")


def test_naming_the_default_model_changes_nothing():
    resolved = resolve_study(model="openai-community/gpt2")
    assert (resolved.name, resolved.changed) == ("gpt2-mini", ())


def test_a_revision_and_a_transfer_stay_with_their_model(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("extends: gpt2-mini\nrevision: step1000\ntransfer: true")
    same, other = resolve_study(file, seed=1).study, resolve_study(file, model="lab/m").study
    assert (same.revision, same.transfer) == ("step1000", True)
    assert (other.revision, other.transfer) == (None, False)
    assert resolve_study(file, model="lab/m", revision="v2").study.revision == "v2"


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "folder").mkdir()
    (tmp_path / "mine.yaml").write_text("extends: gpt2-mini\ncorpus: ~/texts.txt")
    keys = dict.fromkeys(["model", "steered", "downstream"], "~/folder")
    study = resolve_study("~/mine.yaml", **keys).study
    assert {study.model, study.steered, study.downstream} == {str(tmp_path / "folder")}
    assert study.corpus.file == str(tmp_path / "texts.txt")
    assert resolve_study(corpus="hf:~/folder").study.corpus.dataset == str(tmp_path / "folder")
    assert resolve_study(corpus="~$draft.txt").study.corpus.file.endswith("~$draft.txt")


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"features": np.array([7, 3])}, {"features": [7, 3]}),
        ({"features": [np.int32(3)], "seed": np.int64(2)}, {"features": [3], "seed": 2}),
        ({"features": range(2), "bos": np.False_}, {"features": [0, 1], "bos": False}),
        ({"features": (1, 2), "alpha": np.float32(2)}, {"features": [1, 2], "alpha": 2.0}),
        ({"corpus": {"file": Path("a.txt")}}, {"corpus": {"file": "a.txt"}}),
        ({"corpus": Path("a.txt"), "measure": ("all",)}, {"corpus": "a.txt", "measure": ["all"]}),
    ],
)
def test_python_values_are_taken_and_recorded_as_plain_ones(given, plain):
    resolved = resolve_study(**given)
    assert resolved.study == resolve_study(**plain).study
    assert json.dumps(dict(resolved.options)) == json.dumps(plain)


def test_only_the_built_in_studies_drop_short_texts():
    limits = {"gpt2-mini": 200, "gpt2-small": 99, "gpt2-small-unpadded": 200}
    for name, limit in limits.items():
        assert resolve_study(name).study.corpus.longer_than == limit
        assert resolve_study(name, corpus="mine.txt").study.corpus.longer_than == 0
    assert resolve_study(corpus="mine.txt", longer_than="200").study.corpus.longer_than == 200


def test_the_published_studies_pin_wikitext():
    studies = [resolve_study(name).study for name in bundled.study_names()]
    revisions = {study.corpus.revision for study in studies if study.corpus.dataset}
    assert revisions == {"b08601e04326c79dfdd32d625aee71d232d685c3"}


@pytest.mark.slow
def test_a_study_and_its_text_file_are_read_without_the_heavy_libraries():
    program = (
        "import sys; from replication.study.resolve import resolve_study\n"
        "from replication.load.texts import read_texts\n"
        "next(read_texts(resolve_study().study.corpus))\n"
        "print(*{'torch', 'datasets', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"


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
        ("extends: gpt2-mini\nmodel: m\nsteered: r:a", "downstream: give this SAE too"),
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
