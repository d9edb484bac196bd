"""In a class that has rows but no values in a column, a value has the density of the other classes' values.

That is their mixture, so the value neither raises nor lowers the class's probability.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesnb.densities.base import Density
from bayesnb.numerics.cells import TwoFloats, plain
from bayesnb.numerics.functions import Array, divide, in_jax, log, log_sum_exp, namespace, weigh
from bayesnb.numerics.pytrees import pytree

ByClass = Float[Array, "*any classes"]


def mixture(scores: ByClass, rows: ByClass) -> Float[Array, "*any 1"]:
    """Of the classes' log densities, in proportion to their rows."""
    return log_sum_exp(scores + log(divide(rows, rows.sum(-1, keepdims=True), otherwise=1)), -1)


@pytree
class Borrowed(Density):
    """For blocks of one column each."""

    density: Any
    lenders: Float[Array, "columns classes"]  # each class's rows, or 0 if it has no values
    borrows: Float[Array, "columns classes"]  # 1 or 0

    def by_block(self, x: Array) -> Array:
        own = self.density.by_block(x)
        return weigh(self.weight, namespace(own).where(self.borrows > 0, mixture(own, self.lenders), own))

    def total(self, x: Array) -> Array:
        """A `State` cannot know beforehand whether any class borrows, and mostly none does."""
        if not in_jax(self.borrows, *jax.tree.leaves(x)):
            return self.by_block(x).sum(1)
        return jax.lax.cond(
            _any_in_batch(self.borrows > 0),
            lambda: self.by_block(x).sum(1),
            lambda: self.density.scaled(self.weight[:, 0]).total(x),
        )

    def __getattr__(self, name: str) -> Any:
        """The draws of a sampled density are the classes' own."""
        if name in ("parameters", "at"):
            return getattr(self.density, name)
        raise AttributeError(name)


@pytree
class JointlyBorrowed(Borrowed):
    """For one block of several columns. A class borrows the density of the cells it lacks, given the rest."""

    def by_block(self, x: Array) -> Array:
        x = x if isinstance(x, TwoFloats) else plain(x)
        own = self.density.by_block(x)[:, 0]
        xp = namespace(own)

        def of_class(position: Array) -> Float[Array, " rows"]:
            lacks = self.borrows[:, position] > 0
            rest = self.density.by_block(jax.tree.map(lambda leaf: xp.where(lacks, xp.nan, leaf), x))[:, 0]
            lenders = xp.where(lacks[:, None], self.lenders, self.lenders.max(0)).min(0)
            whole, given = (mixture(scores, lenders)[:, 0] for scores in (own, rest))
            return rest[:, position] + (whole - xp.where(xp.isfinite(given), given, 0))

        if xp is jnp:
            borrowed = jax.lax.map(of_class, jnp.arange(own.shape[1]))
            return weigh(self.weight, jnp.where(self.borrows.any(0), borrowed.T, own)[:, None])
        scores = own.copy()
        for position in self.borrows.any(0).nonzero()[0]:
            scores[:, position] = of_class(position)
        return weigh(self.weight, scores[:, None])


@jax.custom_batching.custom_vmap
def _any_in_batch(flags: Array) -> Array:
    """Under `vmap` it stays one answer for the whole batch, or `cond` would run both its branches."""
    return flags.any()


_any_in_batch.def_vmap(lambda size, batched, flags: (_any_in_batch(flags), False))
