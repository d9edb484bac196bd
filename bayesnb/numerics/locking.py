"""NumPyro keeps one stack of handlers and one validation switch for all threads, so they take turns."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import RLock

import numpyro

_lock = RLock()
is_held = ContextVar("is_held", default=False)  # by this thread


@contextmanager
def numpyro_alone() -> Iterator[None]:
    """Hold NumPyro, with its validation off. Put it around the tracing of a program, and not its run.

    JAX makes a thread wait for another that is tracing the same jitted function. So one that is called
    with the lock held, and asks for it inside, must always take it before the call.
    """
    with _lock, numpyro.validation_enabled(False):
        token = is_held.set(True)
        try:
            yield
        finally:
            is_held.reset(token)
