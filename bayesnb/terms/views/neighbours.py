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
from bayesnb.terms.views.base import LeftOut, Points, Salience, View, as_anchors, product, squared_distances

SMOOTHING = 0.02  # every class's vote before any row's, where the nearest row's is about 1
PROBES = 256  # rows that measure how far neighbours are
FEW_VOTERS, VOTING = 3000, 0.6  # beyond so many rows only this share votes, since prediction visits them all
FAR = 1e9
NEGLIGIBLE = 0.04


@dataclass(frozen=True, eq=False)
class Nearness:
    """A row at squared distance d votes with (d + blur)^-(2^squarings), over its class's share."""

    projection: Float[np.ndarray, "features used"]
    blur: float
    class_shares: Float[np.ndarray, " classes"]
    bar: float
    squarings: int


@pytree
class Neighbours(View):
    name = "neighbours"

    projection: Float[Array, "features used"]
    anchors: Float[Array, "used+2 points"]
    votes: Float[Array, "points classes"]
    squarings: int = static()

    @classmethod
    def priors(cls, rows: Points, salience: Salience) -> list[Nearness]:
        scales = _projection(salience.scale)
        points, probes = rows.x @ scales, rows.uniform.argsort()[:PROBES]
        distances = squared_distances(points[probes], as_anchors(points))
        distances[np.arange(len(probes)), probes] = FAR
        blur, bar = float(np.median(distances.min(1))) / 2, rows.bar(max(FEW_VOTERS, int(VOTING * len(rows))))
        return [Nearness(scales, blur, rows.class_shares, bar, steps) for steps in (1, 2, 3, 4)]

    @classmethod
    def fit(cls, rows: Points, priors: Sequence[Nearness]) -> list[tuple[Self, LeftOut]]:
        prior, steps = priors[0], [own.squarings for own in priors]
        points, voting = rows.x @ prior.projection, rows.clearing(prior.bar)
        weight = (
            voting * rows.weight * (prior.bar / rows.difficulty).clip(1)
        )  # each stands for those left out
        votes, place = rows.labels * weight[:, None] / prior.class_shares, voting.cumsum() - 1
        twins, anchors = votes * (rows.twins / rows.weight)[:, None], as_anchors(points[voting])
        anchors[-1] += prior.blur
        view = cls(projection=prior.projection, anchors=anchors, votes=votes[voting], squarings=0)

        def left_out(chunk: slice) -> list[np.ndarray]:
            distances, voters = squared_distances(points[chunk], anchors), np.flatnonzero(voting[chunk])
            own = voters, place[chunk][voters]
            distances[own] = np.where(rows.twins[chunk][voters] > 0, distances[own], FAR)
            nearness = _nearness(distances)
            nearness[own] = 0  # nothing is nearer than its twins, so they vote in full
            return [
                np.log(power @ view.votes + twins[chunk] + SMOOTHING) for power in _powers(nearness, steps)
            ]

        scores = map(
            np.concatenate, zip(*map_chunks(left_out, row_chunks(len(rows), view.width)), strict=True)
        )
        return [(replace(view, squarings=n), own) for n, own in zip(steps, scores, strict=True)]

    @property
    def width(self) -> int:
        return len(self.votes)

    def _kernel(self, x: Array) -> Float[Array, "rows points"]:
        return next(
            _powers(_nearness(squared_distances(product(x, self.projection), self.anchors)), [self.squarings])
        )

    def score(self, x: Array) -> Array:
        return namespace(x).log(product(self._kernel(x), self.votes) + SMOOTHING)

    def variance(self, x: np.ndarray) -> np.ndarray:
        """Under the Bayesian bootstrap."""
        kernel = self._kernel(x)
        return (kernel**2 @ self.votes**2) / (kernel @ self.votes + SMOOTHING) ** 2


def _projection(scale: Float[np.ndarray, " features"]) -> Float[np.ndarray, "features used"]:
    """The scales as a matrix, without the features that together hold a negligible share of their squares."""
    squares = scale**2
    at_most = (squares <= squares[:, None] * (1 + 1e-6)) @ squares  # features that tie stay or go together
    return np.diag(scale)[:, at_most >= NEGLIGIBLE * squares.sum()]


def _nearness(distances: Array) -> Array:
    """1 for each row's nearest point, so that no power of them all vanishes."""
    return distances.min(1, keepdims=True) / distances


def _powers(nearness: Array, squarings: Sequence[int]) -> Iterator[Array]:
    """After each of these numbers of squarings, which are far cheaper than a power. NumPy's are in place."""
    for step in range(1, max(squarings) + 1):
        nearness *= nearness
        if step in squarings:
            yield nearness
