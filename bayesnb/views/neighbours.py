"""The training rows vote, each by a power of its nearness.

A power has no bandwidth: where rows are sparse, more distant ones are heard.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float

from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.views.base import LeftOut, Rows, Salience, View, as_anchors, product, squared_distances

SMOOTHING = 0.02  # every class's vote before any row's, where the nearest row's is about 1
PROBES = 256  # rows that measure how far neighbours are
MAX_VOTES = 2**22  # rows x classes


@dataclass(frozen=True, eq=False)
class Nearness:
    """A row at squared distance d votes with (d + blur)^-(2^squarings), over its class's share."""

    scale: Float[np.ndarray, " features"]
    blur: float
    class_shares: Float[np.ndarray, " classes"]
    squarings: int


@pytree
class Neighbours(View):
    name = "neighbours"

    scale: Float[Array, " features"]
    anchors: Float[Array, "features+2 points"]
    votes: Float[Array, "points classes"]
    squarings: int = static()

    @classmethod
    def objection(cls, rows: Rows, salience: Salience) -> str:
        too_many = len(rows) * rows.num_classes > MAX_VOTES
        return f"{rows.num_classes:,} classes of {len(rows):,} rows are too many" if too_many else ""

    @classmethod
    def priors(cls, rows: Rows, salience: Salience) -> list[Nearness]:
        points = rows.x * salience.scale
        distances = squared_distances(points[:PROBES], as_anchors(points))
        np.fill_diagonal(distances, np.inf)
        blur = float(np.median(distances.min(1))) / 2
        return [Nearness(salience.scale, blur, rows.class_shares, squarings) for squarings in (1, 2, 3, 4)]

    @classmethod
    def fit(cls, rows: Rows, priors: Sequence[Nearness]) -> list[tuple[Self, LeftOut]]:
        prior, steps = priors[0], [own.squarings for own in priors]
        points, votes = rows.x * prior.scale, rows.labels * rows.weight[:, None] / prior.class_shares
        anchors = as_anchors(points)
        anchors[-1] += prior.blur

        def left_out(chunk: slice) -> list[np.ndarray]:
            distances = squared_distances(points[chunk], anchors)
            own, stays = (np.arange(len(distances)), np.arange(len(rows))[chunk]), rows.kept[chunk] > 0
            distances[own] = np.where(stays, distances[own], 1e15)
            twins = votes[chunk] * (rows.kept / rows.weight)[chunk, None]  # nothing is nearer than they are
            nearness = _nearness(distances)
            nearness[own] = 0
            return [np.log(power @ votes + twins + SMOOTHING) for power in _powers(nearness, steps)]

        scores = zip(*map_chunks(left_out, row_chunks(len(rows), len(rows))), strict=True)
        view = cls(scale=prior.scale, anchors=anchors, votes=votes, squarings=0)
        return [
            (replace(view, squarings=n), np.concatenate(own)) for n, own in zip(steps, scores, strict=True)
        ]

    @property
    def width(self) -> int:
        return len(self.votes)

    def _kernel(self, x: Array) -> Float[Array, "rows points"]:
        return next(_powers(_nearness(squared_distances(x * self.scale, self.anchors)), [self.squarings]))

    def score(self, x: Array) -> Array:
        return namespace(x).log(product(self._kernel(x), self.votes) + SMOOTHING)

    def variance(self, x: np.ndarray) -> np.ndarray:
        """Under the Bayesian bootstrap."""
        kernel = self._kernel(x)
        return (kernel**2 @ self.votes**2) / (kernel @ self.votes + SMOOTHING) ** 2


def _nearness(distances: Array) -> Array:
    """1 for each row's nearest point, so that no power of them all vanishes."""
    return distances.min(1, keepdims=True) / distances


def _powers(nearness: Array, squarings: Sequence[int]) -> Iterator[Array]:
    """After each of these numbers of squarings, which are far cheaper than a power. NumPy's are in place."""
    for step in range(1, max(squarings) + 1):
        nearness *= nearness
        if step in squarings:
            yield nearness
