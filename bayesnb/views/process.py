"""A Gaussian process with the kernel exp(-distance), in a metric that the evidence chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, in_jax
from bayesnb.numerics.pytrees import pytree
from bayesnb.views.base import (
    NEAR,
    LeftOut,
    Rows,
    Salience,
    View,
    as_anchors,
    product,
    squared_distances,
)
from bayesnb.views.regression import amplitude, inverse_root, regress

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
    def priors(cls, rows: Rows, salience: Salience) -> list[Metric]:
        scale, noise = _learned_metric(rows.some(METRIC_ROWS), salience)
        return [Metric(scale, noise, rows.class_shares, rows.bar(MAX_POINTS))]

    @classmethod
    def fit(cls, rows: Rows, priors: Sequence[Metric]) -> list[tuple[Self, LeftOut]]:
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


def _learned_metric(rows: Rows, salience: Salience) -> tuple[Float[np.ndarray, " features"], float]:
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
