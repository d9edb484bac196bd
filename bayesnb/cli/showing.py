"""`bayesnb show`."""

import sys
from pathlib import Path

import pandas as pd

import bayesnb as bnb
from bayesnb.cli.flags import ShowFlags
from bayesnb.cli.output import check_output, csv_output
from bayesnb.cli.report import review
from bayesnb.cli.terminal import describe_families, print_table, printable, say
from bayesnb.files.wording import counted
from bayesnb.messages import held_warnings, listing, quote
from bayesnb.model import Model
from bayesnb.storage.atomic import replacing

_MOST_ROWS, _MOST_CELLS, _NUM_DRAWN = 500, 2000, 500
_DRAWN = f"{_NUM_DRAWN} rows drawn from the model"


def run(path: Path, request: ShowFlags) -> None:
    if request.sql + (request.scorecard or request.csv) + (request.report is not None) > 1:
        raise ValueError(
            "--sql, --report and a table of --scorecard or --csv are three outputs. Ask for one."
        )
    if request.report is not None:
        check_output(request.report, [path])
    model, scale = (
        bnb.load(path),
        {name: getattr(request, name) for name in ("base", "odds", "double", "steps")},
    )
    if request.sql:
        query = model.to_sql(request.table, request.dialect, keep=request.keep or ())
        print(*map(printable if sys.stdout.isatty() else str, query.split("\n")), sep="\n")
    elif request.report is not None:
        importance = _importance(model)
        sections = [] if importance is None else [review.importance_section(importance, _DRAWN)]
        with replacing(request.report) as file:
            file.write(
                review.review_page(path.name, model, *sections, review.scorecard_section(model, **scale))
            )
        say(f"Wrote the report to {request.report}.")
    elif request.scorecard:
        _show_scorecard(model, model.scorecard(**scale), request)
    else:
        _show_parameters(model, request.csv, request.raw)


def _importance(model: Model) -> pd.DataFrame | None:
    """A model keeps no rows, so it draws some."""
    cause = f"The model has over {_MOST_CELLS:,} columns or words."
    try:
        if sum(term.width for term in model._fit.generative_terms) <= _MOST_CELLS:
            with held_warnings():
                return model.importance(model.sample(_NUM_DRAWN))
    except ValueError as error:
        cause = str(error)
    say(f"note: For the columns' importance, use `bayesnb check --report`. {cause}")
    return None


def _show_scorecard(model: Model, card: pd.DataFrame, request: ShowFlags) -> None:
    if request.csv:
        with csv_output(None, request.raw) as writer:
            writer.write(card)
    else:
        rows = card.drop(columns=["lower", "upper"]).assign(step=card.step.map(str))
        print_table(rows.columns, [list(map(_cell, row)) for row in rows.to_numpy()], num_labels=2)
    say(review.describe_points(model, card))


def _show_parameters(model: Model, as_csv: bool, raw: bool) -> None:
    summary = model.summary()
    if any(summary.index.names):
        summary = summary.reset_index()
    if as_csv:
        with csv_output(None, raw) as writer:
            writer.write(summary)
        return
    target = "" if model.target is None else f"Target {quote(model.target)}, "
    print(f"Method: {printable(model.method)}")
    print(f"{target}{counted(len(model.classes), 'class', 'classes')}: {listing(model.classes, 50)}.")
    print(describe_families(model.schema), end="\n\n")
    if (importance := _importance(model)) is not None:
        print(f"The probability that each column moves, in {_DRAWN}:")
        print_table(*review.as_text(importance[:_MOST_ROWS].reset_index()), num_labels=1)
        print()
    if model._fit.shares is not None:
        pooling = model.pooling().head(_MOST_ROWS).reset_index()
        print(f"Strata: {model._fit.shares.num_strata:,} in {quote(pooling.column[0])}.")
        print_table(pooling.columns, [list(map(_cell, row)) for row in pooling.to_numpy()], num_labels=1)
        print("\nThe parameters of all strata together:")
    rows = [[_cell(value) for value in row] for row in summary.head(_MOST_ROWS).itertuples(index=False)]
    print_table(summary.columns, rows, num_labels=sum(dtype.kind != "f" for dtype in summary.dtypes))
    if len(summary) > _MOST_ROWS:
        say(f"These are the first {_MOST_ROWS} of {len(summary):,} parameters; --csv writes them all.")


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)
