"""A table of log probabilities, read by level."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from bayesnb.densities.base import Density, are_few
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, in_jax, log, namespace
from bayesnb.numerics.pytrees import pytree


def level_codes(x: Array, num_levels: int, edges: Array | None = None) -> Int[Array, "rows columns"]:
    """Cells as positions among the levels, with -1 for a missing cell and for a code that is none."""
    x = plain(x)
    xp = namespace(x, edges)
    if edges is not None:
        return xp.where(xp.isnan(x), -1, _edges_passed(x, edges))
    valid = (x >= 0) & (x <= num_levels - 1)
    if xp.issubdtype(x.dtype, xp.floating):
        valid &= x == xp.floor(x)
    return xp.where(valid, xp.where(valid, x, 0).astype(xp.int32), -1)


def _edges_passed(x: Array, edges: Array) -> Int[Array, "rows columns"]:
    if in_jax(x, edges):
        return (x[..., None] >= edges).sum(-1, dtype=jnp.int32)
    # An edge at a time, down contiguous columns and in bytes: NumPy is slow to sum a short last axis.
    x = np.asfortranarray(x)
    passed = np.zeros_like(x, np.min_scalar_type(edges.shape[-1]))
    for edge in np.moveaxis(edges, -1, 0):
        passed += (x >= edge).view(np.uint8)
    return passed.astype(np.int32)


@pytree
class Lookup(Density):
    """Level -1 is a last row of zeros, so a missing cell needs no branch."""

    log_probs: Float[Array, "columns levels+1 classes"]
    edges: Float[Array, "columns levels-1"] | None

    @classmethod
    def of(cls, probs: Float[Array, "classes columns levels"], edges: Array | None = None) -> Self:
        xp = namespace(probs)
        table = xp.pad(log(probs).transpose(1, 2, 0), ((0, 0), (0, 1), (0, 0)))
        if edges is not None:
            edges = xp.broadcast_to(edges, (len(table), probs.shape[2] - 1)).copy()
        return cls(log_probs=table, edges=edges, weight=xp.ones_like(table[:, :1, 0]))

    def _codes(self, x: Array) -> Array:
        return level_codes(x, self.log_probs.shape[1] - 1, self.edges)

    def by_block(self, x: Array) -> Array:
        codes = self._codes(x)
        return self.weight * self.log_probs[namespace(codes).arange(codes.shape[1]), codes]

    def total(self, x: Array) -> Array:
        codes = self._codes(x)
        if are_few(codes):
            return self.by_block(x).sum(1)

        def step(total: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
            table, weight, levels = column
            return total + weight * table.at[levels].get(mode="promise_in_bounds"), None

        start = jnp.zeros((codes.shape[0], self.log_probs.shape[2]), self.log_probs.dtype)
        return jax.lax.scan(step, start, (self.log_probs, self.weight, codes.T), unroll=10)[0]
