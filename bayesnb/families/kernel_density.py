"""Real numbers of any shape, smoothed."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from bayesnb.families.base import Builtin, Parameters
from bayesnb.families.statistics import Labelled, Moments, Statistics
from bayesnb.numerics.functions import divide, log
from bayesnb.options import check_number

MAX_POINTS = 1024


@dataclass(frozen=True, eq=False)
class Kernels(Statistics):
    points: Float[np.ndarray, "classes 1 points"]
    weights: Float[np.ndarray, "classes 1 points"]
    bandwidth: Float[np.ndarray, "classes 1"]  # by Scott's rule; 0 for a constant or empty column


@dataclass(frozen=True, kw_only=True, repr=False)
class KernelDensity(Builtin):
    """A normal kernel on each training value. It has no sites, so every method gives the same density.

    `bandwidth` is the kernels' standard deviation. `None` is Scott's rule, sd · n^(-1/5), in each class;
    a class with no spread of its own takes the column's. A class keeps at most 1,024 kernels: beyond
    that, neighbours merge.

    >>> bnb.fit(iris, "species", families={"petal_width": bnb.KernelDensity()}).predict(iris)[0]
    'setosa'
    """

    bandwidth: float | None = None

    _located = True

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            check_number("bandwidth", self.bandwidth, above=0)

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        return {name: jnp.asarray(vars(self)[f"_{name}"]) for name in ("loc", "logits", "scale")}

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        kernels = dist.Normal(parameters["loc"], parameters["scale"][..., None])
        return dist.MixtureSameFamily(dist.Categorical(logits=parameters["logits"]), kernels)

    def _is_joint(self, num_columns: int) -> bool:
        return False

    def _support(self, num_columns: int) -> None:
        return None

    def _likeness(self) -> Hashable:
        return object()  # each column has its own number of points

    def _statistics(self, rows: Labelled) -> Kernels:
        x, moments = rows.x[:, 0], Moments.of(rows)
        weight, present = np.ones(len(x)) if rows.weight is None else rows.weight, ~np.isnan(x)
        members = [present & (rows.y == c) for c in range(rows.num_classes)]
        kernels = [_kernels(x[used], weight[used]) for used in (m if m.any() else present for m in members)]
        width = max(len(points) for points, _ in kernels)
        points = np.array([[np.pad(p, (0, width - len(p)), "edge")] for p, _ in kernels])
        weights = np.array([[np.pad(w, (0, width - len(w)))] for _, w in kernels])

        def scott(of: Moments) -> np.ndarray:
            variance = divide(of.squares, np.where(of.count >= 2, of.count - 1, of.count))
            return variance**0.5 * np.maximum(of.count, 1) ** -0.2

        own, pooled = scott(moments), scott(moments.pooled())
        return Kernels(points, weights, np.where(own > 1e-9 * pooled, own, pooled))

    def _informative(self, statistics: Kernels) -> Any:
        return (statistics.bandwidth > 0).any(0, keepdims=True)

    def _prior(self, statistics: Kernels, alpha: float = 1.0) -> Self:
        scale = np.where(statistics.bandwidth > 0, self.bandwidth or statistics.bandwidth, 1.0)
        return self._with(_loc=statistics.points, _logits=log(statistics.weights).clip(-1e30), _scale=scale)


def _kernels(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values and their weights; too many merge into runs that are both short and narrow."""
    if not len(x):
        return np.zeros(1), np.ones(1)
    points, positions = np.unique(x, return_inverse=True)
    weights = np.bincount(positions, weight)
    if len(points) <= MAX_POINTS:
        return points, weights
    progress = np.linspace(0, 0.5, len(points)) + (points - points[0]) / np.ptp(points) / 2
    _, runs = np.unique((progress * (MAX_POINTS - 1)).astype(int), return_inverse=True)
    merged = np.bincount(runs, weights)
    return points[0] + np.bincount(runs, weights * (points - points[0])) / merged, merged
