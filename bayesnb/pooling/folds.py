"""Folds of a table's rows, and the fit that the other rows would have given."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from bayesnb.inference.fit import Fit
from bayesnb.inference.sampling import run
from bayesnb.numerics.functions import divide
from bayesnb.terms.rows import Rows

NUM_FOLDS = 10


def group_folds(
    groups: Int[np.ndarray, " rows"], order: Int[np.ndarray, " some"], num_folds: int = NUM_FOLDS
) -> Int[np.ndarray, " rows"]:
    """Each row's fold. Groups are dealt in turn, by their rows' mean place in this order."""
    group = np.unique(groups, return_inverse=True)[1]
    total, size = (np.bincount(group[order], own, group.max() + 1) for own in (np.arange(len(order)), None))
    return np.argsort(divide(total, size, -1), kind="stable").argsort()[group] % num_folds


def without_each(fit: Fit, batch: Rows, folds: Int[np.ndarray, " rows"]) -> Iterator[tuple[Fit, int]]:
    """For each fold, the fit of all the others. Statistics that add up take one pass over the rows."""
    adding, numbers = [term for term in fit.terms if term.conjugate], np.unique(folds).tolist()
    parts = {fold: batch.take(np.flatnonzero(folds == fold)).count(adding) for fold in numbers}
    for fold in numbers:
        rest = batch.take(np.flatnonzero(folds != fold))
        by_term = zip(*(part for other, part in parts.items() if other != fold), strict=True)
        added = (replace(own[0], statistics=own[0].total([t.statistics for t in own])) for own in by_term)
        terms = tuple(next(added) if term.conjugate else rest.count([term])[0] for term in fit.terms)
        yield run.sample(replace(fit, terms=terms, class_counts=rest.class_counts), rest), fold
