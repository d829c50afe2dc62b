"""Rehearse `pytest -m gpu` at full size: `python -m benchmarks.rehearsal FOLDER WIKITEXT_2`.

FOLDER gets a Hugging Face cache with real GPT-2, WikiText-2 in the place of WikiText-103, and
stand-in SAEs of the published size in the place of the published ones. The outcomes mean nothing,
and the reports there call their evidence another dictionary.
WIKITEXT_2 has a paragraph on each line.
"""

import os
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from huggingface_hub import snapshot_download
from sae_lens import SAE
from sae_lens.loading.pretrained_saes_directory import get_repo_id_and_folder_name

from benchmarks.stand_ins import save_studies
from replication import bundled
from replication.study.resolve import resolve_study
from tests.builders import hub_snapshot
from tests.stand_ins import save_in_old_format, use_hub_cache, use_own_known_values

STUDY = resolve_study("gpt2-small").study
D_SAE, VALIDATION_ROWS = 24_576, 1200


def save_wikitext(cache: Path, text: Path) -> None:
    """The paper reads the first 2% of the rows, so blank rows make the text that share."""
    rows = text.read_text(encoding="utf-8").splitlines()
    train, validation = rows[VALIDATION_ROWS:], rows[:VALIDATION_ROWS]
    corpus = STUDY.corpus
    folder = hub_snapshot(cache, corpus.dataset, "datasets", corpus.revision) / corpus.config
    folder.mkdir(exist_ok=True)
    for split, texts in (("train", train + [""] * 49 * len(train)), ("validation", validation)):
        pd.DataFrame({"text": texts}).to_parquet(folder / f"{split}-00000-of-00001.parquet")


def save_saes(cache: Path, folder: Path, text: Path) -> None:
    sources = {"steered": STUDY.steered.split(":"), "downstream": STUDY.downstream.split(":")}
    hooks = [hook for _, hook in sources.values()]
    save_studies(folder, STUDY.model, hooks, D_SAE, text, torch.device("cpu"))
    for role, (release, hook) in sources.items():
        repository, path = get_repo_id_and_folder_name(release, hook)
        place = hub_snapshot(cache, repository) / path
        place.mkdir(exist_ok=True)
        save_in_old_format(
            place, SAE.load_from_disk(folder / f"standard-{role}"), "gpt2-small", hook
        )


def disown_published_setting() -> None:
    """In the rehearsal's copy of the studies, so that no report reads as a verdict on the paper."""
    file = bundled.STUDIES / "gpt2-small.yaml"
    file.write_text(file.read_text().replace("published setting", "another dictionary"))


def main(folder: Path, text: Path) -> None:
    cache, tests = folder / "hub", Path(__file__).parents[1] / "tests"
    cache.mkdir(parents=True)
    save_wikitext(cache, text)
    save_saes(cache, folder, text)
    model = Path(snapshot_download(STUDY.model, allow_patterns="config.json")).parents[1]
    (cache / model.name).symlink_to(model)
    os.chdir(folder)
    with pytest.MonkeyPatch.context() as patch:
        use_hub_cache(patch, cache)
        use_own_known_values("gpt2-small", folder, patch)
        disown_published_setting()
        start = time.perf_counter()
        status = pytest.main(["-m", "gpu", "--durations=8", str(tests)])
    print(f"pytest -m gpu exited {status:d} after {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
