"""Checks on the numbers that users pass as options."""

import math
import numbers
from typing import Any

from bayesnb.messages import quote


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
