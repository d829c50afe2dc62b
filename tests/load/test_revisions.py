"""Which weights of a model on the Hub an SAE is measured on."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from replication import ReplicationError
from tests.builders import altered_sae
from tests.stand_ins import use_hub_cache
from tests.tables import assert_same_table

pytestmark = pytest.mark.slow

NAME = "lab/pythia-tiny"


@pytest.fixture
def hub(tiny_study, tmp_path, monkeypatch):
    """The tiny study's model as step1000, and other weights as main and as an instruct model."""
    for name, revision, commit, scale in (
        (NAME, "step1000", "1" * 40, 1),
        (NAME, "main", "2" * 40, 1.05),
        (f"{NAME}-instruct", "main", "3" * 40, 1.05),
    ):
        root = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        folder = shutil.copytree(tiny_study.parent / "model", root / "snapshots" / commit)
        weights = {key: scale * w for key, w in load_file(folder / "model.safetensors").items()}
        save_file(weights, folder / "model.safetensors")
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / revision).write_text(commit)
    use_hub_cache(monkeypatch, tmp_path / "hub")


@pytest.fixture
def saes(tiny_study, tmp_path):
    def recording(**loaded_with):
        loaded_with["center_writing_weights"] = True
        said = {"model_name": NAME, "model_from_pretrained_kwargs": loaded_with}
        roles = ("steered", "downstream")
        return {one: altered_sae(tiny_study.parent / one, tmp_path / one, said) for one in roles}

    return recording


@pytest.mark.parametrize(
    ("recorded", "options"),
    [
        ({"revision": "step1000"}, {}),
        ({"checkpoint_value": 1000}, {}),
        ({}, {"revision": "step1000"}),
    ],
)
def test_a_revision_is_honoured(recorded, options, hub, saes, tiny_study, measure):
    found = measure(tiny_study, model=NAME, **saes(**recorded), **options)
    assert_same_table(found, measure(tiny_study))
    assert found.attrs["manifest"].study["revision"] == "step1000"


@pytest.mark.parametrize(
    ("options", "trained_on"),
    [
        ({"model": NAME, "revision": "main"}, "revision 'step1000'"),
        ({"model": f"{NAME}-instruct"}, f"model '{NAME}'"),
    ],
)
def test_other_weights_need_transfer_and_the_report_says_so(
    options, trained_on, hub, saes, tiny_study, cli
):
    given = options | saes(revision="step1000")
    words = [word for key, value in given.items() for word in (f"--{key}", value)]
    assert f"was trained on {trained_on}, not" in cli("run", tiny_study, *words).refusal()
    said = " ".join(cli("run", tiny_study, *words, "--transfer").out.split())
    assert f"The SAEs were trained on {trained_on}" in said


def test_a_revision_that_the_hub_lacks_is_not_replaced_by_main(hub, saes, tiny_study, measure):
    with pytest.raises(ReplicationError, match="at revision 'step2000'"):
        measure(tiny_study, model=NAME, **saes(revision="step2000"))
