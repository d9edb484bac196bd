"""`bayesnb compare`."""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesnb as bnb
from bayesnb.cli.flags import FileFlags, FoldFlags, ModelFlags
from bayesnb.cli.inputs import describe_target, opened, read_spec, say_what_was_read, under_flags
from bayesnb.cli.output import check_output
from bayesnb.cli.terminal import collected_warnings, print_table, progress_bar, say, say_notes
from bayesnb.evaluation.estimators import ALL, DEFAULT_METHODS, ZERO_R, all_methods
from bayesnb.evaluation.folds import forward
from bayesnb.families import Categorical, Family, Gaussian, Timestamp
from bayesnb.files.formats import display_name
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Kind
from bayesnb.files.source import RawTable
from bayesnb.files.spec import Roles
from bayesnb.files.table import TableReader
from bayesnb.files.wording import counted, find_name, folded
from bayesnb.messages import quote
from bayesnb.methods import METHODS, Method, name_of
from bayesnb.storage.atomic import replacing

_BY_KIND: dict[Kind, type[Family]] = {Kind.NUMBER: Gaussian, Kind.DATE: Timestamp}
_METRICS = {
    "accuracy": ("accuracy", ".1%"),
    "log_loss": ("log loss", ".3f"),
    "log_loss_diff": ("vs best", "+.3f"),
    "brier": ("Brier", ".3f"),
    "ece": ("ECE", ".3f"),
}


def run(
    file: Path,
    flags: ModelFlags,
    reading: FileFlags,
    folding: FoldFlags,
    methods: str | None,
    ties: str,
    as_json: bool,
    report: Path | None,
) -> None:
    if folding.repeats > 1 and (folding.in_time or not folding.shuffle or folding.folds == 1):
        raise ValueError("--repeats needs two or more shuffled folds: these would be the same each time.")
    spec = read_spec(flags.spec, reading)
    folding = folding._replace(group=folding.group or spec.groups)
    # The columns that make the folds are no evidence, unless they are the strata.
    strata = flags.strata or spec.strata
    cutting_by = [
        name for name in (folding.group, folding.time) if name and folded(name) != folded(strata or "")
    ]
    ignore = [*(flags.ignore or []), *cutting_by]
    spec = replace(under_flags(spec, flags._replace(ignore=ignore)), groups=None)
    chosen = _methods(methods, spec.method, strata)
    if spec.unlabelled == "learn":
        chosen = _with_unlabelled(chosen or {name: name for name in DEFAULT_METHODS})
    if report is not None:
        check_output(report, [file, flags.spec])
    with opened(file, spec.file, [spec.target or ""]) as source, progress_bar("Reading") as on_progress:
        roles = Roles.in_file(spec, source)
        table = roles.table(source, on_progress)
        frame = table.read()
        cutting = _fold_arguments(folding, source, spec.file, len(frame))
        left_out = [name for name in source.names if name and name not in frame]
    say_what_was_read(
        file, table, _families(roles, table), describe_target(roles.target, frame[roles.target].nunique())
    )

    arguments = {"methods": chosen, "ties": ties, **cutting, **roles.arguments(frame)}
    with collected_warnings() as notes, progress_bar("Comparing"):
        if report is None:
            scores = bnb.compare(frame, roles.target, **arguments)
        else:
            about = {"title": Path(display_name(file)).name, "left_out": left_out}
            scores = _write_report(report, frame, roles.target, about | arguments)
    say_notes(notes, most=5)
    if as_json:
        print(_as_json(scores))
    else:
        _print_scores(scores)
        say(_describe_folds(folding))
        say("For log loss, Brier and ECE, lower is better.")
    if report is not None:
        say(f"Wrote the report to {report}.")


def _methods(typed: str | None, from_spec: Method | None, strata: str | None) -> dict[str, Any] | None:
    """The methods by name. A spec's method keeps its options, and by default faces Zero-R alone."""
    own = {} if from_spec is None else {name_of(from_spec): from_spec}
    if typed is None:
        return {ZERO_R: ZERO_R, **own} if own else None
    known = [ZERO_R, *METHODS, ALL]
    asked = [find_name(name.strip().replace("-", "_"), known, "method") for name in typed.split(",")]
    names = [name for each in asked for name in (all_methods(strata) if each == ALL else [each])]
    return {name: own.get(name, name) for name in names}


def _with_unlabelled(methods: Mapping[str, Any]) -> dict[str, Any]:
    """Each method both without those rows and with them, since they can hurt."""
    learning = {
        f"{name}+unlabelled": {"method": method, "unlabelled": "learn"}
        for name, method in methods.items()
        if name != ZERO_R
    }
    return {**methods, **learning}


def _families(roles: Roles, table: TableReader) -> dict[str, Family]:
    given = {name: family for names, family in roles.families.items() for name in names}
    return {
        name: given.get(name, _BY_KIND.get(converter.kind, Categorical)())
        for name, converter in table.converters.items()
        if name not in (roles.target, roles.weight)
    }


def _write_report(path: Path, frame: pd.DataFrame, target: str, arguments: Mapping[str, Any]) -> pd.DataFrame:
    from bayesnb.cli.report import render_report

    scores, page = render_report(frame, target, **arguments)
    with replacing(path) as file:
        file.write(page.encode())
    return scores


def _as_json(scores: pd.DataFrame) -> str:
    rows = {
        method: {metric: value if math.isfinite(value) else None for metric, value in row.items()}
        for method, row in scores.to_dict("index").items()
    }
    return json.dumps(rows, indent=2)


def _print_scores(scores: pd.DataFrame) -> None:
    best = scores.log_loss.idxmin()
    sign = "±" if "±".encode(sys.stdout.encoding, "ignore") else "+/-"

    def cell(method: str, metric: str, form: str) -> str:
        if (method, metric) == (best, "log_loss_diff"):
            return "best"
        value, error = scores.loc[method, [metric, f"{metric}_se"]]
        return f"{value:{form}}" + (f" {sign} {error:{form.lstrip('+')}}" if math.isfinite(error) else "")

    rows = [
        [method, *(cell(method, metric, form) for metric, (_, form) in _METRICS.items())]
        for method in scores.index
    ]
    print_table(["method", *(title for title, _ in _METRICS.values())], rows, num_labels=1)


def _fold_arguments(
    flags: FoldFlags, source: RawTable, options: ReadOptions, num_rows: int
) -> dict[str, Any]:
    """What `compare` takes for these flags."""

    def column(typed: str) -> pd.Series:
        name = find_name(typed, source.names)
        return TableReader(source, options, {name: Kind.TEXT}).read()[name]

    groups = None if flags.group is None else column(flags.group)
    times = np.arange(num_rows) if flags.time is None else _as_times(column(flags.time))
    folds = forward(times, flags.folds, groups) if flags.in_time else flags.folds
    drawing = {"repeats": flags.repeats, "shuffle": flags.shuffle, "seed": flags.seed}
    return {"folds": folds, "groups": groups, **drawing}


def _describe_folds(flags: FoldFlags) -> str:
    if flags.folds == 1 and not flags.in_time:
        return "Scored on the training rows, which flatters."
    folds = counted(flags.folds, "fold")
    folds += " forward in time" * flags.in_time + f" by {quote(flags.group)}" * (flags.group is not None)
    if flags.folds == 1:
        return f"Scored on {folds}."
    repeats = f"{flags.repeats} repeats of " * (flags.repeats > 1)
    return (
        f"Means over {repeats}{folds}, with standard errors. 'vs best' is the gap in log loss, fold by fold."
    )


def _as_times(cells: pd.Series) -> pd.Series:
    """Only forms whose order is beyond doubt: 03/04/2026 could be in March or in April."""
    numbers = pd.to_numeric(cells, errors="coerce")
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    times = max(numbers, dates, key=pd.Series.count)
    if times.isna().any():
        row = times.isna().idxmax()
        found = "none" if pd.isna(cells[row]) else quote(cells[row])
        raise ValueError(
            f"--time needs numbers or dates such as 2026-03-31, but row {row:,} of {quote(cells.name)} has "
            f"{found}. If the rows run from oldest to newest, use --forward instead."
        )
    return times
