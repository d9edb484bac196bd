"""How the package warns, how its messages spell names and values, and its checks on numeric options."""

import difflib
import inspect
import math
import numbers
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


def check_number(name: str, value: Any, *, above: float = -math.inf, least: float = -math.inf) -> None:
    """Refuse anything but a finite number in range. A JAX scalar passes unseen while it is traced."""
    if hasattr(value, "aval") and value.shape == ():
        import jax  # here, since the command line's help must not wait for it

        if isinstance(value, jax.core.Tracer):
            return
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {quote(value)}.")
    if not (math.isfinite(value) and float(value) > above and float(value) >= least):
        bound = f" above {above:g}" if above > least else f" of at least {least:g}" if least > above else ""
        raise ValueError(f"{name} must be a finite number{bound}, not {quote(value)}.")


def check_whole(name: str, value: Any, *, least: int = 1) -> None:
    """Refuse anything but an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {quote(value)}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {quote(value)}.")


def check_share(name: str, value: Any) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    check_number(name, value)
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.9, not {quote(value)}.")
