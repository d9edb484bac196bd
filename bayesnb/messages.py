"""How the package warns, and how its messages spell names and values."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_PACKAGE = str(Path(__file__).parent)
_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


class BayesNBWarning(UserWarning):
    """The category of every warning from this package.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", bnb.BayesNBWarning)
    """


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Collect this caller's warnings. `warnings.catch_warnings` would take those of every thread."""
    token = _held.set(messages := list[str]())
    try:
        yield messages
    finally:
        _held.reset(token)


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside the package."""
    if (messages := _held.get()) is not None:
        messages.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BayesNBWarning, stacklevel=level)


def quote(value: Any, width: int = 60) -> str:
    """A value as its owner would type it: `3`, not `np.int64(3)`."""
    text = repr(value.item() if getattr(value, "shape", None) == () else value)
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(values: Iterable[Any], most: int = 5) -> str:
    """The first few values, and how many more there are."""
    values = list(values)
    shown = ", ".join(quote(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def no_such_column(name: Any, names: Iterable[Any], role: str) -> ValueError:
    """The error for a mistyped column, with the nearest real name."""
    spelled = {str(known).casefold(): known for known in names}
    nearest = difflib.get_close_matches(str(name).casefold(), spelled, n=1)
    if nearest:
        remedy = f"Did you mean {quote(spelled[nearest[0]])}?"
    else:
        remedy = f"Its columns are {listing(spelled.values(), 10)}."
    return ValueError(f"The data has no column {quote(name)} ({role}). {remedy}")
