"""A prior or a posterior that has a closed form."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from bayesnb.families.likelihood import Parameters
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array
from bayesnb.numerics.pytrees import register_fields
from bayesnb.numerics.random import Keys, Random, new_seed


class Spread(NamedTuple):
    """A parameter's mean, and its quantiles as `quantile(share, *arrays)`."""

    mean: Array
    quantile: Callable[..., Array]
    arrays: tuple[Array, ...]


class Belief(ABC):
    """What is known of one class's parameters: a dataclass of arrays, which becomes a pytree.

    Write it in `jax.numpy`, for one class and, unless its family is joint, one column. See `Conjugate`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register_fields(cls)

    @abstractmethod
    def update(self, statistics: Statistics) -> Self:
        """The belief after rows with these statistics. Their weight may be negative, to take rows out."""

    @abstractmethod
    def log_normalizer(self) -> Array:
        """The log of the integral of its density's kernel, up to a constant."""

    @abstractmethod
    def sample(self, key: jax.Array) -> Parameters:
        """One draw of the parameters, under the names of their sites."""

    @abstractmethod
    def point(self) -> Parameters:
        """The estimate that a point fit uses, such as the mean."""

    def sites(self, shape: tuple[int, ...]) -> Parameters | None:
        """Optional: the parameters as `numpyro.sample` sites, with `shape` for their leading axes.

        Here the arrays have leading axes too, which broadcast to `shape`. It takes the place of the family's
        `sample_parameters`. A prior that reads `pooled` needs it, and it gives the guide a density.
        """
        return None

    # Kernels, for all classes and columns at once

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        """Parameters whose leading axes are `size`: draws, and then those of the belief."""
        return _draw(self, new_seed(rng), size)

    def spreads(self) -> dict[str, Spread] | None:
        """Each parameter's marginal distribution. Without them, `summary` takes draws."""
        return None

    def strength(self, parameter: str) -> Array:
        """How many rows, or tokens, the belief about this parameter is worth."""
        return np.nan


@on_host_too("size")
def _draw(belief: Belief, seed: Array, size: tuple[int, ...]) -> Parameters:
    sample: Any = type(belief).sample
    for _ in size[1:]:
        sample = jax.vmap(sample)
    return jax.vmap(sample, (None, 0))(belief, jax.random.split(jax.random.key(seed), size))


class BroadcastingBelief(Belief):
    """One whose formulas hold for all classes and columns at once, in NumPy or JAX."""

    def sample(self, key: jax.Array) -> Parameters:
        return self.draw(Keys(key, jax.numpy.result_type(float, *jax.tree.leaves(self))), ())
