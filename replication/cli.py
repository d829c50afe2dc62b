"""The command line. Each command imports what it needs, so that `--help` is instant."""

import io
import sys
import traceback
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from replication import bundled
from replication.command_group import CommandGroup, exiting_on_closed_pipe
from replication.errors import ReplicationError, cause

app = typer.Typer(
    cls=CommandGroup,
    help="Test claims about the side effects of steering a language model along SAE features.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def option(metavar: str, help_: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_)


SAE = "a SAELens folder or RELEASE:ID"
CORPUS = "A text on each line, JSON Lines (.jsonl), or hf:DATASET[:CONFIG[:SPLIT]]."
Device = Annotated[str | None, option("D", "cpu, cuda or cuda:N. Default: CUDA if there is one.")]
Field = Annotated[str | None, option("NAME", "The corpus's text field. Default: text.")]


def _ids(text: str, flag: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise ReplicationError(f"{flag}: expected feature ids such as 49,126, not '{text}'")
    return [int(word) for word in words]


@app.command("probe", help="Run a study, then ask why its correlations are what they are.")
@app.command("run", help="Measure a study, judge the claims on it, and write a report.")
def run(
    context: typer.Context,
    study: Annotated[
        str | None,
        typer.Argument(
            metavar="[STUDY]",
            help=f"A YAML file, or one of: {', '.join(bundled.study_names())}. "
            f"Default: {bundled.DEFAULT_STUDY}.",
        ),
    ] = None,
    out: Annotated[Path | None, option("DIR", "The run folder. Default: one under runs/.")] = None,
    features: Annotated[str | None, option("N|all", "How many features to steer.")] = None,
    feature_ids: Annotated[str | None, option("I,J", "Steer just these features.")] = None,
    contexts: Annotated[str | None, option("N", "How many contexts to read.")] = None,
    alpha: Annotated[str | None, option("X", "The multiple of the decoder row to add.")] = None,
    seed: Annotated[str | None, option("N", "Seeds the choice of features and contexts.")] = None,
    model: Annotated[str | None, option("NAME|DIR", "A Hugging Face model.")] = None,
    steered: Annotated[str | None, option("SAE", f"The SAE to steer: {SAE}.")] = None,
    downstream: Annotated[str | None, option("SAE", f"The SAE to watch: {SAE}.")] = None,
    centred: Annotated[
        bool | None, typer.Option(help="Whether the SAEs read a centred stream, if they don't say.")
    ] = None,
    corpus: Annotated[str | None, option("FILE", CORPUS)] = None,
    field: Field = None,
    cut: Annotated[str | None, option("HOW", "Contexts: unpadded, padded or packed.")] = None,
    measure: Annotated[
        str | None,
        option(
            "A,B",
            "More columns: geometry, activation, coactivation, logit, labels, screening, all.",
        ),
    ] = None,
    device: Device = None,
    cache: Annotated[bool, typer.Option(help="Keep and reuse the clean pass.")] = True,
) -> None:
    from replication import api
    from replication.report import terminal

    if features and feature_ids:
        raise ReplicationError("give --features or --feature-ids, not both")
    assessment = api.run(
        study,
        out=out,
        device=device,
        cache=cache,
        probe=context.info_name == "probe",
        features=features if feature_ids is None else _ids(feature_ids, "--feature-ids"),
        contexts=contexts,
        alpha=alpha,
        seed=seed,
        model=model,
        steered=steered,
        downstream=downstream,
        centred=centred,
        corpus=corpus,
        field=field,
        cut=cut,
        measure=measure and measure.replace(",", " ").split(),
    )
    print(terminal.render([assessment], f"Report: {assessment.evidence.path / 'report.html'}"))


@app.command()
def check(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RUN_DIR|TABLE",
            help="Run folders, or CSV, TSV or Parquet tables. Several stand side by side.",
        ),
    ] = None,
    study: Annotated[
        list[str] | None,
        option(
            "NAME", "What a table is checked as. Give it once, or once a table ('none' for none)."
        ),
    ] = None,
    column: Annotated[
        list[str] | None, option("OURS=THEIRS", "Read a table's column under our name.")
    ] = None,
    claims: Annotated[
        list[Path] | None,
        option("DIR", "Judge these claims, not the built-in ones. May be repeated."),
    ] = None,
    pool: Annotated[
        bool, typer.Option("--pool", help="Judge samples of one dictionary and protocol as one.")
    ] = False,
    published: Annotated[
        bool,
        typer.Option("--published", help="Fetch and judge others' tables of the published SAEs."),
    ] = False,
    tables: Annotated[
        Path | None, option("DIR", "With --published: read the tables from here.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "Save the reports here.")] = None,
) -> None:
    """Judge the claims. Exit 0 if all are supported, 1 if one is not, 2 on bad input."""
    if published and (paths or study or column or pool):
        raise ReplicationError("--published takes no table, --study, --column or --pool")
    if tables and not published:
        raise ReplicationError("--tables goes with --published")
    if not paths and not published:
        raise ReplicationError("give a run folder or a table, or --published")

    from replication import api
    from replication.report import terminal

    if paths:
        renames = api.parse_renames(column or [])
        assessments = api.check_all(paths, study or [], renames, claims, pool)
    else:
        assessments = api.check_published(tables, claims=claims)
    note = "Add --out DIR to save the report."
    if out:
        api.save_reports(assessments, out)
        note = f"Report: {out / 'report.html'}"
    print(terminal.render(assessments, note))
    raise typer.Exit(0 if all(one.passed for one in assessments) else 1)


@app.command()
def rank(
    source: Annotated[str, typer.Argument(metavar="RUN_DIR|SAE", help=f"A run folder, or {SAE}.")],
    features: Annotated[
        str | None, option("I,J", "Rank just these ids.", "--feature-ids", "--features")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many to print.")] = 20,
    out: Annotated[Path | None, option("FILE", "Save every row as CSV, in a new file.")] = None,
    device: Device = None,
) -> None:
    """Rank features, cleanest first: a run's by collateral, an SAE's by crowding."""
    from replication import api
    from replication.files import expand_home, write_text
    from replication.report import ranking

    out = Path(expand_home(out)) if out else None
    if out and out.exists():
        raise ReplicationError(f"{out} exists; remove it or choose another --out")
    ids = None if features is None else _ids(features, "--feature-ids")
    table = api.rank(source, features=ids, device=device)
    if out:
        write_text(out, ranking.as_csv(table))
    print(*ranking.render(table, max(top, len(ids or []))), sep="\n")


@app.command()
def train(
    corpus: Annotated[str, option("FILE", CORPUS)],
    out: Annotated[Path, option("DIR", "Gets the folders steered/ and downstream/.")],
    model: Annotated[str, option("NAME|DIR", "A Hugging Face model.")] = "openai-community/gpt2",
    steered_hook: Annotated[str, option("HOOK", "The first site.")] = "blocks.8.hook_resid_pre",
    downstream_hook: Annotated[str, option("HOOK", "The second.")] = "blocks.10.hook_resid_pre",
    architecture: Annotated[str, option("relu|topk", "ReLU with an L1 penalty, or TopK.")] = "relu",
    width: Annotated[int, option("N", "Features in each SAE.")] = 3072,
    l0: Annotated[int, option("N", "How many should fire on a token.")] = 64,
    tokens: Annotated[int, option("N", "The most tokens to read from the corpus.")] = 650_000,
    steps: Annotated[int, option("N", "Training steps, of 1,024 tokens each.")] = 4000,
    learning_rate: Annotated[float, option("X", "Adam's peak learning rate.")] = 2e-3,
    seed: Annotated[int, option("N", "Seeds the weights and the batches.")] = 0,
    field: Field = None,
    device: Device = None,
) -> None:
    """Train a pair of SAEs on two sites of a model's residual stream."""
    from replication.documents import validate
    from replication.make.train import Recipe, train_pair
    from replication.study.load import corpus_from

    settings = {
        "model": str(Path(model).resolve()) if Path(model).is_dir() else model,
        "corpus": corpus_from(corpus) | {"longer_than": 0, "field": field or "text"},
        "steered_hook": steered_hook,
        "downstream_hook": downstream_hook,
        "architecture": architecture,
        "width": width,
        "l0": l0,
        "tokens": tokens,
        "steps": steps,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    for sae in train_pair(validate(Recipe, settings, "option"), out, device):
        print(
            f"{sae.folder}: held-out L0 {sae.l0:.1f}, "
            f"variance explained {sae.variance_explained:.3f}"
        )


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Remove them all.")] = False) -> None:
    """Show the cached clean passes."""
    from replication.cache import GIGABYTE, Cache

    kept = Cache.of_user()
    if clear:
        kept.clear()
    entries = kept.entries()
    total = sum(entry.size for entry in entries)
    print(f"{kept.folder}: {total / GIGABYTE:.2f} GB of at most {kept.cap / GIGABYTE:g} GB")
    for entry in entries:
        used = datetime.fromtimestamp(entry.last_used)
        print(f"  {entry.folder.name}  {entry.size / GIGABYTE:6.2f} GB  used {used:%Y-%m-%d %H:%M}")


@exiting_on_closed_pipe()
def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
    try:
        app(prog_name="replication")
    except (ReplicationError, OSError) as error:
        from replication.report.wording import printable

        message = str(error)
        if isinstance(error, OSError):
            message = f"{error.filename}: {error.strerror}" if error.filename else cause(error)
        print(f"error: {printable(message)}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        # Python's own status would be 1, which tells a script that a claim failed.
        traceback.print_exc()
        sys.exit(2)
