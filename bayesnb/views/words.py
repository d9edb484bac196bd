"""Ridge regression on a text's words, so that words which go together share their evidence.

A text is the square roots of its words' shares: a vector of length 1.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.densities.sparse import damper, sum_stored
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.views.base import LeftOut, Rows, View
from bayesnb.views.regression import regress

MAX_TEXTS = 4096  # the fit is cubic in them
NOISE = 0.3
GAIN = 5.0  # from a difference of probabilities to about one of log odds


@pytree
class Words(View):
    name = "words"
    reads_counts = True

    coefficients: Float[Array, "words classes"]
    doubt: Float[Array, " words"]  # the share of a coefficient's prior variance that is left
    amplitude: Float[Array, " classes"]  # that prior variance

    @classmethod
    def priors(cls, rows: Rows, salience: None) -> list[tuple[float, np.ndarray]]:
        kept = rows[:MAX_TEXTS]
        return [(NOISE * kept.weight.mean(), kept.class_shares)]

    @classmethod
    def fit(cls, rows: Rows, priors: Sequence[Any]) -> list[tuple[Self, LeftOut]]:
        ((noise, mean),), kept = priors, rows[:MAX_TEXTS]
        texts, kernel = _unit(kept.x), np.empty((len(kept), len(kept)))
        by_word = texts.T.tocsr()
        for chunk in row_chunks(len(kept), len(kept)):
            kernel[chunk] = (texts[chunk] @ by_word).toarray()
        coefficients, left_out = regress(kernel, kept, noise, mean)
        view = cls(
            coefficients=GAIN * (by_word @ coefficients),
            doubt=noise / (noise + by_word.power(2) @ kept.weight),
            amplitude=GAIN**2 * (coefficients * (kept.labels - mean)).mean(0).clip(0),
        )
        return [(view, np.concatenate([GAIN * left_out, _unit(rows.x[MAX_TEXTS:]) @ view.coefficients]))]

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
