"""Folds of a table's rows, and the fit that the other rows would have given."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference import sampling
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import Reader, Source, count
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array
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


def group_folds(batch: Batch, groups: Int[np.ndarray, " rows"], seed: int) -> Int[np.ndarray, " rows"]:
    """Each row's fold. Groups are shuffled, sorted by their labels and dealt in turn, so folds are alike."""
    group = np.unique(groups, return_inverse=True)[1]
    label = np.bincount(group, batch.y * batch.weights) / np.bincount(group, batch.weights)
    order = np.lexsort([np.random.default_rng(seed).random(len(label)), label.round(9)])
    return np.argsort(order)[group] % NUM_FOLDS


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


def design_effect(
    y: Int[np.ndarray, " rows"], weight: Float[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    """How many rows of its group say as much as one independent row: Kish's 1 + (size - 1) · agreement.

    The agreement is Fleiss's kappa over pairs of rows in one group: 1 if each group has a single label.
    """

    def pairs(codes: np.ndarray) -> float:
        return float((np.bincount(np.unique(codes, return_inverse=True)[1], weight) ** 2).sum() - themselves)

    themselves = weight @ weight.clip(max=1)
    within, chance = pairs(groups), pairs(y) / max(pairs(0 * y), 1e-9)
    if within < 1e-9 * themselves or chance > 1 - 1e-9:
        return np.ones(len(y))
    agreement = (pairs(groups * (y.max() + 1) + y) / within - chance) / (1 - chance)
    return 1 + (np.bincount(groups, weight)[groups] - 1).clip(0) * np.clip(agreement, 0, 1)
