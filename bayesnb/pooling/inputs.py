"""What the joint views read of a sample: the features of its dense columns, and each block of counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.methods import Stacked
from bayesnb.numerics.functions import divide
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.features import RELEVANT, Design
from bayesnb.pooling.sample import Sample
from bayesnb.terms.views.base import Examples, Relevance
from bayesnb.terms.views.features import Features, Places
from bayesnb.terms.views.stack import completeness

MAX_FEATURES = 256
GROUP_FOLDS = 5
LEAST_RELEVANCE = 0.02  # left to any column, from which a view may raise it
COPY = 16  # the power of a squared correlation that counts as a copy: 0.99 makes 0.7 of one


@dataclass(frozen=True, eq=False)
class Inputs:
    """The sample's rows, as some views read them."""

    rows: Examples
    folds: Int[np.ndarray, " rows"] | None  # where groups must be left out together
    source: int | None = None  # the term of counts; None for features
    features: Features | None = None
    places: Places = ()
    completeness: Float[np.ndarray, "sample 1"] | float = 1.0
    note: str = ""


def inputs_of_counts(learned: Learned, sample: Sample, method: Stacked) -> list[Inputs]:
    counts = [(j, term) for j, term in enumerate(learned.fit.terms) if term.generative and term.reads_counts]
    cells = ((j, term.own_cells(sample.cells(term))) for j, term in counts)
    return [Inputs(_examples(x, sample, method), _folds(sample), j) for j, x in cells]


def inputs_of_features(learned: Learned, sample: Sample, method: Stacked) -> list[Inputs]:
    """One, of the columns that gain most if there are too many; or none, if no dense column varies."""
    if (design := Design.of(learned, sample, MAX_FEATURES, method.seed)) is None:
        return []
    rows, columns, features = _examples(design.x, sample, method), design.columns, design.features
    rows = replace(
        rows, relevance=relevance_of(rows, features.column, learned.gain[columns], learned.inclusion[columns])
    )
    note = f"reads the {len(columns)} most telling of {len(columns) + design.passed_over:,} columns"
    complete = completeness(design.present, rows.relevance.shares)
    return [
        Inputs(rows, _folds(sample), None, features, design.places, complete, note * bool(design.passed_over))
    ]


def _folds(sample: Sample) -> Int[np.ndarray, " sample"] | None:
    return None if sample.groups is None else sample.folds(GROUP_FOLDS).argmax(0)[sample.positions]


def _examples(x: Any, sample: Sample, method: Stacked) -> Examples:
    return Examples(
        x=x,
        y=sample.y,
        weight=sample.weight,
        taken=sample.weight / sample.independent.clip(1),
        num_classes=sample.batch.num_classes,
        least_rows=method.least_rows,
        seed=method.seed,
        relevance=Relevance(*np.zeros((4, 0))),
    )


def relevance_of(
    rows: Examples, column: Int[np.ndarray, " features"], gain: np.ndarray, inclusion: np.ndarray
) -> Relevance:
    """By what a feature's column gains, alone or with a partner. Copies share it.

    `gain` and `inclusion` are each column's, by itself.
    """
    in_pairs = np.full(len(gain), -np.inf)
    np.maximum.at(in_pairs, column, _gain_in_pairs(rows))
    gain, inclusion = np.maximum(gain, in_pairs), np.maximum(inclusion, special.expit(in_pairs))
    covariance = (rows.x.T * rows.weight) @ rows.x / rows.weight.sum()
    variance = np.diag(covariance)
    copies = (divide(covariance**2, np.outer(variance, variance)) ** COPY).sum(1).clip(1)
    squares = ((gain.clip(0) + 1) ** 0.5 * inclusion**2 + LEAST_RELEVANCE)[column] / copies
    scale = np.sqrt(squares / (2 * squares @ variance))
    relevant = inclusion[column] >= min(RELEVANT, inclusion.max())
    return Relevance(column, scale, relevant, 2 * scale**2 * variance)


def _gain_in_pairs(rows: Examples) -> Float[np.ndarray, " features"]:
    """The most that a feature's product with another says of the class, in nats beyond the luckiest pair's.

    Two columns that tell only together, as in an exclusive or, gain nothing alone.
    """
    members = [rows.x[rows.y == c] for c in np.unique(rows.y)]
    residuals, width = [x - x.mean(0) for x in members], rows.x.shape[1]
    total, between, squares = np.zeros((3, width, width))
    for own in residuals:
        products = own.T @ own
        total, between, squares = (
            total + products,
            between + products**2 / len(own),
            squares + own.T**2 @ own**2,
        )
    centre, df = total**2 / len(rows), max(len(members) - 1, 1)
    ratio = divide(len(rows) * (between - centre), df * (squares - centre) + 1e-9).clip(1)  # χ² / df
    np.fill_diagonal(ratio, 1)
    return df / 2 * (ratio - 1 - np.log(ratio)).max(1) - 2 * np.log(width + 1)  # by Chernoff's bound
