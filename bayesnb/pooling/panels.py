"""What the joint views read of a sample: the features of its dense columns, and each block of counts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.scoring import score
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.features import Design
from bayesnb.pooling.salience import salience_of
from bayesnb.pooling.sample import Sample
from bayesnb.terms.views.base import Points, Salience
from bayesnb.terms.views.features import Features, Places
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
        if (design := Design.of(self.learned, self.sample, MAX_FEATURES, self.seed)) is None:
            return []
        rows, columns, features = self._rows(design.x), design.columns, design.features
        salience = salience_of(
            rows, features.column, self.learned.gain[columns], self.learned.inclusion[columns]
        )
        note = f"reads the {len(columns)} most telling of {len(columns) + design.passed_over:,} columns"
        note, trusted = note if design.passed_over else "", trust(design.present, salience.shares)
        return [Panel(rows, self._folds, None, features, design.places, salience, trusted, note)]

    @cached_property
    def _folds(self) -> Int[np.ndarray, " sample"] | None:
        sample = self.sample
        return None if sample.groups is None else sample.folds(GROUP_FOLDS).argmax(0)[sample.positions]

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
