"""`bayesnb show`."""

from pathlib import Path

import pandas as pd

import bayesnb as bnb
from bayesnb.cli.output import csv_output
from bayesnb.cli.terminal import describe_families, print_table, printable, say
from bayesnb.files.wording import counted
from bayesnb.messages import listing, quote

_MOST_ROWS = 500


def run(path: Path, as_csv: bool, raw: bool) -> None:
    model = bnb.load(path)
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
