"""The levels of several columns, end to end along one axis."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Float, Int

from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.matrices import product


@jax.tree_util.register_static
@dataclass(frozen=True)
class Levels:
    sizes: tuple[int, ...]  # how many each column has

    @cached_property
    def starts(self) -> Int[np.ndarray, " columns"]:
        return np.cumsum([0, *self.sizes[:-1]])

    @cached_property
    def columns(self) -> Int[np.ndarray, " levels"]:
        """The column of each level."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def exist(self) -> np.ndarray:
        """(columns, most levels): whether the column has a level of that code."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    def sums(self, values: Float[Array, "... levels"]) -> Float[Array, "... columns"]:
        if in_jax(values):
            return product(values, (self.columns[:, None] == np.arange(len(self.sizes))).astype(values.dtype))
        return np.add.reduceat(values, self.starts, -1)

    def totals(self, values: Float[Array, "... levels"]) -> Float[Array, "... levels"]:
        """For each level, the sum over its column."""
        return self.sums(values)[..., self.columns]

    def split(self, values: Float[Array, "... levels"]) -> list[Array]:
        return namespace(values).split(values, self.starts[1:], -1)

    def padded(self, values: Float[Array, "... levels"]) -> Float[Array, "... columns codes"]:
        """A column to a row, filled up with zeros."""
        return values[..., self.exist * (self.starts[:, None] + np.arange(max(self.sizes)))] * self.exist
