"""The `bayesnb` command. Each command imports its module only when it runs, so that --help is quick."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import bayesnb
from bayesnb.cli.flags import FILE_FLAGS, MODEL_FLAGS, taking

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
Ties = Annotated[Literal["first", "last"], Option(help="Which label wins a tie: the least or the greatest.")]
Raw = Annotated[bool, Option("--raw", help="Put no apostrophe before text that looks like a formula.")]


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
    """


@app.command()
@taking(MODEL_FLAGS, FILE_FLAGS)
def compare(
    file: File,
    methods: Annotated[
        str | None,
        Option(
            metavar="A,B", help="Any of zero_r, point, posterior, calibrated, stacked, nuts, svi; or all."
        ),
    ] = None,
    folds: Annotated[
        int, Option(min=1, metavar="N", help="Cross-validation folds; 1 tests on the training rows.")
    ] = 5,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Draw the folds this many times.")] = 1,
    group: Annotated[
        str | None, Option(metavar="COL", help="Never train and test on rows that share this column's value.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Train on the past and test on the future, by this column.")
    ] = None,
    forward: Annotated[bool, Option("--forward", help="As --time, by the order of the rows.")] = False,
    shuffle: Annotated[bool, Option(help="Stratified random folds, or contiguous blocks.")] = True,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed of the shuffle.")] = 0,
    ties: Ties = "first",
    json: Annotated[bool, Option("--json", help="Print {method: {metric: value}}.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots.")] = None,
    **flags: Any,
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
    from bayesnb.cli.folding import FoldFlags

    folding = FoldFlags(
        folds=folds, repeats=repeats, shuffle=shuffle, seed=seed, group=group, time=time, forward=forward
    )
    run(file, flags, methods, folding, ties, as_json=json, report=report)


@app.command()
@taking(MODEL_FLAGS, FILE_FLAGS)
def fit(
    file: File,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="point (the default), posterior, calibrated, stacked, nuts or svi."),
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Calibrate by leaving out all rows that share this column's value."),
    ] = None,
    **flags: Any,
) -> None:
    """Fit a model to a table, save it, and score it on held-out rows.

    The point and posterior methods read in chunks, so the file may be larger than memory.

    \b
    Examples:
      bayesnb fit penguins.csv --target species -o penguins.bnb
      bayesnb fit messages.csv --spec models/spam.toml -o spam.bnb
    """
    from bayesnb.cli.fitting import run

    run(file, flags, method, group, output)


@app.command()
@taking(FILE_FLAGS)
def predict(
    model: ModelFile,
    file: File,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the CSV here.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Copy this column to the output.")] = None,
    explain: Annotated[
        int | None, Option(min=1, metavar="N", help="Add each row's N strongest reasons, as log odds.")
    ] = None,
    impute: Annotated[bool, Option("--impute", help="Add the model's columns, with gaps filled.")] = False,
    class_prior: Annotated[
        str | None,
        Option(metavar="SHARES", help="These rows' class balance: no=0.99,yes=0.01, uniform or estimate."),
    ] = None,
    uncertainty: Annotated[bool, Option("--uncertainty", help="Add intervals and entropies.")] = False,
    level: Annotated[float, Option(metavar="SHARE", help="Probability inside the intervals.")] = 0.9,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed of the draws behind the intervals.")] = 0,
    cost: Annotated[
        Path | None, Option(metavar="FILE", help="Costs, true class by action: add the least-risk decision.")
    ] = None,
    coverage: Annotated[
        float | None, Option(metavar="SHARE", help="Add sets that hold the true class this often.")
    ] = None,
    by_class: Annotated[bool, Option("--by-class", help="Give each class that coverage.")] = False,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Held-out labelled rows, for sets and estimated shares.")
    ] = None,
    ties: Ties = "first",
    raw: Raw = False,
    spec: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Read the table by this spec's [file] section.")
    ] = None,
    **flags: Any,
) -> None:
    """Write each row's class and probabilities as CSV.

    \b
    Examples:
      bayesnb predict penguins.bnb new.csv --keep id --explain 3 -o predictions.csv
      bayesnb predict penguins.bnb new.csv --uncertainty --cost costs.csv
      cat new.csv | bayesnb predict penguins.bnb - --coverage 0.95
    """
    from bayesnb.cli.predicting import Request, run

    request = Request(
        keep=keep or [],
        impute=impute,
        class_prior=class_prior,
        uncertainty=uncertainty,
        level=level,
        seed=seed,
        by_class=by_class,
        cost=cost,
        coverage=coverage,
        calibration=calibration,
        explain=explain,
        ties=ties,
        raw=raw,
    )
    run(model, file, {**flags, "spec": spec}, request, output)


@app.command()
def show(
    model: ModelFile,
    csv: Annotated[bool, Option("--csv", help="Write all the parameters as CSV.")] = False,
    raw: Raw = False,
) -> None:
    """Describe a saved model and list its parameters.

    \b
    Examples:
      bayesnb show penguins.bnb
      bayesnb show spam.bnb --csv > words.csv
    """
    from bayesnb.cli.showing import run

    run(model, as_csv=csv, raw=raw)
