"""The means of small clusters of rows vote, each by a power of its nearness.

A power has no bandwidth: where rows are sparse, more distant ones are heard.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, namespace, product
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.terms.views.base import (
    NEAR,
    Examples,
    Labels,
    LeftOut,
    Statistics,
    View,
    as_anchors,
    class_shares,
    squared_distances,
    sums_at,
)

SMOOTHING = 0.02  # every class's vote before any row's, where the nearest row's is about 1
MAX_CLUSTERED = 1024  # rows whose distances from each other are held at once
FAR = 1e9


@pytree
class Neighbours(View):
    """At squared distance d, each row of a point votes with d^-(2^squarings), over its class's share."""

    name = "neighbours"

    projection: Float[Array, "features used"]
    anchors: Float[Array, "used+2 points"]
    votes: Float[Array, "points classes"]
    squarings: int = static()

    @classmethod
    def why_not(cls, rows: Examples) -> str:
        return f"{len(rows):,} rows are too few for two clusters" if len(rows) < 2 * rows.least_rows else ""

    @classmethod
    def priors(cls, rows: Examples) -> list[int]:
        return [1, 2, 3, 4]  # squarings

    @classmethod
    def fit(cls, rows: Examples, priors: Sequence[int]) -> list[tuple[Self, LeftOut]]:
        points = rows.x * rows.relevance.scale
        cluster = clusters(points, rows.y, rows.least_rows)
        size = np.bincount(cluster)
        # The means are unweighted, or a heavy row would be its cluster's point.
        anchors = as_anchors(sums_at(cluster, points, len(size)) / size[:, None])
        counts = sums_at(cluster, rows.labels, len(size))
        view = cls(
            projection=np.diag(rows.relevance.scale),
            anchors=anchors,
            votes=counts,
            statistics={"counts": counts},
            squarings=priors[0],
        ).refreshed()
        taken = rows.indicators * rows.taken[:, None] / class_shares(rows.class_counts)
        # Without the row its cluster's mean lies further off, unless a repeat of the row stays.
        others = size[cluster] - (rows.taken > rows.weight * (1 - 1e-9))
        stretch = (size[cluster] / others.clip(1)) ** 2

        def left_out(chunk: slice) -> list[np.ndarray]:
            distances = squared_distances(points[chunk], anchors)
            own = np.arange(len(distances)), cluster[chunk]
            distances[own] = np.where(others[chunk], (distances[own] - NEAR) * stretch[chunk] + NEAR, FAR)
            return [
                np.log((kernel @ view.votes - kernel[own][:, None] * taken[chunk]).clip(0) + SMOOTHING)
                for kernel in _kernels(distances, priors)
            ]

        scores = zip(*map_chunks(left_out, row_chunks(len(rows), view.width)), strict=True)
        return [(replace(view, squarings=n), np.vstack(own)) for n, own in zip(priors, scores, strict=True)]

    @property
    def width(self) -> int:
        return len(self.votes)

    def _distances(self, x: Array) -> Float[Array, "rows points"]:
        return squared_distances(product(x, self.projection), self.anchors)

    def score(self, x: Array) -> Array:
        (kernel,) = _kernels(self._distances(x), [self.squarings])
        return namespace(x).log(product(kernel, self.votes) + SMOOTHING)

    def variance(self, x: Array) -> Array:
        """Under the Bayesian bootstrap of the clusters."""
        (kernel,) = _kernels(self._distances(x), [self.squarings])
        return (kernel**2 @ self.votes**2) / (kernel @ self.votes + SMOOTHING) ** 2

    def counted(self, x: Array, labels: Labels) -> Statistics:
        """A row joins the nearest point, which stays where it is."""
        return {"counts": sums_at(self._distances(x).argmin(1), labels, self.width)}

    def refreshed(self) -> Self:
        counts = self.statistics["counts"]
        return replace(self, votes=counts / class_shares(counts.sum(0)))


def _kernels(distances: Array, squarings: Sequence[int]) -> Iterator[Array]:
    """After each of these numbers of squarings, which are far cheaper than a power. NumPy's are in place.

    Each row's nearest point gets 1, so that no power of them all vanishes.
    """
    kernel = distances.min(1, keepdims=True) / distances
    for step in range(1, max(squarings) + 1):
        kernel *= kernel
        if step in squarings:
            yield kernel


def clusters(points: np.ndarray, y: Int[np.ndarray, " rows"], size: int) -> Int[np.ndarray, " rows"]:
    """Each row's cluster, of at least `size` near rows of its class.

    Classes of fewer rows are clustered as one, and if they are still too few, with the next smallest.
    """
    rows_of_class = np.bincount(y)[y]
    pooled = rows_of_class < size
    if 0 < pooled.sum() < size:
        pooled |= y == y[~pooled][rows_of_class[~pooled].argmin()]
    kind, cluster = np.where(pooled, -1, y), np.empty(len(y), int)
    found = (
        members
        for own in np.unique(kind)
        for members in _microaggregated(points, np.flatnonzero(kind == own), size)
    )
    for number, members in enumerate(found):
        cluster[members] = number
    return cluster


def _microaggregated(points: np.ndarray, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """From the outside in, a free row takes the nearest free rows. Rounding keeps ties tied."""
    x = points[rows] - points[rows].mean(0)
    inward = np.argsort(-(x * x).sum(1).round(6), kind="stable")
    if len(rows) > max(MAX_CLUSTERED, 2 * size):
        for half in np.array_split(np.argsort((x @ x[inward[0]]).round(6), kind="stable"), 2):
            yield from _microaggregated(points, rows[half], size)
        return
    distances, free = squared_distances(x, as_anchors(x)).round(6), np.ones(len(rows), bool)
    np.fill_diagonal(distances, 0)
    for row in inward:
        if free[row] and np.count_nonzero(free) >= 2 * size:
            nearest = np.argpartition(np.where(free, distances[row], np.inf), size)[:size]
            free[nearest] = False
            yield rows[nearest]
    yield rows[free]
