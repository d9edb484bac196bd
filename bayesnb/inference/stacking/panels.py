"""What the joint views read of a sample: the features of its dense columns, and each block of counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.calibration import Learned, Subsample
from bayesnb.inference.stacking.salience import salience_of
from bayesnb.numerics.cells import as_floats
from bayesnb.terms import Term
from bayesnb.views.base import Rows, Salience
from bayesnb.views.features import MAX_LEVELS, Features, Places, has_features, places_of

MAX_FEATURES = 256
BY_CHANCE = 0.05  # a row expected this often among the others has twins, and a rarer one has copies


@dataclass(frozen=True, eq=False)
class Panel:
    """The sample's distinct rows, as some views read them."""

    rows: Rows
    row_of: Int[np.ndarray, " sample"]
    groups: Int[np.ndarray, " rows"] | None
    source: int | None = None  # the term of counts; None for features
    features: Features | None = None
    places: Places = ()
    salience: Salience | None = None
    present: Float[np.ndarray, "sample 1"] | float = 1.0  # the share of the salience that a row has cells for
    note: str = ""

    @classmethod
    def of_counts(cls, learned: Learned, sample: Subsample, source: int, seed: int) -> Self:
        x = sample.cells(learned.fit.terms[source])
        return cls(*_distinct(x, np.zeros(x.shape[0]), sample, seed), source)

    @classmethod
    def of_features(cls, learned: Learned, sample: Subsample, seed: int) -> Self | None:
        """Of the columns that gain most, if there are too many. None if no dense column varies."""
        terms = learned.fit.terms
        varying = [own for own in _columns(terms, sample) if own.width]
        ranked = sorted(varying, key=lambda own: -learned.gain[own.column])
        fitting = set(
            ranked[: np.searchsorted(np.cumsum([own.width for own in ranked]), MAX_FEATURES, "right")]
        )
        used = [own for own in varying if own in fitting]
        if not used:
            return None
        columns, cells = [own.column for own in used], np.stack([own.cells for own in used], 1)
        features = Features.of(cells, sample.weight, [own.is_level for own in used])
        x, present = features((cells - features.high) - features.low)
        chance = sum(_log_share(own.cells, sample.weight) for own in used)
        rows, row_of, groups = _distinct(x, np.exp(chance), sample, seed)
        salience = salience_of(rows, features.column, learned.gain[columns], learned.relevance[columns])
        note = f"reads the {len(used)} most telling of {len(varying):,} columns" * (len(used) < len(varying))
        places, share = places_of(terms, columns), present @ salience.shares[:, None]
        return cls(rows, row_of, groups, None, features, places, salience, share, note)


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


def _columns(terms: Sequence[Term], sample: Subsample) -> Iterator[_Column]:
    for term in filter(has_features, terms):
        cells = as_floats(sample.cells(term)).T
        for column, own, family in zip(term.columns, cells, term.families, strict=True):
            if family.reads in ("numbers", "levels"):
                yield _Column(column, own, family.reads == "levels")


def _log_share(cells: np.ndarray, weight: np.ndarray) -> Float[np.ndarray, " sample"]:
    """Of the rows that hold each cell's value."""
    value = np.unique(cells, return_inverse=True)[1]
    return np.log(np.bincount(value, weight) / weight.sum())[value]


def _distinct(x: Any, chance: np.ndarray, sample: Subsample, seed: int) -> tuple[Rows, np.ndarray, Any]:
    """Equal rows become one of their whole weight, so that weight 2 is the row twice.

    `chance` is a row's probability if columns were independent. Where that explains its twins, new rows will
    have twins too, and they stay when it is left out. Otherwise they are copies, and must not vouch for it.
    """
    rng, y, groups = np.random.default_rng(seed), sample.y, sample.groups
    keys = np.c_[(x * rng.normal(size=x.shape[1])).sum(1), y, y if groups is None else groups]
    _, first, row_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    # Rare classes come early, since some views keep only the first rows.
    lots = np.empty(len(first))
    lots[first.argsort()] = rng.random(len(first))
    order = np.argsort(lots * np.bincount(y[first])[y[first]] ** 0.5)
    first, row_of = first[order], order.argsort()[row_of.ravel()]
    weight = np.bincount(row_of, sample.weight)
    count = np.bincount(row_of, sample.batch.weights[sample.positions])
    kept = weight * (1 - 1 / count.clip(1)) * (chance[first] * len(first) > BY_CHANCE)
    rows = Rows(x[first], y[first], weight, kept, sample.batch.num_classes)
    return rows, row_of, None if groups is None else groups[first]
