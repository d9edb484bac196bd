"""How much each feature matters: by what its column gains alone or with a partner, shared among copies."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.numerics.functions import divide
from bayesnb.pooling.features import RELEVANT
from bayesnb.terms.views.base import Points, Salience

BENEFIT_OF_DOUBT = 0.02  # the relevance left to any column, from which a view may raise it
COPY = 16  # the power of a squared correlation that counts as a copy: 0.99 makes 0.7 of one


def salience_of(
    rows: Points, column: Int[np.ndarray, " features"], gain: np.ndarray, relevance: np.ndarray
) -> Salience:
    """`gain` and `relevance` are each column's, by itself."""
    in_pairs = np.full(len(gain), -np.inf)
    np.maximum.at(in_pairs, column, _gain_in_pairs(rows))
    gain, relevance = (
        np.maximum(gain, in_pairs)[column],
        np.maximum(relevance, special.expit(in_pairs))[column],
    )
    covariance = (rows.x.T * rows.weight) @ rows.x / rows.weight.sum()
    variance = np.diag(covariance)
    copies = (divide(covariance**2, np.outer(variance, variance)) ** COPY).sum(1).clip(1)
    squares = ((gain.clip(0) + 1) ** 0.5 * relevance**2 + BENEFIT_OF_DOUBT) / copies
    scale = np.sqrt(squares / (2 * squares @ variance))
    return Salience(column, scale, relevance >= min(RELEVANT, relevance.max()), 2 * scale**2 * variance)


def _gain_in_pairs(rows: Points) -> Float[np.ndarray, " features"]:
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
