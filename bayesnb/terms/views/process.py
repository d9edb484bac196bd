"""Gaussian-process regression on the classes' indicators: of the features, and of a text's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy import linalg

from bayesnb.families.counts.tokens import damper
from bayesnb.families.density import sum_stored
from bayesnb.numerics.chunks import map_chunks, one_blas_thread, row_chunks
from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.views.base import (
    NEAR,
    LeftOut,
    Points,
    Salience,
    View,
    as_anchors,
    product,
    squared_distances,
)

Kernel = Float[np.ndarray, "rows rows"]
GAIN = 5.0  # from a difference of probabilities to about one of log odds


@one_blas_thread()
def inverse_root(kernel: Kernel, noise: Float[np.ndarray, " rows"]) -> Kernel:
    """The lower triangle L with L' L the inverse of the kernel plus the noise. It overwrites the kernel."""
    kernel[np.diag_indices_from(kernel)] += noise
    root = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


def regress(
    kernel: Kernel, rows: Points, noise: float, mean: Float[np.ndarray, " classes"]
) -> tuple[Float[np.ndarray, "rows classes"], LeftOut]:
    """Each row's coefficients, and its left-out prediction. A row of weight w has 1 / w of the noise."""
    targets, root = GAIN * (rows.labels - mean), inverse_root(kernel, noise / rows.weight)
    coefficients, precision = root.T @ (root @ targets), np.einsum("ij,ij->j", root, root)
    # With the row wholly out, this is its residual and its doubt. Its twins then pull the prediction back.
    residuals, doubt = coefficients / precision[:, None], (1 / precision - noise / rows.weight).clip(0)
    return coefficients, targets - residuals * (noise / (noise + rows.twins * doubt))[:, None]


def amplitude(coefficients: np.ndarray, rows: Points, mean: np.ndarray) -> Float[np.ndarray, " classes"]:
    """The most likely prior variance of each class's score."""
    return (coefficients * GAIN * (rows.labels - mean)).mean(0).clip(0)


MAX_POINTS = 1200  # the fit is cubic in them
METRIC_ROWS, METRIC_STEPS = 400, 8


@dataclass(frozen=True, eq=False)
class Metric:
    scale: Float[np.ndarray, " features"]
    noise: float
    mean: Float[np.ndarray, " classes"]
    bar: float


@pytree
class Process(View):
    name = "process"

    scale: Float[Array, " features"]
    anchors: Float[Array, "features+2 points"]
    coefficients: Float[Array, "points classes"]
    noise: Float[Array, " points"]
    amplitude: Float[Array, " classes"]  # the prior variance of a score

    @classmethod
    def priors(cls, rows: Points, salience: Salience) -> list[Metric]:
        scale, noise = _learned_metric(rows.some(METRIC_ROWS), salience)
        return [Metric(scale, noise, rows.class_shares, rows.bar(MAX_POINTS))]

    @classmethod
    def fit(cls, rows: Points, priors: Sequence[Metric]) -> list[tuple[Self, LeftOut]]:
        (prior,), left_out = priors, np.empty((len(rows), rows.num_classes))
        inside = rows.clearing(prior.bar)
        kept, others = rows[inside], rows.x[~inside]
        anchors = as_anchors(points := kept.x * prior.scale)
        coefficients, left_out[inside] = regress(_kernel(points, anchors), kept, prior.noise, prior.mean)
        view = cls(
            scale=prior.scale,
            anchors=anchors,
            coefficients=coefficients,
            noise=prior.noise / kept.weight,
            amplitude=amplitude(coefficients, kept, prior.mean),
        )
        chunks = row_chunks(len(others), len(kept))
        left_out[~inside] = np.concatenate(list(map_chunks(lambda chunk: view.score(others[chunk]), chunks)))
        return [(view, left_out)]

    @property
    def width(self) -> int:
        return len(self.noise)

    def score(self, x: Array) -> Array:
        return product(_kernel(x * self.scale, self.anchors), self.coefficients)

    @cached_property
    def _inverse_root(self) -> np.ndarray:
        return inverse_root(_kernel(self.anchors[:-2].T / -2, self.anchors), self.noise)

    def variance(self, x: np.ndarray) -> np.ndarray:
        explained = ((_kernel(x * self.scale, self.anchors) @ self._inverse_root.T) ** 2).sum(
            1, keepdims=True
        )
        return (np.exp(-(NEAR**0.5)) - explained).clip(0) * self.amplitude


def _kernel(points: Array, anchors: Array) -> Array:
    squares = squared_distances(points, anchors)
    if in_jax(squares):
        return jnp.exp(-jnp.sqrt(jnp.abs(squares)))
    return np.exp(np.negative(np.sqrt(squares, out=squares), out=squares), out=squares)


def _learned_metric(rows: Points, salience: Salience) -> tuple[Float[np.ndarray, " features"], float]:
    """A few steps toward the most probable scale of each column, of all together, and of the noise.

    Their logarithms are normal about the salience. Leave-one-out cannot see that they were fitted to the
    row, so with fewer rows they are held closer. A step follows its slope's sign, and halves when that turns.
    """
    column = np.unique(salience.column, return_inverse=True)[1]
    spread, unit = 0.6 * (len(rows) / 500) ** 0.25, rows.weight.mean()
    targets = rows.labels - rows.labels.mean(0)
    # The classes' indicators are far from independent, so they count for fewer outputs than they are.
    outputs = max(int(np.count_nonzero(rows.class_counts)) - 1, 1) ** 0.5

    def metric(at: np.ndarray) -> tuple[np.ndarray, float]:
        return salience.scale * np.exp(spread * at[column] + at[-2]), unit * (
            NEAR + 0.1 * np.exp(1.5 * at[-1])
        )

    def slope(at: np.ndarray) -> np.ndarray:
        """Of the negative log posterior, with the amplitude at its best."""
        scale, noise = metric(at)
        points = rows.x * scale
        distances = np.sqrt(np.abs(squared_distances(points, as_anchors(points))))
        kernel = np.exp(-distances)
        root = inverse_root(kernel.copy(), noise / rows.weight)
        inverse = root.T @ root
        fitted = inverse @ targets
        in_kernel = (
            outputs / 2 * (inverse - len(rows) / (np.vdot(fitted, targets) + 1e-9) * fitted @ fitted.T)
        )
        pull = -in_kernel * kernel / distances
        by_feature = 2 * (pull.sum(1) @ points**2 - (points * (pull @ points)).sum(0))
        in_noise = 1.5 * (noise - unit * NEAR) * np.diag(in_kernel) @ (1 / rows.weight)
        return at + np.r_[spread * np.bincount(column, by_feature), by_feature.sum(), in_noise]

    at, last = np.zeros((2, column.max() + 3))
    step = np.full_like(at, 0.5)
    for _ in range(METRIC_STEPS):
        sign = np.sign(slope(at).round(9))
        step *= np.select([sign * last < 0, sign * last > 0], [0.5, 1.2], 1)
        at, last = at - sign * step, sign
    return metric(at)


# Ridge regression on a text's words, so that words which go together share their evidence. A text is the
# square roots of its words' shares: a vector of length 1.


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
    def priors(cls, rows: Points, salience: None) -> list[Ridge]:
        return [Ridge(NOISE * rows.weight.mean(), rows.class_shares, rows.bar(MAX_TEXTS))]

    @classmethod
    def fit(cls, rows: Points, priors: Sequence[Ridge]) -> list[tuple[Self, LeftOut]]:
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
