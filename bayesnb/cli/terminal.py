"""What the commands print. Users' text is never read as markup, nor passed on as control codes."""

import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from bayesnb.messages import BayesNBWarning, listing

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NAMES_PER_FAMILY = 60
_FLAGS = {
    "by_class=True": "--by-class",
    "calibration=(rows, labels)": "--calibration rows",
    'method="calibrated"': "--method calibrated",
    "method='calibrated'": "--method calibrated",
    'method="posterior"': "--method posterior",
    'missing="evidence"': "--missing-evidence",
    'unlabelled="learn"': "--unlabelled learn",
    "with least_rows=": "with --least-rows ",
}


def printable(text: object) -> str:
    """Text with its control characters spelled out."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def say_notes(notes: Iterable[str], most: int = 30) -> None:
    distinct = list(dict.fromkeys(notes))
    for note in distinct[:most]:
        say(f"note: {note}")
    if len(distinct) > most:
        say(f"note: {len(distinct) - most:,} more notes are not shown.")


def report_error(error: Exception) -> None:
    if isinstance(error, MemoryError):
        say("error: Out of memory. Use fewer rows, or `bayesnb fit` with the point or posterior method.")
    elif isinstance(error, OSError) and error.filename and error.strerror:
        say(f"error: {error.filename}: {error.strerror}.")
    else:
        say(f"error: {_with_flags(' '.join(str(error).splitlines()))}")


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that takes the warnings raised inside, so that they can be shown as notes."""
    messages: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesNBWarning)
        warnings.showwarning = lambda message, *_, **__: messages.append(_with_flags(str(message)))
        yield messages


def _with_flags(message: str) -> str:
    """A message for Python's users, with the command line's words for its remedy."""
    for argument, flag in _FLAGS.items():
        message = message.replace(argument, flag)
    return message


@contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """A function that moves a bar, pulsing until then, to a share. It shows only on a terminal."""
    console = Console(stderr=True)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    with progress if shown and console.is_terminal else nullcontext():
        task = progress.add_task(label, total=None)
        yield lambda share: progress.update(task, completed=share, total=1)


def describe_families(families: Mapping[object, object]) -> str:
    """The columns of each family, on one line."""
    columns = defaultdict(list)
    for name, family in families.items():
        columns[type(family).__name__].append(name)
    return (
        "; ".join(f"{family}: {listing(names, _NAMES_PER_FAMILY)}" for family, names in columns.items()) + "."
    )


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]], num_labels: int) -> None:
    """Print a table whose first `num_labels` columns are words and whose others are numbers."""
    columns = [
        Column(Text(printable(name)), justify="left" if i < num_labels else "right")
        for i, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # A terminal that wraps long lines keeps every digit; a table squeezed to fit it would not be readable.
    Console(width=10_000).print(table)
