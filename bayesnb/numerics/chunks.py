"""Work on rows a cache-sized chunk at a time, on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

CELLS = 2**18
MAX_THREADS = 8  # memory bandwidth runs out before this


def row_chunks(num_rows: int, width: float, cells: int = CELLS) -> list[slice]:
    """Slices of about `cells` cells, for rows of `width` cells. No rows make one empty slice."""
    size = max(int(cells / max(width, 1)), 1)
    return [slice(start, min(start + size, num_rows)) for start in range(0, max(num_rows, 1), size)]


def map_chunks(work: Callable[[Chunk], Result], chunks: Sequence[Chunk]) -> Iterator[Result]:
    """`work` on each chunk, in order, with JAX in float64 and few results held at a time."""

    def run(chunk: Chunk) -> Result:
        with jax.enable_x64(True):  # the setting is per thread
            return work(chunk)

    threads = min(os.cpu_count() or 1, MAX_THREADS, len(chunks))
    if threads <= 1:
        yield from map(run, chunks)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for chunk in chunks:
            running.append(pool.submit(run, chunk))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def each_chunk(work: Callable[[Chunk], object], chunks: Sequence[Chunk]) -> None:
    """`map_chunks` for work that writes its own result."""
    deque(map_chunks(work, chunks), maxlen=0)
