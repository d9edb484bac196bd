"""The private interface of families that have a closed form."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.densities.base import Density
from bayesnb.families.base import Builtin, Parameters
from bayesnb.methods import Point
from bayesnb.numerics.functions import Array

# (cells, the class that each row joins in each draw, random numbers) -> log p(cells | class, draw)
Scorer = Callable[
    [Array, Int[np.ndarray, "rows draws"], np.random.Generator], Float[np.ndarray, "classes rows draws"]
]


class Conjugate(Builtin):
    """A family whose posterior is the same family with other hyperparameters.

    `_point` is called on the family as given; `_update` on a prior; the rest on a prior or a posterior.
    """

    _hyperparameters: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _point(self, statistics: Any, method: Point) -> Parameters:
        """The classic estimates."""

    @abstractmethod
    def _density(self, parameters: Parameters) -> Density:
        """The likelihood at one set of parameters."""

    @abstractmethod
    def _log_likelihood_of(self, parameters: Parameters, statistics: Any) -> Array:
        """The log likelihood of all rows, from their statistics alone."""

    @abstractmethod
    def _update(self, statistics: Any) -> Self:
        """The posterior."""

    @abstractmethod
    def _log_evidence(self, statistics: Any) -> Float[Array, "classes columns"]:
        """The log marginal likelihood of the rows."""

    @abstractmethod
    def _predictive(self) -> Density:
        """The likelihood averaged over the parameters."""

    @abstractmethod
    def _leave_out(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows columns"]:
        """The log predictive of each row in its own class `y`, with `taken` of that row taken out."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, draws: int, shape: tuple[int, int]) -> Parameters:
        """Parameters of (draws, classes, columns, ...), drawn on the host."""

    @abstractmethod
    def _conditioned(self, rng: np.random.Generator, draws: int, weight: np.ndarray) -> Scorer:
        """Score rows under draws that know of the row: it is first added to the class that it joins."""

    @abstractmethod
    def _marginals(self) -> dict[str, tuple[Array, Callable[[float], Array]]]:
        """Each parameter's mean and quantile function."""

    @abstractmethod
    def _strength(self, parameter: str) -> Float[Array, "classes columns"]:
        """How many rows, or tokens, the hyperparameters of this parameter are worth."""

    def _point_informative(self, statistics: Any) -> Array:
        """`_informative` for a point fit, which may ignore a prior that is given."""
        return self._informative(statistics)

    def _likeness(self) -> Hashable:
        values = [getattr(self, name) for name in self._hyperparameters]
        return tuple(len(value) if isinstance(value, tuple) else str(value is None) for value in values)

    def _serving(self, families: Sequence[Self]) -> Self:
        by_name = {name: [getattr(family, name) for family in families] for name in self._hyperparameters}
        differing = {name: values for name, values in by_name.items() if any(v != values[0] for v in values)}
        return self._with(**{name: np.array([values], float) for name, values in differing.items()})


def joins(chosen: Int[np.ndarray, "rows draws"], num_classes: int) -> np.ndarray:
    """(classes, rows, draws): whether the row joins that class in that draw."""
    return chosen == np.arange(num_classes)[:, None, None]
