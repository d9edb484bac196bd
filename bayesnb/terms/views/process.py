"""Gaussian-process regression on the classes' indicators: of the features, and of a text's words.

Neither keeps statistics, since the products of all pairs of its basis functions would give the rows back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy import linalg

from bayesnb.families.counts.tokens import damper
from bayesnb.families.density import sum_stored
from bayesnb.numerics.cells import entry_rows, first_columns
from bayesnb.numerics.chunks import one_blas_thread, row_chunks
from bayesnb.numerics.functions import Array, in_jax, namespace, product
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.blocks import Block
from bayesnb.terms.views.base import (
    NEAR,
    Examples,
    LeftOut,
    View,
    as_anchors,
    class_shares,
    squared_distances,
)

Kernel = Float[np.ndarray, "rows rows"]
GAIN = 5.0  # from a difference of probabilities to about one of log odds


@one_blas_thread()
def inverse_root(kernel: Kernel, noise: Float[np.ndarray, " rows"] | float) -> Kernel:
    """The lower triangle L with L' L the inverse of the kernel plus the noise. It overwrites the kernel."""
    kernel[np.diag_indices_from(kernel)] += noise
    root = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


NUM_POINTS = 100, 500  # one for each row, within these bounds; prediction visits them all
METRIC_ROWS, METRIC_STEPS = 400, 8


@dataclass(frozen=True, eq=False)
class Metric:
    scale: Float[np.ndarray, " features"]
    noise: float  # a row of weight w has 1 / w of it
    mean: Float[np.ndarray, " classes"]
    inducing_points: Float[np.ndarray, "points features"]


@pytree
class Process(View):
    """On a subset of regressors, whose points are drawn from a normal with the features' covariance."""

    name = "process"

    scale: Float[Array, " features"]
    anchors: Float[Array, "features+2 points"]
    coefficients: Float[Array, "points classes"]
    noise: Float[Array, " points"]
    amplitude: Float[Array, " classes"]  # the prior variance of a score

    @classmethod
    def priors(cls, rows: Examples) -> list[Metric]:
        order = rows.feature_order
        x, shape = rows.x[:, order], (int(np.clip(len(rows), *NUM_POINTS)), len(order))
        root = np.linalg.cholesky(x.T @ x / len(x) + NEAR * np.eye(len(order)))
        points = (rows.rng.standard_normal(shape) @ root.T)[:, order.argsort()]
        return [
            Metric(*_learned_metric(rows[rows.some(METRIC_ROWS)]), class_shares(rows.class_counts), points)
        ]

    @classmethod
    def fit(cls, rows: Examples, priors: Sequence[Metric]) -> list[tuple[Self, LeftOut]]:
        (prior,) = priors
        anchors = as_anchors(points := prior.inducing_points * prior.scale)
        basis, targets = _kernel(rows.x * prior.scale, anchors), GAIN * (rows.indicators - prior.mean)
        weighted, among = basis * rows.weight[:, None] ** 0.5, _kernel(points, anchors)
        root = inverse_root(weighted.T @ weighted + prior.noise * among, NEAR * prior.noise)
        white = basis @ root.T
        solution = white.T @ (targets * rows.weight[:, None])
        fitted, leverage = white @ solution, (rows.taken * np.einsum("rp,rp->r", white, white))[:, None]
        view = cls(
            scale=prior.scale,
            anchors=anchors,
            coefficients=root.T @ solution,
            noise=np.full(len(points), prior.noise * len(points) / rows.weight.sum()),
            amplitude=np.average(targets**2, 0, rows.weight),
        )
        return [(view, (fitted - leverage * targets) / (1 - leverage))]

    @property
    def width(self) -> int:
        return len(self.noise)

    def score(self, x: Array) -> Array:
        return product(_kernel(x * self.scale, self.anchors), self.coefficients)

    def _inverse_root(self) -> Array:
        xp, kernel = namespace(self.anchors), _kernel(self.anchors[:-2].T / -2, self.anchors)
        return xp.linalg.inv(xp.linalg.cholesky(kernel + xp.diag(self.noise)))

    _kept_inverse_root = cached_property(_inverse_root)  # a traced one must not be kept

    def variance(self, x: Array) -> Array:
        """As if the rows lay evenly at the points."""
        root = self._inverse_root() if in_jax(self.anchors) else self._kept_inverse_root
        explained = (product(_kernel(x * self.scale, self.anchors), root.T) ** 2).sum(1, keepdims=True)
        return (math.exp(-(NEAR**0.5)) - explained).clip(0) * self.amplitude


def _kernel(points: Array, anchors: Array) -> Array:
    squares = squared_distances(points, anchors)
    if in_jax(squares):
        return jnp.exp(-jnp.sqrt(jnp.abs(squares)))
    return np.exp(np.negative(np.sqrt(squares, out=squares), out=squares), out=squares)


def _learned_metric(rows: Examples) -> tuple[Float[np.ndarray, " features"], float]:
    """A few steps toward the most probable scale of each column, of all together, and of the noise.

    Their logarithms are normal about the relevance's. Leave-one-out cannot see that they were fitted to the
    row, so with fewer rows they are held closer. A step follows its slope's sign, and halves when that turns.
    """
    column = np.unique(rows.relevance.column, return_inverse=True)[1]
    spread, unit = 0.6 * (len(rows) / 500) ** 0.25, rows.weight.mean()
    targets = rows.indicators - rows.indicators.mean(0)
    # The classes' indicators are far from independent, so they count for fewer outputs than they are.
    outputs = max(int(np.count_nonzero(rows.class_counts)) - 1, 1) ** 0.5

    def metric(at: np.ndarray) -> tuple[np.ndarray, float]:
        return rows.relevance.scale * np.exp(spread * at[column] + at[-2]), unit * (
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


@pytree
class Words(View):
    name = "words"
    reads_counts = True

    coefficients: Float[Array, "words classes"]
    variances: Float[Array, " words"]  # the share of a coefficient's prior variance that is left
    amplitude: Float[Array, " classes"]  # that prior variance

    @classmethod
    def priors(cls, rows: Examples) -> list[Ridge]:
        return [Ridge(NOISE * rows.weight.mean(), class_shares(rows.class_counts))]

    @classmethod
    def fit(cls, rows: Examples, priors: Sequence[Ridge]) -> list[tuple[Self, LeftOut]]:
        (prior,), inside = priors, rows.some(MAX_TEXTS)
        kept, kernel = rows[inside], np.empty((len(inside), len(inside)))
        # The coefficient of a word that few texts have would point to those texts.
        texts = _unit(kept.x).multiply((kept.x > 0).sum(0) >= rows.least_rows).tocsr()
        by_word, targets = texts.T.tocsr(), GAIN * (kept.indicators - prior.mean)
        for chunk in row_chunks(len(kept), len(kept)):
            kernel[chunk] = (texts[chunk] @ by_word).toarray()
        root = inverse_root(kernel, prior.noise / kept.weight)
        by_text, precision = root.T @ (root @ targets), np.einsum("ij,ij->j", root, root)
        view = cls(
            coefficients=by_word @ by_text,
            variances=prior.noise / (prior.noise + by_word.power(2) @ kept.weight),
            amplitude=(by_text * targets).mean(0).clip(0),
        )
        # These hold with a row wholly out. Its repeats then pull the prediction back.
        residuals, variance = (
            by_text / precision[:, None],
            (1 / precision - prior.noise / kept.weight).clip(0),
        )
        left_out, repeats = _unit(rows.x) @ view.coefficients, kept.weight - kept.taken
        left_out[inside] = targets - residuals * (prior.noise / (prior.noise + repeats * variance))[:, None]
        return [(view, left_out)]

    @property
    def width(self) -> int:
        return len(self.amplitude)

    def score(self, x: Array) -> Array:
        x = first_columns(x, len(self.variances))  # a row's stratum may follow
        return sum_stored(lambda words, counts: _roots(counts) * self.coefficients[words], x) * damper(x, 0.5)

    def by_entry(self, x: scipy.sparse.csr_array) -> Float[np.ndarray, "entries classes"]:
        """On the host: each stored count's part of the score."""
        return _roots(x.data) * self.coefficients[x.indices] * damper(x, 0.5)[entry_rows(x)]

    def variance(self, x: Array) -> Array:
        """As if the coefficients were independent."""
        x = first_columns(x, len(self.variances))
        squares = sum_stored(lambda words, counts: _roots(counts) ** 2 * self.variances[words, None], x)
        return squares * damper(x, 1) * self.amplitude

    def realigned(self, before: Block, after: Block) -> Self:
        """For a block that has more words. They say nothing."""
        if before.labels == after.labels:
            return self
        known = {word: j for j, word in enumerate(before.labels or ())}
        place = [known.get(word, -1) for word in after.labels or ()]
        coefficients = np.pad(self.coefficients, ((0, 1), (0, 0)))[place]
        return replace(self, coefficients=coefficients, variances=np.append(self.variances, 1)[place])


def _roots(counts: Float[Array, " entries"]) -> Float[Array, "entries 1"]:
    xp = namespace(counts)
    there = (counts > 0) & (counts < xp.inf)
    return (there * xp.sqrt(xp.where(there, counts, 1)))[:, None]


def _unit(counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(counts.astype(float).sqrt().multiply(damper(counts, 0.5)))
