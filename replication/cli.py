"""The command line. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
import inspect
import io
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import BaseModel

from replication import __version__, bundled
from replication.command_group import CommandGroup, exiting_on_closed_pipe
from replication.documents import Flag, validate
from replication.errors import ReplicationError, cause
from replication.files import expand_home, write_text
from replication.study import options
from replication.study.corpus import Corpus
from replication.train.recipe import Recipe, load_grid

if TYPE_CHECKING:
    from replication.judge.assessment import Assessment

OBJECTS_BETWEEN_COLLECTIONS = 200_000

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


SAE = "an SAE's folder or RELEASE:ID"
Device = Annotated[str | None, option("D", "cpu, cuda or cuda:N. Default: CUDA if there is one.")]


def with_options(
    flags: Mapping[str, Flag], defaults: type[BaseModel] | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Put these options in the place of a command's `**typed`, which gets None for one left out."""

    def decorate(command: Any) -> Any:
        own = list(inspect.signature(command).parameters.values())[:-1]
        fields = defaults.model_fields if defaults else {}
        for key, flag in flags.items():
            help_ = flag.help
            if key in fields and not fields[key].is_required():
                help_ = f"{help_} Default: {fields[key].default}."
            kind = str | None if flag.metavar else bool | None
            described = typer.Option(metavar=flag.metavar, help=help_)
            annotation = Annotated[kind, described]  # type: ignore[valid-type]
            own.append(Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
        command.__signature__ = inspect.Signature(own)
        return command

    return decorate


def print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"replication {__version__}")
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command("probe", help="Run a study, then see which outcomes turn under other choices.")
@app.command("run", help="Measure a study, judge the claims on it, and write a report.")
@with_options(options.OPTIONS)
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
    from replication.report import terminal, wording

    assessment = api.run(
        study,
        out=out,
        device=device,
        cache=cache,
        probe=context.info_name == "probe",
        **options.from_command_line(typed),
    )
    print(*terminal.summary(assessment), "", sep="\n")
    print(wording.printable(f"Report: {assessment.evidence.path / 'report.html'}"))
    if assessment.evidence.kind != "published setting":
        print(f"For others' measurements of the published SAEs: {wording.CHECK_PUBLISHED}")
        print(f"To measure the published SAEs yourself: {wording.RUN_PUBLISHED}")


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
    extra: Annotated[
        Path | None, option("TABLE", "Join your own columns, on 'feature'.", "--with")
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
    if published and (paths or study or column or pool or extra):
        raise ReplicationError("--published takes no table, --study, --column, --with or --pool")
    if tables and not published:
        raise ReplicationError("--tables goes with --published")
    if not paths and not published:
        raise ReplicationError("give a run folder or a table, or --published")

    from replication import api
    from replication.judge.sources import parse_renames
    from replication.report import terminal
    from replication.report.record_view import report_on_any
    from replication.report.wording import printable

    assessments: Sequence[Assessment]
    if paths:
        renames = parse_renames(column or [])
        assessments = api.check_all(paths, study or [], renames, claims, pool, extra)
    else:
        assessments = api.check_published(tables, claims=claims)
    note = "Add --out DIR to save the whole report."
    if out:
        api.save_reports(assessments, out)
        note = f"Report: {out / 'report.html'}"
    report = report_on_any(assessments)
    print(*terminal.render(report), "", printable(note), sep="\n")
    raise typer.Exit(0 if report.passed else 1)


@app.command()
def verify(
    path: Annotated[
        Path, typer.Argument(metavar="RUN_DIR", help="A run folder or, with --against, a table.")
    ],
    rows: Annotated[int | None, option("N", "How many rows to draw. Default: 5.")] = None,
    feature_ids: Annotated[str | None, option("I,J", "Recompute these rows instead.")] = None,
    all_contexts: Annotated[
        bool, typer.Option("--all-contexts", help="Also check all frequencies and the panel.")
    ] = False,
    model: Annotated[str | None, option("NAME|DIR", "The model, if it has moved.")] = None,
    steered: Annotated[str | None, option("SAE", "The steered SAE, if it has moved.")] = None,
    downstream: Annotated[str | None, option("SAE", "The later SAE, if it has moved.")] = None,
    corpus: Annotated[Path | None, option("FILE", "The corpus, if it has moved.")] = None,
    device: Device = None,
    against: Annotated[
        Path | None, option("RUN_DIR|TABLE", "Compare with this, feature by feature: no model.")
    ] = None,
    column: Annotated[
        list[str] | None, option("OURS=THEIRS", "With --against: read a column under our name.")
    ] = None,
) -> None:
    """Recompute some of a run's rows. Exit 0 if all agree, 1 if one does not, 2 on bad input."""
    from replication import api
    from replication.judge.sources import parse_renames

    verification = api.verify(
        path,
        against=against,
        columns=parse_renames(column or []),
        rows=rows,
        features=None if feature_ids is None else options.parse_ids(feature_ids),
        all_contexts=all_contexts,
        model=model,
        steered=steered,
        downstream=downstream,
        corpus=corpus,
        device=device,
    )
    print(verification)
    raise typer.Exit(0 if verification.passed else 1)


@app.command()
def rank(
    source: Annotated[str, typer.Argument(metavar="RUN_DIR|SAE", help=f"A run folder, or {SAE}.")],
    features: Annotated[
        str | None,
        option(
            "I,J",
            "Just these, in detail. With damage, also text that each steers.",
            "--feature-ids",
            "--features",
        ),
    ] = None,
    by: Annotated[str | None, option("COLUMN", "Order a run by this column.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many to print.")] = 20,
    out: Annotated[Path | None, option("FILE", "Save every row as CSV, in a new file.")] = None,
    device: Device = None,
) -> None:
    """Rank features: a run's by damage, or else by collateral; an SAE's by crowding."""
    from replication import api
    from replication.ranking import listing
    from replication.report.wording import printable

    out = Path(expand_home(out)) if out else None
    if out and out.exists():
        raise ReplicationError(f"{out} exists; remove it or choose another --out")
    ids = None if features is None else options.parse_ids(features)
    ranked = api.ranking_of(source, ids, by, device)
    if out:
        write_text(out, listing.as_csv(ranked.table))
    print(*listing.render(ranked, len(ids) if ids else top, bool(ids)), sep="\n", flush=True)
    if ids and "damage" in ranked.rows:
        try:
            print(*listing.render_generations(api.generate(source, ids, device=device)), sep="\n")
        except ReplicationError as error:  # The ranking stands without the model.
            print(f"No text was generated: {printable(error)}", file=sys.stderr)


@app.command()
@with_options(Flag.keys_of(Recipe) | Flag.keys_of(Corpus), defaults=Recipe)
def train(
    out: Annotated[Path, option("DIR", "Gets the folders steered/ and downstream/.")],
    grid: Annotated[
        Path | None, option("FILE", "Train a pair for each entry of this YAML file, in OUT/NAME.")
    ] = None,
    device: Device = None,
    **typed: Any,
) -> None:
    """Train a pair of SAEs on two sites of a model's residual stream."""
    recipe = validate(Recipe, options.from_command_line(typed), "option")
    out = Path(expand_home(out))
    recipes = {out: recipe}
    if grid:
        named = load_grid(Path(expand_home(grid)), recipe)
        recipes = {out / name: one for name, one in named.items()}

    from replication.train.pairs import train_pairs

    for sae in train_pairs(recipes, device):
        print(
            f"{sae.folder}: held-out L0 {sae.l0:.1f}, "
            f"variance explained {sae.variance_explained:.3f}"
        )


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Remove them all.")] = False) -> None:
    """Show the cached clean passes."""
    from replication.run_folder.cache import GIGABYTE, Cache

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
    # Importing torch and transformers makes a million lasting objects. Searching them for cycles,
    # over and over and once more at exit, would take seconds.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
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
