"""The `bayesnb` command. Each command imports its module only when it runs, so that --help is quick."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import bayesnb
from bayesnb.cli.flags import (
    CheckFlags,
    FileFlags,
    FoldFlags,
    ModelFlags,
    PredictFlags,
    ShowFlags,
    Ties,
    with_groups,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)

File = Annotated[
    Path,
    Argument(metavar="FILE", help="CSV or TSV (also .gz), Excel, Parquet or ARFF; - for standard input."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `bayesnb fit` or Model.save wrote.")]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, turning a user's mistake into one message and exit status 1."""
    if arguments is None:
        _spare_the_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="bayesnb")
    except (ValueError, TypeError, OSError, MemoryError) as error:
        from bayesnb.cli.terminal import report_error

        report_error(error)
        raise SystemExit(1) from None


def _spare_the_collector() -> None:
    """Imports make a million objects that live to the end. Searching them took a quarter of a short run."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bayesnb {bayesnb.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Naive Bayes on a table: compare methods, fit a model and predict with it.

    \b
    Examples:
      bayesnb compare penguins.csv --target species --report report.html
      bayesnb fit penguins.csv --target species --method posterior -o penguins.bnb
      bayesnb predict penguins.bnb new.csv --uncertainty
      bayesnb show penguins.bnb
      bayesnb check penguins.bnb new.csv
    """


@app.command()
@with_groups
def compare(
    file: File,
    *,
    methods: Annotated[
        str | None,
        Option(
            metavar="A,B", help="Any of zero_r, point, posterior, calibrated, stacked, nuts, svi; or all."
        ),
    ] = None,
    folding: FoldFlags,
    ties: Ties = "first",
    json: Annotated[bool, Option("--json", help="Print {method: {metric: value}}.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots.")] = None,
    flags: ModelFlags,
    reading: FileFlags,
) -> None:
    """Cross-validate several methods on a table.

    \b
    Examples:
      bayesnb compare penguins.csv --target species
      bayesnb compare glass.csv --no-header --target 11 --ignore 1 --no-shuffle --json
      bayesnb compare spam.csv --target v1 --text v2 --report spam.html
      bayesnb compare visits.csv --target outcome --group patient --repeats 5
    """
    from bayesnb.cli.comparing import run

    run(file, flags, reading, folding, methods, ties, as_json=json, report=report)


@app.command()
@with_groups
def fit(
    file: File,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="point (the default), posterior, calibrated, stacked, nuts or svi."),
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Calibrate by leaving out all rows that share this column's value."),
    ] = None,
    least_rows: Annotated[
        int | None,
        Option(metavar="N", min=1, help="With --strata, save no statistics of fewer rows; 1 keeps them all."),
    ] = None,
    flags: ModelFlags,
    reading: FileFlags,
) -> None:
    """Fit a model to a table, save it, and score it on held-out rows.

    The point and posterior methods read in chunks, so the file may be larger than memory.

    \b
    Examples:
      bayesnb fit penguins.csv --target species -o penguins.bnb
      bayesnb fit messages.csv --spec models/spam.toml -o spam.bnb
    """
    from bayesnb.cli.fitting import run

    run(file, flags, reading, method, group, output, least_rows)


@app.command()
@with_groups
def predict(
    model: ModelFile,
    file: File,
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the CSV here.")
    ] = None,
    request: PredictFlags,
    reading: FileFlags,
) -> None:
    """Write each row's class and probabilities as CSV.

    \b
    Examples:
      bayesnb predict penguins.bnb new.csv --keep id --explain 3 -o predictions.csv
      bayesnb predict penguins.bnb new.csv --uncertainty --cost costs.csv
      bayesnb predict penguins.bnb new.csv --counts --by island
      cat new.csv | bayesnb predict penguins.bnb - --coverage 0.95
    """
    from bayesnb.cli.predicting import run

    run(model, file, reading, request, output)


@app.command()
@with_groups
def show(model: ModelFile, *, request: ShowFlags) -> None:
    """Describe a saved model, or give it as a scorecard or as SQL.

    \b
    Examples:
      bayesnb show penguins.bnb
      bayesnb show spam.bnb --csv > words.csv
      bayesnb show credit.bnb --scorecard --csv > points.csv
      bayesnb show credit.bnb --sql --table loans --dialect postgres --keep id
    """
    from bayesnb.cli.showing import run

    run(model, request)


@app.command()
@with_groups
def check(model: ModelFile, file: File, *, request: CheckFlags, reading: FileFlags) -> None:
    """Say which columns of new rows have drifted, and with labels, how good the model still is.

    It reads in chunks, so the file may be larger than memory.

    \b
    Examples:
      bayesnb check credit.bnb march.csv --by region --report march.html
      bayesnb check credit.bnb today.csv --fail-on-drift && bayesnb predict credit.bnb today.csv
    """
    from bayesnb.cli.checking import run

    raise typer.Exit(run(model, file, reading, request))
