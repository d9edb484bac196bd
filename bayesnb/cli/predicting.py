"""`bayesnb predict`."""

import re
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesnb as bnb
from bayesnb.cli.flags import FileFlags, PredictFlags
from bayesnb.cli.inputs import Sample, opened, read_spec, say_what_was_read
from bayesnb.cli.output import check_output, csv_output
from bayesnb.cli.terminal import collected_warnings, progress_bar, say, say_notes
from bayesnb.data.spellings import match_levels
from bayesnb.data.table import Table
from bayesnb.families import Categorical, Family
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Kind
from bayesnb.files.source import RawTable
from bayesnb.files.spec import kind_of, levels_of, split_names
from bayesnb.files.table import TableReader
from bayesnb.files.wording import find_name
from bayesnb.messages import check_share, listing, quote
from bayesnb.methods import Calibrated, Point
from bayesnb.model import Model
from bayesnb.model.counts import COUNT_DRAWS, Counts
from bayesnb.model.decisions import best, read_cost
from bayesnb.numerics.chunks import row_chunks

ESTIMATE = "estimate"
MOST_ROWS = 50_000  # of which a share has a standard error of at most 0.2 points
_SHARE = r"=\s*([0-9]*\.?[0-9]+(?:[eE]-?[0-9]+)?)\s*(?:,|$)"


def run(model_path: Path, file: Path, reading: FileFlags, request: PredictFlags, output: Path | None) -> None:
    options = read_spec(request.spec, reading).file
    output = None if str(output) == "-" else output
    if output is not None:
        check_output(output, [model_path, file, request.cost, request.calibration, request.spec])
    model = bnb.load(model_path)
    _check(model, request)
    options = options.after(model._schema.notation)
    if request.class_prior is not None and request.class_prior != ESTIMATE:
        model = _with_given_prior(model, request.class_prior)
    cost = _read_costs(request.cost, model) if request.cost else None
    calibration = read_labelled(request.calibration, options, model) if request.calibration else None
    on_screen = output is None and sys.stdout.isatty()
    with (
        opened(file, options, [str(name) for name in model.schema]) as source,
        progress_bar("Predicting", shown=not on_screen) as on_progress,
        collected_warnings() as notes,
        csv_output(output, request.raw) as writer,
    ):
        kept = [
            find_name(name, source.names)
            for typed in request.keep or []
            for name in split_names(typed, source.names)
        ]
        table, names = by_schema(source, options, model, readers(model), on_progress)
        # A first pass finds any bad cell before a line is written.
        table.infer_types()
        if request.class_prior == ESTIMATE:
            frames = (frame.rename(columns=names) for frame, _ in table.chunks())
            model = _with_estimated_prior(model, frames, request.level, request.seed, calibration)
        if request.counts:
            by = None if request.by is None else find_name(request.by, source.names)
            writer.write(_counted(model, table, names, by, request))
        for frame, cells in () if request.counts else table.chunks():
            for some in row_chunks(len(frame), len(model.classes), 2**20):  # a line has a cell for each class
                results = _answer(model, frame.iloc[some].rename(columns=names), request, cost, calibration)
                copies = {_unique(name, results): cells[name].as_typed()[some] for name in kept}
                writer.write(pd.concat([pd.DataFrame(copies, index=results.index), results], axis=1))
    say_what_was_read(file, table, model.schema)
    say_notes(notes + _shift_notes(source, options, model), most=5)


def _counted(
    model: Model, table: TableReader, names: dict[str, Hashable], by: str | None, request: PredictFlags
) -> pd.DataFrame:
    counts = Counts(model._fit, COUNT_DRAWS, request.seed)
    for frame, cells in table.chunks():
        # A column of the model is read as the model reads it, and any other as it was typed.
        values = (
            None if by is None else frame[by] if by in names else pd.Series(cells[by].as_typed(), frame.index)
        )
        counts.add(Table.of(frame.rename(columns=names)), values)
    result = counts.table(request.level)
    names_of_index = ["class"] if by is None else [_unique(by, result.assign(**{"class": 0})), "class"]
    return result.rename_axis(names_of_index).reset_index()


def _unique(name: str, results: pd.DataFrame) -> str:
    return f"input_{name}" if name in results else name


def _answer(
    model: Model, rows: pd.DataFrame, request: PredictFlags, cost: pd.DataFrame | None, calibration: Any
) -> pd.DataFrame:
    """The output's columns for these rows."""
    log_proba = model.predict_log_proba(rows)
    predicted = best(log_proba.to_numpy(), request.ties)
    parts = [pd.Series(model.classes.take(predicted), rows.index, name="prediction")]
    if cost is not None:
        parts.append(model.predict(rows, cost=cost, ties=request.ties).rename("decision"))
    parts.append(np.exp(log_proba).rename(columns="p_{}".format))
    if request.uncertainty:
        parts.append(model.uncertainty(rows, request.level, seed=request.seed).drop(columns="prediction"))
    if request.coverage is not None:
        sets = model.predict_set(rows, request.coverage, calibration=calibration, by_class=request.by_class)
        parts.append(sets.rename(columns="in_set_{}".format))
    if request.explain is not None:
        parts.append(reasons(model, rows, predicted, request.explain))
    if request.impute:
        parts.append(model.impute(rows, seed=request.seed)[list(model.schema)].add_prefix("filled_"))
    return pd.concat(parts, axis=1)


def _check(model: Model, request: PredictFlags) -> None:
    if request.coverage is None and request.by_class:
        raise ValueError("--by-class is for sets of classes. Add their --coverage, such as 0.9.")
    if request.coverage is None and request.calibration and request.class_prior != ESTIMATE:
        raise ValueError(
            "--calibration is for sets of classes and for --class-prior estimate. Add that, or the sets' "
            "--coverage, such as 0.9."
        )
    if request.explain is not None and len(model.classes) < 2:
        raise ValueError("--explain weighs one class against another, and this model has only one.")
    if request.coverage is not None:
        check_share("--coverage", request.coverage)
    check_share("--level", request.level)
    if request.coverage and not request.calibration and not isinstance(model.method, Calibrated):
        raise ValueError(
            "--coverage needs labelled rows that the model has not seen: pass them with --calibration FILE, "
            "or fit with --method calibrated."
        )
    if (request.uncertainty or request.counts) and isinstance(model.method, Point):
        flag = "--counts" if request.counts else "--uncertainty"
        raise ValueError(f"{flag} needs a posterior, and this is a point fit. Fit with --method calibrated.")
    if request.by is not None and not request.counts:
        raise ValueError("--by names the subgroups that --counts counts. Add --counts.")
    for_rows = (
        request.keep,
        request.explain,
        request.impute,
        request.uncertainty,
        request.cost,
        request.coverage,
    )
    if request.counts and any(for_rows):
        raise ValueError(
            "--counts writes totals, and no line for each row. Drop --keep, --explain, --impute, "
            "--uncertainty, --cost and --coverage, or run the command twice."
        )


def readers(model: Model) -> dict[Hashable, Family]:
    """`model.schema`, but in a block of parts each column has its own."""
    terms = model._fit.generative_terms
    families = {j: family for term in terms for j, family in zip(term.columns, term.families, strict=True)}
    return {name: families[j] for j, name in enumerate(model.schema)}


def by_schema(
    source: RawTable,
    options: ReadOptions,
    model: Model,
    schema: Mapping[Hashable, Family],
    on_progress: Callable[[float], object] = lambda share: None,
) -> tuple[TableReader, dict[str, Hashable]]:
    """The table read as the model's columns, and the model's name for each of the file's."""
    if options.header is False and not options.names and len(source.names) == len(schema):
        names = dict(zip(source.names, schema, strict=True))
        if any(name != str(column) for name, column in names.items()):
            source.notes.append(f"Read the columns, in order, as the model's {listing(schema)}.")
    else:
        known = dict.fromkeys(source.names)
        names = {_needed(str(column), known): column for column in schema}
    if len(names) < len(schema):
        raise ValueError(
            "The model has columns that differ only by letter case, and the file lacks one of them."
        )
    families = {name: schema[column] for name, column in names.items()}
    kinds = {name: kind_of(family) for name, family in families.items()}
    # A last row of the class 'total' is no row of totals.
    levels = {str(model.target): model.classes.tolist(), **levels_of(families)}
    return TableReader(source, options, kinds, levels, on_progress), names


def _needed(column: str, names: Mapping[str, None]) -> str:
    try:
        return find_name(column, names)
    except ValueError as error:
        remedy = "pass --no-header or --names" if column.isdigit() else "if it is unknown, add it empty"
        raise ValueError(f"{error} The model needs that column: {remedy}.") from None


def _shift_notes(source: RawTable, options: ReadOptions, model: Model) -> list[str]:
    """Without names, a file that lacks the training file's target has its later columns shifted."""
    numbered = options.header is False and not options.names and len(source.names) > len(model.schema)
    target = str(model.target)
    if (
        numbered
        and target.isdigit()
        and any(str(c).isdigit() and int(str(c)) > int(target) for c in model.schema)
    ):
        return [f"Columns are numbered as in training, with the target as {target}. If not, pass --names."]
    return []


def read_labelled(path: Path, options: ReadOptions, model: Model) -> tuple[pd.DataFrame, pd.Series]:
    if model.target is None:
        raise ValueError("--calibration needs the target's name, which this model was fitted without.")
    schema = {**readers(model), model.target: Categorical(levels=model.classes.tolist())}
    with opened(path, options, [str(name) for name in schema]) as source:
        named = options if options.header is not False else replace(options, names=tuple(source.names))
        table, names = by_schema(source, named, model, schema)
        rows = table.read().rename(columns=names)
    say_notes(table.notes)
    return rows.drop(columns=[model.target]), rows[model.target]


def _read_costs(path: Path, model: Model) -> pd.DataFrame:
    """A table with the true classes down its first column and an action atop each of the others."""
    options = ReadOptions(header=True)
    with opened(path, options, ()) as source:
        first, *actions = source.names
        if not actions:
            raise ValueError(
                "A cost file has the true class in its first column, then a column for each action."
            )
        kinds = {first: Kind.LEVEL} | dict.fromkeys(actions, Kind.NUMBER)
        table = TableReader(source, options, kinds, {first: model.classes.tolist()})
        costs = table.read().set_index(first)
        if absent := [label for label in model.classes if label not in costs.index]:
            raise ValueError(f"Column {quote(first)} must list every class, but lacks {listing(absent)}.")
        read_cost(costs, tuple(model.classes))  # so that a fault is blamed on this file
    say_notes(table.notes)
    # Ties between actions that are classes go by the order of the labels, so these keep their type.
    return costs.rename(columns={str(label): label for label in model.classes})


def _with_given_prior(model: Model, typed: str) -> Model:
    """From 'uniform' or 'no=0.99,yes=0.01'. A label may itself hold a comma or an equals sign."""
    if typed == "uniform":
        return model.with_class_prior(typed)
    classes = model.classes.tolist()
    labels = sorted((re.escape(str(label)) for label in classes), key=len, reverse=True)
    entry = re.compile(f"({'|'.join(labels)}|.+?){_SHARE}")
    pairs = entry.findall(typed)
    places = match_levels([label for label, _ in pairs], classes)
    if entry.sub("", typed) or sorted(places) != list(range(len(classes))):
        raise ValueError(
            f"--class-prior takes uniform, {ESTIMATE}, or LABEL=SHARE,LABEL=SHARE with each of the classes "
            f"{listing(classes, 10)} once, not {quote(typed)}."
        )
    return model.with_class_prior({classes[at]: float(p) for at, (_, p) in zip(places, pairs, strict=True)})


def _with_estimated_prior(
    model: Model, frames: Iterable[pd.DataFrame], level: float, seed: int, calibration: Any
) -> Model:
    sample = Sample(MOST_ROWS, seed=seed)
    for frame in frames:
        sample.add(frame)
    shares = model.estimate_class_prior(sample.rows, level, calibration=calibration, seed=seed)
    each = (
        f"{quote(label)} {share:.1%} ({lower:.1%} to {upper:.1%})"
        for label, share, lower, upper in shares[["estimate", "lower", "upper"]].itertuples()
    )
    say(f"Estimated shares, with {level * 100:g}% intervals: {', '.join(each)}.")
    return model.with_class_prior(shares.estimate)


def reasons(model: Model, rows: pd.DataFrame, predicted: np.ndarray, most: int) -> pd.DataFrame:
    """Each row's runner-up, and the terms that move the log odds of `predicted` against it most."""
    width = len(model.classes) * (rows.shape[1] + most)
    chunks = row_chunks(len(rows), width, 2**21)
    return pd.concat([_reasons(model, rows.iloc[chunk], predicted[chunk], most) for chunk in chunks])


def _reasons(model: Model, rows: pd.DataFrame, predicted: np.ndarray, most: int) -> pd.DataFrame:
    # With more than two classes, the words that tell two apart need not be those on which all differ most.
    terms = model.explain(rows.reset_index(drop=True), top=most * (len(model.classes) - 1))
    row, values = terms.index.get_level_values("row").to_numpy(int), terms.to_numpy()
    joint = np.add.reduceat(values, np.searchsorted(row, np.arange(len(rows))))
    joint[np.arange(len(rows)), predicted] = np.nan  # which sorts after even an impossible class
    runner_up = np.argsort(-joint, axis=1, kind="stable")[:, 0]
    with np.errstate(invalid="ignore"):  # what rules out both classes favours neither
        odds = values[np.arange(len(row)), predicted[row]] - values[np.arange(len(row)), runner_up[row]]

    order = np.lexsort((-abs(odds), row))
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    columns = {"runner_up": model.classes.take(runner_up)}
    for k in range(most):
        at = order[(rank == k) & (abs(odds[order]) > 0)]
        names = [f"{block}: {term}" if term != "" else str(block) for _, block, term in terms.index[at]]
        columns[f"reason_{k + 1}"] = pd.Series(names, row[at], object)
        columns[f"log_odds_{k + 1}"] = pd.Series(odds[at], row[at])
    return pd.DataFrame(columns, pd.RangeIndex(len(rows))).set_axis(rows.index)
