"""What a view is, and the rows from which it learns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.pytrees import pytree

LeftOut = Float[np.ndarray, "rows classes"]
NEAR = 1e-3  # added to every squared distance, so that rounding never decides between close rows


@dataclass(frozen=True, eq=False)
class Points:
    """Distinct training rows."""

    x: Any  # (rows, features), or a CSR array of counts
    y: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    twins: Float[np.ndarray, " rows"]  # the weight that stays when the row is left out
    difficulty: Float[np.ndarray, " rows"]
    uniform: Float[np.ndarray, " rows"]  # on (0, 1]
    num_classes: int

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: own[rows] for name, own in vars(self).items() if name != "num_classes"})

    def some(self, size: int) -> Self:
        """At most so many, at random, with rare classes favoured."""
        return self[np.argsort(self.uniform * np.bincount(self.y)[self.y] ** 0.5)[:size]]

    def bar(self, size: int) -> float:
        """The bar that only `size` rows clear."""
        return float(np.sort(self.difficulty / self.uniform)[-size - 1]) if len(self) > size else 0.0

    def clearing(self, bar: float) -> Bool[np.ndarray, " rows"]:
        """Priority sampling: a row is kept with probability difficulty / bar. No few rows all miss it."""
        priority = self.difficulty / self.uniform
        return (priority > bar) | (priority == priority.max())

    @property
    def labels(self) -> Float[np.ndarray, "rows classes"]:
        return 1.0 * (self.y[:, None] == np.arange(self.num_classes))

    @property
    def class_counts(self) -> Float[np.ndarray, " classes"]:
        return np.bincount(self.y, self.weight, self.num_classes)

    @property
    def class_shares(self) -> Float[np.ndarray, " classes"]:
        return (self.class_counts + 1) / (self.weight.sum() + self.num_classes)


@dataclass(frozen=True, eq=False)
class Salience:
    """How much each feature matters, as far as is known before any view."""

    column: Int[np.ndarray, " features"]
    scale: Float[np.ndarray, " features"]  # under these, two rows lie at a squared distance of 1 on average
    relevant: Bool[np.ndarray, " features"]
    shares: Float[np.ndarray, " features"]  # of that distance


@pytree
class View(ABC):
    """A score for each class, higher where the row is more like it. Every field's axes are named."""

    name: ClassVar[str]
    reads_counts: ClassVar[bool] = False  # one block of words or counts, and not the table's features

    @classmethod
    def objection(cls, rows: Points, salience: Any) -> str:
        """Why it cannot be afforded or learned, if so."""
        return ""

    @classmethod
    @abstractmethod
    def priors(cls, rows: Points, salience: Any) -> Sequence[Any]:
        """A few settings to choose among: all that stays fixed when a row is left out."""

    @classmethod
    @abstractmethod
    def fit(cls, rows: Points, priors: Sequence[Any]) -> list[tuple[Self, LeftOut]]:
        """For each prior the view, and the score that each row gets from a fit without it."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many numbers `score` holds at once for a row."""

    @abstractmethod
    def score(self, x: Array) -> Float[Array, "rows classes"]:
        """In NumPy or in JAX, as `x` is."""

    @abstractmethod
    def variance(self, x: Any) -> Float[np.ndarray, "rows classes"]:
        """On the host: the score's posterior variance, to first order."""


def product(a: Array, b: Array) -> Array:
    """`a @ b`, which a GPU would otherwise round to ten bits."""
    return jnp.matmul(a, b, precision="highest") if in_jax(a, b) else a @ b


def as_anchors(points: Float[np.ndarray, "points used"]) -> Float[np.ndarray, "used+2 points"]:
    """Points in the form from which `squared_distances` takes one product."""
    return np.vstack([-2 * points.T, np.ones(len(points)), (points**2).sum(1) + NEAR])


def squared_distances(x: Array, anchors: Array) -> Float[Array, "rows points"]:
    """|x - point|² + NEAR."""
    xp, norm = namespace(x), (x * x).sum(1, keepdims=True)
    return product(xp.concatenate([x, norm, xp.ones_like(norm)], 1), anchors)
