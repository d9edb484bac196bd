"""In a calibrated score, a cell says no more than the most extreme training value."""

from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.families.conjugate import Conjugate
from bayesnb.families.density import Density
from bayesnb.families.numbers.hurdle import Hurdle
from bayesnb.numerics.cells import TwoFloats, first_columns, plain
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.ranges import Range


def in_range(family: Any, x: Array) -> Array:
    """The cells that make up a column's range, with NaN for any other."""
    observed = family._as_observed(x) if family._has_tails else x
    # A hurdle's zeros lie apart, and the amounts next to them may be far out in their family's tail.
    return namespace(x).where(x == 0, np.nan, observed) if isinstance(family, Hurdle) else observed


def clip(x: Array, bounds: Range, family: Any) -> Array:
    """A cell that the family's range does not bound, such as a hurdle's 0, stays as it is."""
    x, width = x if isinstance(x, TwoFloats) else plain(x), len(bounds.whole)
    if jax.tree.leaves(x)[0].shape[-1] > width:  # so does the row's stratum, which comes last
        own = clip(first_columns(x, width), bounds, family)
        return jax.tree.map(lambda a, b: namespace(a, b).concatenate([a, b[:, width:]], 1), own, x)
    if isinstance(x, TwoFloats):
        return bounds.clip(x)
    if not isinstance(family, Conjugate) or (ranged := in_range(family, x)) is x:
        return bounds.clip(x)
    return namespace(ranged).where(ranged == x, bounds.clip(x), x)


@pytree
class Clipped(Density):
    density: Density
    range: Range
    family: Conjugate | None

    @classmethod
    def of(cls, density: Density, bounds: Range, family: Any) -> Self:
        """The weight stays with the density."""
        conjugate = family if isinstance(family, Conjugate) else None
        return cls(density=density, range=bounds, family=conjugate, weight=density.weight)

    def by_block(self, x: Array) -> Float[Array, "rows blocks classes"]:
        return self.density.by_block(clip(x, self.range, self.family))

    def total(self, x: Array) -> Array:
        return self.density.total(clip(x, self.range, self.family))

    def on_host(self, x: Array) -> Array:
        return self.density.on_host(clip(x, self.range, self.family))

    def scaled(self, weight: Float[Array, " blocks"]) -> Self:
        return self.of(self.density.scaled(weight), self.range, self.family)

    def generative(self) -> Density:
        return self.density
