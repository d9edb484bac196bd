"""A table as the layers below the encoder see it: numbers for each term, read a chunk of rows at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Int

from bayesnb.families.conjugate import Broadcasting
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import CELLS, map_chunks, row_chunks
from bayesnb.numerics.functions import Array
from bayesnb.terms.term import Term

# Gives a term's cells in some rows, checked: level codes, float64 numbers, or CSR for a sparse block.
Reader = Callable[[slice | np.ndarray], Array]
COUNTED_CELLS = 2**20
HELD_CELLS = 2**21  # up to so many, encoded cells are kept for the next reader


class Source(ABC):
    """The cells of some rows, with the columns in schema order."""

    @property
    @abstractmethod
    def num_rows(self) -> int: ...

    @abstractmethod
    def reader(self, term: Term) -> Reader: ...

    @abstractmethod
    def row_lengths(self, term: Term) -> np.ndarray:
        """For a sparse block, about how many entries each row stores."""

    def cells(self, term: Term) -> Array:
        """Those of all rows."""
        return self.reader(term)(slice(None))

    def take(self, positions: Int[np.ndarray, " rows"]) -> "Source":
        return _Taken(self, positions)

    def cells_in_a_row(self, terms: Iterable[Term]) -> float:
        """How many the terms store, on average."""
        return sum(self.row_lengths(t).mean() if t.sparse and self.num_rows else t.width for t in terms)

    def chunks(
        self, terms: Iterable[Term], per_cell: float = 1, per_row: float = 0, room: int = CELLS
    ) -> list[slice]:
        """Chunks for work that holds so many numbers for each cell and each row, and `room` in all."""
        return row_chunks(self.num_rows, per_cell * self.cells_in_a_row(terms) + per_row, room)


@dataclass(frozen=True, eq=False)
class _Taken(Source):
    whole: Source
    positions: Int[np.ndarray, " rows"]
    held: dict[Hashable, Array] = field(default_factory=dict)

    @property
    def num_rows(self) -> int:
        return len(self.positions)

    def reader(self, term: Term) -> Reader:
        if (key := term.encoding) not in self.held:
            read = self.whole.reader(term)
            if self.num_rows * self.cells_in_a_row([term]) > HELD_CELLS:
                return lambda rows: read(self.positions[rows])
            self.held[key] = read(self.positions)
        return self.held[key].__getitem__

    def row_lengths(self, term: Term) -> np.ndarray:
        return self.whole.row_lengths(term)[self.positions]


@dataclass(frozen=True, eq=False)
class Rows(Batch):
    """Labelled rows, whose cells each term reads as it needs them."""

    x: Source
    groups: Int[np.ndarray, " rows"] | None = None  # rows with the same number are left out together

    def take(self, positions: Int[np.ndarray, " rows"]) -> Self:
        some = self.part(self.x.take(positions), positions)
        groups = None if self.groups is None else self.groups[positions]
        return type(self)(some.x, some.y, some.weight, self.num_classes, some.unit, groups)

    def count(self, terms: Sequence[Term], exact_ranges: bool = True) -> tuple[Term, ...]:
        """The terms, with the statistics of these rows. Every weight is positive.

        Ranges that only bound fills need not be exact, which in a large table would add a third to the time.
        """
        is_large = len(self.y) > 2**16 and len(self.y) * sum(term.width for term in terms) > 2**22
        return tuple(self._counted(term, 32 if is_large and not exact_ranges else 1) for term in terms)

    def _counted(self, term: Term, step: int) -> Term:
        read = self.x.reader(term)

        def of_chunk(rows: slice) -> Term:
            batch = self.part(read(rows), rows)
            if step == 1 or not term.conjugate:
                return term.counted(batch)
            return replace(term, statistics=term.count(batch), range=None)

        if not term.conjugate:  # medians and kernels do not add up
            return of_chunk(slice(None))
        # A chunk's cells must outnumber its statistics, or adding those up would take the time.
        sets = self.num_classes * term.num_slots
        size = sets * _largest_statistic(term)
        _check_room(term, self.num_classes, size)
        # The default kernel holds each row's share in every class and stratum.
        has_kernel = isinstance(term.family, Broadcasting) and (term.sparse or not term.family.joint)
        per_row = sets if term.num_slots > 1 and not has_kernel else 0
        room = max(COUNTED_CELLS, 2 * size, min(16 * size, 8 * COUNTED_CELLS) * (term.num_slots > 1))
        parts: list[Term] = []
        for part in map_chunks(of_chunk, self.x.chunks([term], per_row=per_row, room=room)):
            parts.append(part)
            if len(parts) * size > 2**15:  # small ones are added up many at a time
                parts = [Term.plus(*parts)]
        whole = Term.plus(*parts)
        return (
            whole if step == 1 else replace(whole, range=term.range_of(read(np.arange(0, len(self.y), step))))
        )


def _largest_statistic(term: Term) -> int:
    """How many numbers it has for each class."""
    is_shares = term.stratum == term.columns[0]  # its levels are the strata
    lengths = {"columns": term.width, "levels": 1 if is_shares else len(term.first.level_labels or "?")}
    sizes = (math.prod(lengths.get(axis, 1) for axis in axes) for axes in term.family.axes.values())
    largest = max(sizes, default=1)
    return max(largest, term.width) if term.family.joint else largest * term.width


def _check_room(term: Term, num_classes: int, size: int) -> None:
    """Classes multiply columns and levels, so a table can be within every limit and still too large."""
    if (needed := 8 * size * max(term.family._footprint, 20 * (term.num_slots > 1))) < 10**9:
        return
    from bayesnb.numerics.memory import memory_limit  # small fits do without psutil

    if needed > (memory := memory_limit()):
        which = f"column {quote(term.first.name)}" + f" and {term.width - 1:,} more" * (len(term.columns) > 1)
        strata = f" and {term.num_slots - 1:,} strata" * (term.num_slots > 1)
        raise ValueError(
            f"{type(term.family).__name__} for {which}, in {num_classes:,} classes{strata}, would take about "
            f"{needed / 1e9:,.0f} GB, and this process may have {memory / 1e9:,.1f}. "
            f"Give it fewer columns, or pool rare levels, {'strata' if strata else 'words'} or classes."
        )
