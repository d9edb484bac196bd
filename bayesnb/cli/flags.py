"""Flags that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from bayesnb.files.options import FORMATS, ReadOptions

Command = Callable[..., None]


def _value(kind: Any, metavar: str, text: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


MODEL_FLAGS = {
    "target": _value(str, "COL", "The column to predict."),
    "spec": _value(Path, "FILE.toml", "A model spec; other flags override it."),
    "ignore": _value(list[str], "COL", "Leave this column out."),
    "text": _value(list[str], "COL", "Read this column as prose, by its words."),
    "categorical": _value(list[str], "COL", "Read this column as levels, whatever it holds."),
    "numeric": _value(list[str], "COL", "Read this column as numbers."),
    "date": _value(list[str], "COL", "Read this column as dates, by hour, weekday and season."),
    "weight": _value(str, "COL", "The column that says how many times each row counts."),
    "unlabelled": Annotated[
        Literal["drop", "learn"] | None, Option(help="Drop the rows with no label, or learn from them too.")
    ],
    "missing_evidence": Annotated[
        bool | None, Option("--missing-evidence", help="Let it count that a cell is missing.")
    ],
}

FILE_FLAGS = {
    "header": Annotated[
        bool | None, Option(help="Whether the first row holds names. If not, columns are named 1, 2, ...")
    ],
    "names": _value(str, "A,B", "Names for the columns of a file that has no header."),
    "skip": _value(int, "N", "Rows above the table."),
    "missing": _value(list[str], "MARK", "Another cell that means missing."),
    "not_missing": _value(list[str], "MARK", "A usual mark for missing, such as NA, that is a real level."),
    "merge_spellings": Annotated[
        bool | None,
        Option(
            "--merge-spellings", help="Read levels that differ only by case, quotes or a final dot as one."
        ),
    ],
    "decimal": _value(str, ".|,", "The decimal mark."),
    "delimiter": _value(str, "CHAR", "Between cells: a character, tab, space or none."),
    "quote": _value(str, "CHAR", "Around cells: a character, or none."),
    "encoding": _value(str, "NAME", "Such as utf-8, cp1250 or shift_jis."),
    "sheet": _value(str, "NAME", "The workbook's sheet; by default the first."),
    "format": _value(str, "|".join(FORMATS), "The format, if the file's name does not tell."),
}


def taking(*groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Show typer these flags in place of a command's `**flags`, which then receives them."""
    annotations = {name: annotation for group in groups for name, annotation in group.items()}

    def decorate(command: Any) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        command.__signature__ = inspect.Signature(own + shared)
        return command

    return decorate


def read_options(flags: Mapping[str, Any], defaults: ReadOptions | None = None) -> ReadOptions:
    """The file flags that were given, over a spec's."""
    given = {name: flags[name] for name in FILE_FLAGS if flags[name] not in (None, [])}
    if "names" in given:
        given["names"] = given["names"].split(",")
    given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    return replace(defaults or ReadOptions(), **given)
