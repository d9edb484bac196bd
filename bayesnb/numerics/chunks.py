"""Work on rows a cache-sized chunk at a time, on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from threading import Lock
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from bayesnb.numerics import locking

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

CELLS = 2**18
MAX_THREADS = 8  # memory bandwidth runs out before this

_blas_limited = Lock()


@cache
def _cores() -> int:
    """As many as CPU affinity and a container's quota allow."""
    import joblib  # slow to import, and small tables do without it

    return joblib.cpu_count()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def num_threads() -> int:
    """As many as BLAS may use now, so that `threadpoolctl` and joblib's workers limit both alike."""
    cores, blas = _cores(), _blas()
    asked = os.environ.get("OMP_NUM_THREADS", "")  # threadpoolctl cannot see Apple's BLAS
    limits = [own.num_threads for own in blas.lib_controllers] or [int(asked) if asked.isdigit() else cores]
    return max(min(cores, MAX_THREADS, *limits), 1)


@contextmanager
def one_blas_thread() -> Iterator[bool]:
    """Limit BLAS, and give True. The limit is the whole process's, so if a caller has set it, give False.

    SciPy's factorisations need this. Its BLAS is not NumPy's, whose threads spin on the cores after a call.
    """
    if not _blas_limited.acquire(blocking=False):
        yield False
        return
    try:
        with _blas().limit(limits=1):
            yield True
    finally:
        _blas_limited.release()


def row_chunks(num_rows: int, width: float, cells: int = CELLS) -> list[slice]:
    """Slices of about `cells` cells, for rows of `width` cells. No rows make one empty slice."""
    size = max(int(cells / max(width, 1)), 1)
    return [slice(start, min(start + size, num_rows)) for start in range(0, max(num_rows, 1), size)]


def map_chunks(work: Callable[[Chunk], Result], chunks: Sequence[Chunk]) -> Iterator[Result]:
    """`work` on each chunk, in order, with JAX in float64 and few results held at a time."""

    def run(chunk: Chunk) -> Result:
        with jax.enable_x64(True):  # the setting is per thread
            return work(chunk)

    # Workers that needed NumPyro would wait for ever for a caller that holds it.
    threads = min(num_threads(), len(chunks)) if len(chunks) > 1 and not locking.is_held.get() else 1
    # A process has one pool at a time: with callers on several threads, the cores are busy already.
    with one_blas_thread() if threads > 1 else nullcontext(False) as has_the_cores:
        if not has_the_cores:
            yield from map(run, chunks)
            return
        with ThreadPoolExecutor(threads) as pool:
            running: deque[Future[Result]] = deque()
            for chunk in chunks:
                running.append(pool.submit(copy_context().run, run, chunk))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


def each_chunk(work: Callable[[Chunk], object], chunks: Sequence[Chunk]) -> None:
    """`map_chunks` for work that writes its own result."""
    deque(map_chunks(work, chunks), maxlen=0)
