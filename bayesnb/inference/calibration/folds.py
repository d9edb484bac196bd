"""Folds of a table's rows, and the fit that the other rows would have given."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Int

from bayesnb.inference import sampling
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import Reader, Source, count
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide
from bayesnb.terms import Term

NUM_FOLDS = 10


@dataclass(frozen=True, eq=False)
class SomeRows:
    """A `Source` for some rows of another."""

    whole: Source
    positions: Int[np.ndarray, " rows"]

    @property
    def num_rows(self) -> int:
        return len(self.positions)

    def reader(self, term: Term) -> Reader:
        read = self.whole.reader(term)
        return lambda rows: read(self.positions[rows])

    def row_lengths(self, term: Term) -> np.ndarray:
        return self.whole.row_lengths(term)[self.positions]


@dataclass(frozen=True, eq=False)
class Remembered:
    """A `Source` of few rows that are read again and again, as refitting does."""

    whole: Source
    _cells: dict[Hashable, Array] = field(default_factory=dict)

    @property
    def num_rows(self) -> int:
        return self.whole.num_rows

    def reader(self, term: Term) -> Reader:
        by_labels = term.family.reads in ("levels", "text", "parts")
        if (
            key := (term.family.reads, term.sparse, term.blocks if by_labels else term.columns)
        ) not in self._cells:
            self._cells[key] = self.whole.reader(term)(slice(None))
        return self._cells[key].__getitem__

    def row_lengths(self, term: Term) -> np.ndarray:
        return self.whole.row_lengths(term)


def rows_of(batch: Batch, positions: Int[np.ndarray, " rows"]) -> Batch:
    return batch.part(SomeRows(batch.x, positions), positions)


def group_folds(
    groups: Int[np.ndarray, " rows"], order: Int[np.ndarray, " some"], num_folds: int = NUM_FOLDS
) -> Int[np.ndarray, " rows"]:
    """Each row's fold. Groups are dealt in turn, by their rows' mean place in this order."""
    group = np.unique(groups, return_inverse=True)[1]
    total, size = (np.bincount(group[order], own, group.max() + 1) for own in (np.arange(len(order)), None))
    return np.argsort(divide(total, size, -1), kind="stable").argsort()[group] % num_folds


def without_each(fit: Fit, batch: Batch, folds: Int[np.ndarray, " rows"]) -> Iterator[tuple[Fit, int]]:
    """For each fold, the fit of all the others. Statistics that add up take one pass over the rows."""
    adding, numbers = [term for term in fit.terms if term.conjugate], np.unique(folds).tolist()
    parts = {fold: count(rows_of(batch, np.flatnonzero(folds == fold)), adding) for fold in numbers}
    for fold in numbers:
        rest = rows_of(batch, np.flatnonzero(folds != fold))
        by_term = zip(*(part for other, part in parts.items() if other != fold), strict=True)
        added = (replace(own[0], statistics=own[0].total([t.statistics for t in own])) for own in by_term)
        terms = tuple(next(added) if term.conjugate else count(rest, [term])[0] for term in fit.terms)
        yield sampling.sample(replace(fit, terms=terms, class_counts=rest.class_counts), rest), fold
