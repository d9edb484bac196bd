"""What the joint views read of a sample: the features of its dense columns, and each block of counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.scoring import score
from bayesnb.numerics.cells import as_floats
from bayesnb.numerics.chunks import row_chunks
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.salience import RELEVANT, salience_of
from bayesnb.pooling.sample import Sample
from bayesnb.terms.term import Term
from bayesnb.terms.views.base import Points, Salience
from bayesnb.terms.views.features import MAX_LEVELS, Features, Places, has_features, places_of
from bayesnb.terms.views.stack import trust

MAX_FEATURES = 256
GROUP_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Panel:
    """The sample's rows, as some views read them."""

    rows: Points
    folds: Int[np.ndarray, " rows"] | None  # where groups must be left out together
    source: int | None = None  # the term of counts; None for features
    features: Features | None = None
    places: Places = ()
    salience: Salience | None = None
    trust: Float[np.ndarray, "sample 1"] | float = 1.0
    note: str = ""


@dataclass(frozen=True, eq=False)
class Panels:
    """Each is made when a view first asks for it."""

    learned: Learned
    sample: Sample
    seed: int

    @cached_property
    def of_counts(self) -> list[Panel]:
        counts = [(j, t) for j, t in enumerate(self.learned.fit.terms) if t.generative and t.reads_counts]
        return [Panel(self._rows(self.sample.cells(term)), self._folds, j) for j, term in counts]

    @cached_property
    def of_features(self) -> list[Panel]:
        """One, of the columns that gain most if there are too many; or none, if no dense column varies."""
        learned, weight = self.learned, self.sample.weight
        used, passed_over = _most_telling(learned.fit.terms, self.sample, self._ranks)
        if not used:
            return []
        columns, cells = [own.column for own in used], np.stack([own.cells for own in used], 1)
        features = Features.of(cells, weight, [own.is_level for own in used])
        x, present = features((cells - features.high) - features.low)
        rows = self._rows(features.with_donors(x, present, weight, np.random.default_rng([self.seed, 2])))
        salience = salience_of(rows, features.column, learned.gain[columns], learned.inclusion[columns])
        note = f"reads the {len(used)} most telling of {len(used) + passed_over:,} columns" * bool(
            passed_over
        )
        places, trusted = places_of(learned.fit.terms, columns), trust(present, salience.shares)
        return [Panel(rows, self._folds, None, features, places, salience, trusted, note)]

    @cached_property
    def _folds(self) -> Int[np.ndarray, " sample"] | None:
        sample = self.sample
        return None if sample.groups is None else sample.folds(GROUP_FOLDS).argmax(0)[sample.positions]

    @property
    def _ranks(self) -> Int[np.ndarray, " columns"]:
        """By gain, or by name for what looks like noise: the luckiest of that would flatter every view."""
        gain = np.where(self.learned.inclusion >= RELEVANT, self.learned.gain.round(9), -np.inf)
        return np.lexsort((np.array([str(name) for name in self.learned.fit.schema.names]), -gain)).argsort()

    @cached_property
    def _difficulty(self) -> Float[np.ndarray, " sample"]:
        """How wrong and how unsure the calibrated score is of each row. No row's is near 0."""
        fit, sample = replace(self.learned.fit, class_prior=None), self.sample
        proba = np.exp(score(fit, sample.rows.x, "log_proba"))
        doubt = 2 - proba[np.arange(len(proba)), sample.y] - proba.max(1)
        return doubt + np.average(doubt, weights=sample.weight) / 4 + 1e-6

    def _rows(self, x: Any) -> Points:
        sample = self.sample
        return Points(
            x=x,
            y=sample.y,
            weight=sample.weight,
            twins=sample.weight * (1 - 1 / sample.independent.clip(1)),
            difficulty=self._difficulty,
            uniform=1 - np.random.default_rng(self.seed).random(len(sample.y)),
            num_classes=sample.batch.num_classes,
        )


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


def _most_telling(terms: Sequence[Term], sample: Sample, rank: np.ndarray) -> tuple[list[_Column], int]:
    """The columns that vary and that there is room for, in the terms' order; and how many found no room."""
    dense = [
        (term, cell)
        for term in filter(has_features, terms)
        for cell in np.flatnonzero(term.informative).tolist()
        if term.families[cell].reads in ("numbers", "levels")
    ]
    best = np.argsort([rank[term.columns[cell]] for term, cell in dense])[:MAX_FEATURES]
    wanted: dict[Term, list[int]] = {}
    for term, cell in (dense[j] for j in np.sort(best)):
        wanted.setdefault(term, []).append(cell)
    read = [column for term, cells in wanted.items() for column in _read(term, cells, sample)]
    ranked = [read[j] for j in best.argsort().argsort()]
    fitting = set(ranked[: np.searchsorted(np.cumsum([own.width for own in ranked]), MAX_FEATURES, "right")])
    return [own for own in read if own in fitting and own.width], len(dense) - len(fitting)


def _read(term: Term, cells: list[int], sample: Sample) -> list[_Column]:
    read, chunks = sample.batch.x.reader(term), row_chunks(len(sample.y), term.width, 2**22)
    x = np.concatenate([as_floats(read(sample.positions[rows])[:, cells]) for rows in chunks])
    return [
        _Column(term.columns[cell], own, term.families[cell].reads == "levels")
        for cell, own in zip(cells, x.T, strict=True)
    ]
