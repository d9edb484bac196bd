"""A sample's most telling columns as features, for whatever reads several columns at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.families.levels.categorical import is_monotone
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import as_floats
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.sample import Sample
from bayesnb.terms.term import Term
from bayesnb.terms.views.features import MAX_LEVELS, Features, Places, has_features, places_of

RELEVANT = 0.3  # the probability of inclusion from which a column is not taken for noise


@dataclass(frozen=True, eq=False)
class Design:
    """The design matrix of a sample. A gap is filled by the cell of a like row."""

    features: Features
    columns: Int[np.ndarray, " columns"]  # in the schema
    places: Places
    x: Float[np.ndarray, "sample features"]
    present: Bool[np.ndarray, "sample features"]
    passed_over: int  # columns that found no room

    @classmethod
    def of(cls, learned: Learned, sample: Sample, most: int, seed: int) -> Self | None:
        """Of at most so many features. None if no dense column varies."""
        terms = learned.fit.terms
        used, passed_over = _most_telling(terms, sample, _ranks(learned), most)
        if not used:
            return None
        columns, cells = [own.column for own in used], np.stack([own.cells for own in used], 1)
        features = Features.of(cells, sample.weight, [own.is_level for own in used])
        x, present = features((cells - features.high) - features.low)
        x = features.with_donors(x, present, sample.weight, np.random.default_rng([seed, 2]))
        return cls(features, np.array(columns), places_of(terms, columns), x, present, passed_over)

    @classmethod
    def of_traced(cls, terms: Sequence[Term], batch: Batch, gain: Array, most: int) -> Self | None:
        """From each term's cells, and each column's gain. None if no dense column has numbers or levels."""
        used = [term for term in terms if has_features(term) and term.family.reads in ("numbers", "levels")]
        if not used:
            return None
        columns = [column for term in used for column in term.columns]
        cells = jnp.hstack([x for term, x in zip(terms, batch.x, strict=True) if term in used])
        num_levels = [len(getattr(term.family, "levels", ())) for term in used for _ in term.columns]
        weight = batch.weights * batch.shares.sum(1)
        features = Features.of_traced(cells, weight, num_levels, gain[np.array(columns)], most)
        return cls(
            features, np.array(columns), places_of(terms, columns), *features(cells - features.high), 0
        )


def _ranks(learned: Learned) -> Int[np.ndarray, " columns"]:
    """By gain, or by name for what looks like noise: the luckiest of that would flatter every view."""
    gain = np.where(learned.inclusion >= RELEVANT, learned.gain.round(9), -np.inf)
    return np.lexsort((np.array([str(name) for name in learned.fit.schema.names]), -gain)).argsort()


@dataclass(frozen=True, eq=False)
class _Column:
    column: int
    cells: Float[np.ndarray, " sample"]
    is_level: bool

    @cached_property
    def width(self) -> int:
        """How many features it makes."""
        values = len(np.unique(self.cells[~np.isnan(self.cells)]))
        return min(values, MAX_LEVELS) if self.is_level and values > 2 else int(values > 1)


def _most_telling(
    terms: Sequence[Term], sample: Sample, rank: np.ndarray, most: int
) -> tuple[list[_Column], int]:
    """The columns that vary and that there is room for, in the terms' order; and how many found no room."""
    dense = [
        (term, cell)
        for term in filter(has_features, terms)
        for cell in np.flatnonzero(term.informative).tolist()
        if term.families[cell].reads in ("numbers", "levels")
        and not is_monotone(term.families[cell])  # what reads it with other columns could turn its odds back
    ]
    best = np.argsort([rank[term.columns[cell]] for term, cell in dense])[:most]
    wanted: dict[Term, list[int]] = {}
    for term, cell in (dense[j] for j in np.sort(best)):
        wanted.setdefault(term, []).append(cell)
    read = [column for term, cells in wanted.items() for column in _read(term, cells, sample)]
    ranked = [read[j] for j in best.argsort().argsort()]
    fitting = set(ranked[: np.searchsorted(np.cumsum([own.width for own in ranked]), most, "right")])
    return [own for own in read if own in fitting and own.width], len(dense) - len(fitting)


def _read(term: Term, cells: list[int], sample: Sample) -> list[_Column]:
    read, chunks = sample.batch.x.reader(term), row_chunks(len(sample.y), term.width, 2**22)
    x = np.concatenate([as_floats(read(sample.positions[rows])[:, cells]) for rows in chunks])
    return [
        _Column(term.columns[cell], own, term.families[cell].reads == "levels")
        for cell, own in zip(cells, x.T, strict=True)
    ]
