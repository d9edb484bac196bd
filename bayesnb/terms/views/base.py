"""What a view is, and the rows from which it learns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.numerics.functions import Array, namespace, product
from bayesnb.numerics.pytrees import pytree

LeftOut = Float[np.ndarray, "rows classes"]
Labels = Float[Array, "rows classes"]  # each row's weight, under its class
Statistics = dict[str, Array]
NEAR = 1e-3  # added to every squared distance, so that rounding never decides between close rows


@dataclass(frozen=True, eq=False)
class Relevance:
    """How much each feature matters, as far as is known before any view."""

    column: Int[np.ndarray, " features"]
    scale: Float[np.ndarray, " features"]  # under these, two rows lie at a squared distance of 1 on average
    relevant: Bool[np.ndarray, " features"]
    shares: Float[np.ndarray, " features"]  # of that distance


@dataclass(frozen=True, eq=False)
class Examples:
    """Distinct training rows."""

    x: Any  # (rows, features), or a CSR array of counts
    y: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    taken: Float[np.ndarray, " rows"]  # the weight of one observation, which is what is left out
    num_classes: int
    least_rows: int  # for which a stored point, leaf or word may stand
    seed: int
    relevance: Relevance  # of no features, for counts

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, x=self.x[rows], y=self.y[rows], weight=self.weight[rows], taken=self.taken[rows])

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def some(self, size: int) -> Int[np.ndarray, " some"]:
        """The positions of at most so many, at random, with rare classes favoured."""
        return np.argsort(self.rng.random(len(self)) * np.bincount(self.y)[self.y] ** 0.5)[:size]

    @property
    def feature_order(self) -> Int[np.ndarray, " features"]:
        """An order for random choices to go by, which the table's order of columns does not change."""
        return np.argsort((self.rng.random(len(self)) @ self.x).round(5), kind="stable")

    @property
    def indicators(self) -> Float[np.ndarray, "rows classes"]:
        return 1.0 * (self.y[:, None] == np.arange(self.num_classes))

    @property
    def labels(self) -> Labels:
        return self.indicators * self.weight[:, None]

    @property
    def class_counts(self) -> Float[np.ndarray, " classes"]:
        return np.bincount(self.y, self.weight, self.num_classes)


@pytree
class View(ABC):
    """A score for each class, higher where the row is more like it. Every field's axes are named.

    A view that can learn from more rows has `statistics`, and overrides `counted` and `refreshed`.
    """

    name: ClassVar[str]
    reads_counts: ClassVar[bool] = False  # one block of words or counts, and not the table's features

    statistics: Statistics = field(default_factory=dict)  # sums over rows

    @classmethod
    def why_not(cls, rows: Examples) -> str:
        """Why it cannot be afforded or learned, if so."""
        return ""

    @classmethod
    @abstractmethod
    def priors(cls, rows: Examples) -> Sequence[Any]:
        """A few settings to choose among: all that stays fixed when a row is left out."""

    @classmethod
    @abstractmethod
    def fit(cls, rows: Examples, priors: Sequence[Any]) -> list[tuple[Self, LeftOut]]:
        """For each prior the view, and the score that each row gets from a fit without it."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many numbers `score` holds at once for a row."""

    @abstractmethod
    def score(self, x: Array) -> Float[Array, "rows classes"]:
        """In NumPy or in JAX, as `x` is."""

    @abstractmethod
    def variance(self, x: Any) -> Float[Array, "rows classes"]:
        """The score's posterior variance, to first order."""

    def counted(self, x: Array, labels: Labels) -> Statistics:
        """The statistics of these rows."""
        return {}

    def refreshed(self) -> Self:
        """With the fields that follow from the statistics."""
        return self


def class_shares(counts: Float[Array, " classes"]) -> Float[Array, " classes"]:
    return (counts + 1) / (counts.sum() + len(counts))


def sums_at(places: Int[Array, " *rows"], values: Float[Array, "*rows last"], size: int) -> Array:
    """For each of so many places, the sum of the values that fall there."""
    sums = namespace(places, values).zeros((size, values.shape[-1]), values.dtype)
    if not isinstance(sums, np.ndarray):
        return sums.at[places].add(values)
    np.add.at(sums, places, values)
    return sums


def as_anchors(points: Float[np.ndarray, "points used"]) -> Float[np.ndarray, "used+2 points"]:
    """Points in the form from which `squared_distances` takes one product."""
    return np.vstack([-2 * points.T, np.ones(len(points)), (points**2).sum(1) + NEAR])


def squared_distances(x: Array, anchors: Array) -> Float[Array, "rows points"]:
    """|x - point|² + NEAR."""
    xp, norm = namespace(x), (x * x).sum(1, keepdims=True)
    return product(xp.concatenate([x, norm, xp.ones_like(norm)], 1), anchors)
