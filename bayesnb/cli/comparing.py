"""`bayesnb compare`."""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import bayesnb as bnb
from bayesnb.cli.folding import FoldFlags
from bayesnb.cli.inputs import describe_target, opened, say_what_was_read, spec_from
from bayesnb.cli.output import check_output
from bayesnb.cli.terminal import collected_warnings, print_table, progress_bar, say, say_notes
from bayesnb.evaluation.estimators import ALL, DEFAULT_METHODS, ZERO_R, all_methods
from bayesnb.families import Categorical, Family, Gaussian, Timestamp
from bayesnb.files.formats import display_name
from bayesnb.files.profile import Kind
from bayesnb.files.table import TableReader
from bayesnb.files.wording import find_name
from bayesnb.methods import METHODS, Method, name_of
from bayesnb.spec import Roles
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
    flags: Mapping[str, Any],
    methods: str | None,
    folding: FoldFlags,
    ties: str,
    as_json: bool,
    report: Path | None,
) -> None:
    folding = replace(folding, group=folding.group or spec_from(flags).groups)
    spec = replace(spec_from({**flags, "ignore": [*(flags["ignore"] or []), *folding.columns]}), groups=None)
    chosen = _methods(methods, spec.method)
    if spec.unlabelled == "learn":
        chosen = _with_unlabelled(chosen or {name: name for name in DEFAULT_METHODS})
    if report is not None:
        check_output(report, [file, flags["spec"]])
    with opened(file, spec.file, [spec.target or ""]) as source, progress_bar("Reading") as on_progress:
        roles = Roles.in_file(spec, source)
        table = roles.table(source, on_progress)
        frame = table.read()
        cutting = folding.arguments(source, spec.file, len(frame))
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
        say(folding.describe())
        say("For log loss, Brier and ECE, lower is better.")
    if report is not None:
        say(f"Wrote the report to {report}.")


def _methods(typed: str | None, from_spec: Method | None) -> dict[str, Any] | None:
    """The methods by name. A spec's method keeps its options, and by default faces Zero-R alone."""
    own = {} if from_spec is None else {name_of(from_spec): from_spec}
    if typed is None:
        return {ZERO_R: ZERO_R, **own} if own else None
    known = [ZERO_R, *METHODS, ALL]
    asked = [find_name(name.strip().replace("-", "_"), known, "method") for name in typed.split(",")]
    names = [name for each in asked for name in (all_methods() if each == ALL else [each])]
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
    from bayesnb.report import render_report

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
