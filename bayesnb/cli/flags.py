"""The commands' flags, in groups that are handed on whole."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Option

from bayesnb.files.options import FORMATS

Ties = Annotated[Literal["first", "last"], Option(help="Which label wins a tie: the least or the greatest.")]
Raw = Annotated[bool, Option("--raw", help="Put no apostrophe before text that looks like a formula.")]


def _value(metavar: str, text: str, default: Any = None, least: int | None = None) -> Any:
    return Option(default, metavar=metavar, help=text, min=least)


def _switch(name: str, text: str) -> Any:
    return Option(False, name, help=text)


class ModelFlags(NamedTuple):
    """What to fit."""

    target: str | None = _value("COL", "The column to predict.")
    spec: Path | None = _value("FILE.toml", "A model spec; other flags override it.")
    ignore: list[str] | None = _value("COL", "Leave this column out.")
    text: list[str] | None = _value("COL", "Read this column as prose, by its words.")
    categorical: list[str] | None = _value("COL", "Read this column as levels, whatever it holds.")
    numeric: list[str] | None = _value("COL", "Read this column as numbers.")
    date: list[str] | None = _value("COL", "Read this column as dates, by hour, weekday and season.")
    weight: str | None = _value("COL", "The column that says how many times each row counts.")
    strata: str | None = _value("COL", "Give each value of this column its own fit, drawn toward the others.")
    unlabelled: Literal["drop", "learn"] | None = Option(
        None, help="Drop the rows with no label, or learn from them too."
    )
    missing_evidence: bool = _switch("--missing-evidence", "Let it count that a cell is missing.")


class FileFlags(NamedTuple):
    """How to read the table. Each sets the field of `ReadOptions` that has its name."""

    header: bool | None = Option(
        None, help="Whether the first row holds names. If not, columns are named 1, 2, ..."
    )
    names: str | None = _value("A,B", "Names for the columns of a file that has no header.")
    skip: int | None = _value("N", "Rows above the table.")
    missing: list[str] | None = _value("MARK", "Another cell that means missing.")
    not_missing: list[str] | None = _value(
        "MARK", "A usual mark for missing, such as NA, that is a real level."
    )
    merge_spellings: bool | None = Option(
        None, "--merge-spellings", help="Read levels that differ only by case, quotes or a final dot as one."
    )
    decimal: str | None = _value(".|,", "The decimal mark.")
    delimiter: str | None = _value("CHAR", "Between cells: a character, tab, space or none.")
    quote: str | None = _value("CHAR", "Around cells: a character, or none.")
    encoding: str | None = _value("NAME", "Such as utf-8, cp1250 or shift_jis.")
    sheet: str | None = _value("NAME", "The workbook's sheet; by default the first.")
    format: str | None = _value("|".join(FORMATS), "The format, if the file's name does not tell.")


class FoldFlags(NamedTuple):
    """How to cut the table into folds."""

    folds: int = _value("N", "Cross-validation folds; 1 tests on the training rows.", 5, least=1)
    repeats: int = _value("N", "Draw the folds this many times.", 1, least=1)
    group: str | None = _value("COL", "Never train and test on rows that share this column's value.")
    time: str | None = _value("COL", "Train on the past and test on the future, by this column.")
    forward: bool = _switch("--forward", "As --time, by the order of the rows.")
    shuffle: bool = Option(True, help="Stratified random folds, or contiguous blocks.")
    seed: int = _value("N", "Seed of the shuffle.", 0, least=0)

    @property
    def in_time(self) -> bool:
        return self.forward or self.time is not None


class PredictFlags(NamedTuple):
    """What to write beside each row's class and probabilities."""

    keep: list[str] | None = _value("COL", "Copy this column to the output.")
    explain: int | None = _value("N", "Add each row's N strongest reasons, as log odds.", least=1)
    impute: bool = _switch("--impute", "Add the model's columns, with gaps filled.")
    class_prior: str | None = _value(
        "SHARES", "These rows' class balance: no=0.99,yes=0.01, uniform or estimate."
    )
    uncertainty: bool = _switch("--uncertainty", "Add intervals and entropies.")
    counts: bool = _switch("--counts", "Write only how many rows are of each class, with intervals.")
    by: str | None = _value("COL", "Count for each value of this column.")
    level: float = _value("SHARE", "Probability inside the intervals.", 0.9)
    seed: int = _value("N", "Seed of the draws behind the intervals.", 0, least=0)
    cost: Path | None = _value("FILE", "Costs, true class by action: add the least-risk decision.")
    coverage: float | None = _value("SHARE", "Add sets that hold the true class this often.")
    by_class: bool = _switch("--by-class", "Give each class that coverage.")
    calibration: Path | None = _value("FILE", "Held-out labelled rows, for sets and estimated shares.")
    ties: Ties = "first"
    raw: Raw = False
    spec: Path | None = _value("FILE.toml", "Read the table by this spec's [file] section.")


class ShowFlags(NamedTuple):
    """What to show of a model in place of its parameters."""

    csv: bool = _switch("--csv", "Write all the parameters, or the scorecard, as CSV.")
    scorecard: bool = _switch("--scorecard", "Show each column's steps or levels, and their points.")
    base: float = _value("POINTS", "The score at which the second class has --odds.", 600)
    odds: float = _value("N", "The odds at the --base score.", 50)
    double: float = _value("POINTS", "How many points double the odds.", 20)
    steps: int = _value("N", "The most steps of a column of numbers.", 10, least=1)
    sql: bool = _switch("--sql", "Print a SELECT that gives each class's probability.")
    table: str = _value("NAME", "The table from which it selects.", "data")
    dialect: str = _value("NAME", "sqlite, duckdb, postgres, or another of SQLGlot's.", "sqlite")
    keep: list[str] | None = _value("COL", "Select this column too.")
    report: Path | None = _value("FILE.html", "Write a page with the columns' importance and the scorecard.")
    raw: Raw = False


class CheckFlags(NamedTuple):
    """What to check of a model on new rows."""

    by: str | None = _value("COL", "Also give the scores for each value of this column.")
    weight: str | None = _value("COL", "The column that says how much each row counts.")
    threshold: float = _value("PSI", "The least population stability index that is drift.", 0.1)
    coverage: float = _value("SHARE", "How often sets should hold the true class.", 0.9)
    calibration: Path | None = _value("FILE", "Held-out labelled rows, from which to cut the sets.")
    report: Path | None = _value("FILE.html", "Also write a page with plots.")
    fail_on_drift: bool = _switch("--fail-on-drift", "Exit with status 3 if a column has drifted.")
    spec: Path | None = _value("FILE.toml", "Read the table by this spec's [file] section.")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer a group's flags in place of the parameter that then receives the group."""
    groups: dict[str, Any] = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            groups[name] = parameter.annotation
            flags += inspect.signature(parameter.annotation).parameters.values()
        else:
            flags.append(parameter)

    @wraps(command)
    def regroup(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(*map(given.pop, group._fields))
        command(**given)

    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
    regroup.__signature__ = signature  # type: ignore[attr-defined]
    return regroup
