"""Real numbers of any shape, smoothed."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import ANY_NUMBER, Options
from bayesnb.families.belief import Moments, Parameters, Statistics
from bayesnb.messages import check_number
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import padded_width
from bayesnb.numerics.functions import divide, log, log_sum_exp

MAX_POINTS = 1024


@dataclass(frozen=True, kw_only=True, repr=False)
class KernelDensity(Options, name="KernelDensity"):
    """A normal kernel on each training value. It has no sites, so every method gives the same density.

    `bandwidth` is the kernels' standard deviation. `None` is Scott's rule, sd · n^(-1/5), in each class;
    a class with no spread of its own takes the column's. A class keeps at most 1,024 kernels: beyond
    that, neighbours merge.

    >>> bnb.fit(iris, "species", families={"petal_width": bnb.KernelDensity()}).predict(iris)[0]
    'setosa'
    """

    bandwidth: float | None = None

    _is_located = True
    _support = ANY_NUMBER

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            check_number("bandwidth", self.bandwidth, above=0)

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        loc, weights, scale = (array if num_columns else array[:, 0] for array in vars(self)["_kernels"])
        return {
            "loc": jnp.asarray(loc),
            "logits": jnp.asarray(log(weights).clip(-1e30)),
            "scale": jnp.asarray(scale),
        }

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        kernels = dist.Normal(parameters["loc"], parameters["scale"][..., None])
        return dist.MixtureSameFamily(dist.Categorical(logits=parameters["logits"]), kernels)

    def _batch_key(self) -> Hashable:
        return None  # each column has its own number of points

    def _class_statistics(self, batch: Batch) -> Statistics:
        """Each class's kernels, and its bandwidth by Scott's rule: 0 for a constant or empty column."""
        x, moments = batch.x[:, 0], Moments.of(batch)
        weight, present = batch.weights, ~np.isnan(x)
        members = [present & (batch.y == c) for c in range(batch.num_classes)]
        kernels = [_kernels(x[used], weight[used]) for used in (m if m.any() else present for m in members)]
        width = max(len(points) for points, _ in kernels)
        points = np.array([[np.pad(p, (0, width - len(p)), "edge")] for p, _ in kernels])
        weights = np.array([[np.pad(w, (0, width - len(w)))] for _, w in kernels])

        def scott(of: Moments) -> np.ndarray:
            variance = divide(of.squares, np.where(of.count >= 2, of.count - 1, of.count))
            return variance**0.5 * np.maximum(of.count, 1) ** -0.2

        own, pooled = scott(moments), scott(moments.pooled())
        return {"points": points, "weights": weights, "bandwidth": np.where(own > 1e-9 * pooled, own, pooled)}

    def _informative_columns(self, statistics: Statistics, point: bool) -> Any:
        return (statistics["bandwidth"] > 0).any(0)

    def _fitted_to(self, statistics: Statistics) -> Self:
        scale = np.where(statistics["bandwidth"] > 0, self.bandwidth or statistics["bandwidth"], 1.0)
        points, size = statistics["points"], statistics["points"].shape[-1]
        more = ((0, 0), (0, 0), (0, padded_width(size) - size))  # so that like fits have one shape
        return self._with_options(
            _kernels=(np.pad(points, more, "edge"), np.pad(statistics["weights"], more), scale)
        )

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        return {"bandwidth": parameters["scale"]}

    def _without_own_row(self, x: np.ndarray, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """It sums the mixture again: subtracting the row's kernel leaves no digits of an isolated row."""
        points, weights, scale = (array[y, 0].reshape(len(y), -1) for array in vars(self)["_kernels"])
        squared = ((np.nan_to_num(x) - points) / scale).clip(-1e100, 1e100) ** 2
        weights[np.arange(len(y)), squared.argmin(1)] -= taken[:, 0]
        log_shares = log(divide(weights.clip(0), weights.clip(0).sum(1, keepdims=True)))
        terms = log_sum_exp(log_shares - squared / 2, 1) - np.log(scale * np.sqrt(2 * np.pi))
        return np.where(np.isnan(x), 0, terms)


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
