"""A table as inference sees it: each term's cells, read a chunk of rows at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np

from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import CELLS, map_chunks, row_chunks
from bayesnb.numerics.functions import Array
from bayesnb.terms import Term

# Gives a term's cells in some rows, checked: level codes, float64 numbers, or CSR for a sparse block.
Reader = Callable[[slice | np.ndarray], Array]
COUNTED_CELLS = 2**20


class Source(Protocol):
    """A table whose columns are in schema order."""

    @property
    def num_rows(self) -> int: ...

    def reader(self, term: Term) -> Reader: ...

    def row_lengths(self, term: Term) -> np.ndarray:
        """For a sparse block, about how many entries each row stores."""


def cells_in_a_row(source: Source, terms: Iterable[Term]) -> float:
    """How many the terms store, on average."""
    return sum(source.row_lengths(t).mean() if t.sparse and source.num_rows else t.width for t in terms)


def chunks_of(
    source: Source, terms: Iterable[Term], per_cell: float = 1, per_row: float = 0, room: int = CELLS
) -> list[slice]:
    """Chunks of rows for work that holds so many numbers for each cell and each row, and `room` in all."""
    return row_chunks(source.num_rows, per_cell * cells_in_a_row(source, terms) + per_row, room)


def count(batch: Batch, terms: Sequence[Term], exact_ranges: bool = True) -> tuple[Term, ...]:
    """The terms, with the statistics of these rows. Every weight is positive.

    Ranges that only bound fills need not be exact, which in a large table would add a third to the time.
    """
    is_large = len(batch.y) > 2**16 and len(batch.y) * sum(term.width for term in terms) > 2**22
    return tuple(_counted(term, batch, 32 if is_large and not exact_ranges else 1) for term in terms)


def _counted(term: Term, batch: Batch, step: int) -> Term:
    read = batch.x.reader(term)

    def of_chunk(rows: slice) -> Term:
        return term.counted(batch.part(read(rows), rows), step)

    if not term.conjugate:  # medians and kernels do not add up
        return of_chunk(slice(None))
    # A chunk's cells must outnumber its statistics, or adding those up would take the time.
    size = batch.num_classes * _largest_statistic(term)
    _check_room(term, batch.num_classes, size)
    parts: list[Term] = []
    for part in map_chunks(of_chunk, chunks_of(batch.x, [term], room=max(COUNTED_CELLS, 2 * size))):
        parts.append(part)
        if len(parts) * size > 2**15:  # small ones are added up many at a time
            parts = [Term.plus(*parts)]
    return Term.plus(*parts)


def _largest_statistic(term: Term) -> int:
    """How many numbers it has for each class."""
    lengths = {"columns": term.width, "levels": len(term.first.family.level_labels or "?")}
    sizes = (math.prod(lengths.get(axis, 1) for axis in axes) for axes in term.family.axes.values())
    largest = max(sizes, default=1)
    return max(largest, term.width) if term.family.joint else largest * term.width


def _check_room(term: Term, num_classes: int, size: int) -> None:
    """Classes multiply columns and levels, so a table can be within every limit and still too large."""
    if (needed := 8 * size * term.family._footprint) < 10**9:
        return
    from bayesnb.numerics.memory import memory_limit  # small fits do without psutil

    if needed > (memory := memory_limit()):
        which = f"column {quote(term.first.name)}" + f" and {term.width - 1:,} more" * (len(term.columns) > 1)
        raise ValueError(
            f"{type(term.family).__name__} for {which}, in {num_classes:,} classes, would take about "
            f"{needed / 1e9:,.0f} GB, and this process may have {memory / 1e9:,.1f}. "
            "Give it fewer columns, or pool rare levels, words or classes."
        )
