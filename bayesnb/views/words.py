"""Ridge regression on a text's words, so that words which go together share their evidence.

A text is the square roots of its words' shares: a vector of length 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.densities.sparse import damper, sum_stored
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.views.base import LeftOut, Rows, View
from bayesnb.views.regression import amplitude, regress

MAX_TEXTS = 4096  # the fit is cubic in them
NOISE = 0.3


@dataclass(frozen=True, eq=False)
class Ridge:
    noise: float
    mean: Float[np.ndarray, " classes"]
    bar: float


@pytree
class Words(View):
    name = "words"
    reads_counts = True

    coefficients: Float[Array, "words classes"]
    doubt: Float[Array, " words"]  # the share of a coefficient's prior variance that is left
    amplitude: Float[Array, " classes"]  # that prior variance

    @classmethod
    def priors(cls, rows: Rows, salience: None) -> list[Ridge]:
        return [Ridge(NOISE * rows.weight.mean(), rows.class_shares, rows.bar(MAX_TEXTS))]

    @classmethod
    def fit(cls, rows: Rows, priors: Sequence[Ridge]) -> list[tuple[Self, LeftOut]]:
        (prior,), left_out = priors, np.empty((len(rows), rows.num_classes))
        kept = rows[inside := rows.clearing(prior.bar)]
        texts, kernel = _unit(kept.x), np.empty((len(kept), len(kept)))
        by_word = texts.T.tocsr()
        for chunk in row_chunks(len(kept), len(kept)):
            kernel[chunk] = (texts[chunk] @ by_word).toarray()
        coefficients, left_out[inside] = regress(kernel, kept, prior.noise, prior.mean)
        view = cls(
            coefficients=by_word @ coefficients,
            doubt=prior.noise / (prior.noise + by_word.power(2) @ kept.weight),
            amplitude=amplitude(coefficients, kept, prior.mean),
        )
        left_out[~inside] = _unit(rows.x[~inside]) @ view.coefficients
        return [(view, left_out)]

    @property
    def width(self) -> int:
        return len(self.amplitude)

    def score(self, x: Array) -> Array:
        def term(words: Array, counts: Array) -> Array:
            xp = namespace(counts)
            there = (counts > 0) & (counts < xp.inf)
            return (there * xp.sqrt(xp.where(there, counts, 1)))[:, None] * self.coefficients[words]

        return sum_stored(term, x) * damper(x, 0.5)

    def variance(self, x: scipy.sparse.csr_array) -> np.ndarray:
        """As if the coefficients were independent."""
        return (_unit(x).power(2) @ self.doubt)[:, None] * self.amplitude


def _unit(counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(counts.astype(float).sqrt().multiply(damper(counts, 0.5)))
