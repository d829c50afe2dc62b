"""Everything but steering, through each interface: `python -m benchmarks.interfaces`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.stand_ins import stand_in
from benchmarks.timing import cost_of, header, row
from tests.builders import save_study
from tests.tables import write_table

CLI = ("-m", "replication")


def show(what: str, *words: object, **environment: str) -> None:
    cost = cost_of(*words, passing=(0, 1), **environment)
    row(what, f"{cost.seconds:.1f} s", f"{cost.gigabytes:.2f} GB")


def main(folder: Path) -> None:
    header("what", "time", "peak memory")
    show("`replication --help`", *CLI, "--help")
    for rows in (300, 100_000):
        table = write_table(folder, n=rows)
        show(f"`check`, {rows:,} rows", *CLI, "check", table)
        show(f"`check --out`, {rows:,} rows", *CLI, "check", table, "--out", folder / "report")
        program = f"import replication; replication.check({str(table)!r})"
        show(f"`replication.check`, {rows:,} rows", "-c", program)
        plugin = ("-m", "pytest", "--claim-evidence", table, "--rootdir", folder, folder)
        show(f"`pytest --claim-evidence`, {rows:,} rows", *plugin)
    for width in (24_576, 131_072):
        sae = stand_in(torch.randn(64, 768), "blocks.8.hook_resid_pre", "topk", width)
        sae.save_model(folder / "sae")
        show(f"`rank SAE`, {width:,} features of width 768", *CLI, "rank", folder / "sae")
    study = save_study(folder, "gemma2", "jumprelu", shape={"vocab_size": 256_000}, features=20)
    words = ("run", study, "--measure", "labels,logit", "--no-cache", "--out", folder / "run")
    show("labels of 20 features, tiny model, vocabulary of 256,000", *CLI, *words)
    words = ("run", study, "--measure", "damage", "--no-cache", "--out", folder / "damage")
    show("damage of the same", *CLI, *words)
    show("plain `pytest`", "-m", "pytest")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
