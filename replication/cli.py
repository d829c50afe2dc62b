"""The command line. Each command imports what it needs, so that `--help` is instant."""

import inspect
import io
import sys
import traceback
from datetime import datetime
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from replication import bundled
from replication.errors import ReplicationError, cause
from replication.study import options
from replication.study.corpus import CORPUS_HELP

app = typer.Typer(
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
Device = Annotated[str | None, option("D", "cpu, cuda or cuda:N. Default: CUDA if there is one.")]
Field = Annotated[str | None, option("NAME", "The corpus's text field. Default: text.")]


def with_study_options(command: Any) -> Any:
    """Put an option for each of a study's flagged keys in the place of a command's `**typed`."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    for key, declared in options.OPTIONS.items():
        kind = str | None if declared.metavar else bool | None
        described = typer.Option(metavar=declared.metavar, help=declared.help)
        annotation = Annotated[kind, described]  # type: ignore[valid-type]
        own.append(Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = inspect.Signature(own)
    return command


@app.command("probe", help="Run a study, then ask why its correlations are what they are.")
@app.command("run", help="Measure a study, judge the claims on it, and write a report.")
@with_study_options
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
    device: Device = None,
    cache: Annotated[bool, typer.Option(help="Keep and reuse the clean pass.")] = True,
    **typed: Any,
) -> None:
    from replication import api
    from replication.report import terminal

    assessment = api.run(
        study,
        out=out,
        device=device,
        cache=cache,
        probe=context.info_name == "probe",
        **options.from_command_line(typed),
    )
    print(terminal.render([assessment], f"Report: {assessment.evidence.path / 'report.html'}"))


@app.command()
def check(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN_DIR|TABLE...",
            help="Run folders, or CSV, TSV or Parquet tables. Several stand side by side.",
        ),
    ],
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
        Path | None, option("DIR", "Judge these claims, not the built-in ones.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "Save the reports here.")] = None,
) -> None:
    """Judge the claims. Exit 0 if all pass, 1 if one fails, 2 on bad input."""
    from replication import api
    from replication.report import terminal

    assessments = api.check_all(paths, study or [], column or [], claims)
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
    from replication.files import write_text
    from replication.report import ranking

    if out and out.exists():
        raise ReplicationError(f"{out} exists; remove it or choose another --out")
    ids = None if features is None else options.parse_ids(features)
    table = api.rank(source, features=ids, device=device)
    if out:
        write_text(out, table.to_csv(index=False, lineterminator="\n"))
    print(*ranking.render(table, max(top, len(ids or []))), sep="\n")


@app.command()
def train(
    corpus: Annotated[str, option("FILE", CORPUS_HELP)],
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
