"""A table of log probabilities, read by level."""

import math
from functools import cached_property
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from bayesnb.densities.base import Density, are_few
from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.functions import Array, in_jax, log, namespace, weigh
from bayesnb.numerics.pytrees import pytree

PAIR_TABLE = 2**11  # the most numbers for a pair of columns: the tables must stay in cache


def level_codes(x: Array, num_levels: int, edges: Array | None = None) -> Int[Array, "rows columns"]:
    """Cells as positions among the levels, with -1 for a missing cell and for a code that is none."""
    given, x = x, plain(x)
    if edges is not None:
        passed = _edges_passed(given, edges)
        return namespace(passed).where(namespace(x).isnan(x), -1, passed)
    xp = namespace(x)
    valid = (x >= 0) & (x <= num_levels - 1)
    if xp.issubdtype(x.dtype, xp.floating):
        valid &= x == xp.floor(x)
    return xp.where(valid, xp.where(valid, x, 0).astype(xp.int32), -1)


def _edges_passed(x: Array, edges: Array) -> Int[Array, "rows columns"]:
    if isinstance(x, TwoFloats) and isinstance(edges, TwoFloats):
        return (subtract(jax.tree.map(lambda part: part[..., None], x), edges) >= 0).sum(-1, dtype=np.int32)
    x, edges = plain(x), plain(edges)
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
    edges: TwoFloats | None  # (columns, levels - 1)

    compiles_from: ClassVar[float] = math.inf

    @classmethod
    def of(cls, probs: Float[Array, "classes columns levels"], edges: Array | None = None) -> Self:
        return cls.of_scores(log(probs), edges)

    @classmethod
    def of_scores(cls, scores: Float[Array, "classes columns levels"], edges: Array | None) -> Self:
        xp = namespace(scores)
        table = xp.pad(scores.transpose(1, 2, 0), ((0, 0), (0, 1), (0, 0)))
        if edges is not None:
            edges = TwoFloats.of(xp.broadcast_to(edges, (len(table), scores.shape[2] - 1)))
        return cls(log_probs=table, edges=edges, weight=xp.ones_like(table[:, :1, 0]))

    def _codes(self, x: Array) -> Array:
        return level_codes(x, self.log_probs.shape[1] - 1, self.edges)

    def by_block(self, x: Array) -> Array:
        codes = self._codes(x)
        return self.weight * self.log_probs[namespace(codes).arange(codes.shape[1]), codes]

    def on_host(self, x: Array) -> np.ndarray:
        """A product with the rows' one-hot codes. Where levels are few, one code stands for two columns."""
        size = self.log_probs.shape[1]
        is_read = self.edges is None and x.dtype.kind in "iu"  # whole numbers were checked as they were read
        codes = x if is_read else self._codes(x)
        if are_few(codes):
            return self._weighted[np.arange(codes.shape[1]), np.maximum(codes, -1, dtype=np.intp)].sum(1)
        codes, table = codes.astype(np.int32, order="C"), self._weighted
        unsigned = codes.view(np.uint32)  # in which a negative code is a huge one
        if unsigned.max() >= size:
            np.minimum(unsigned, size - 1, out=unsigned)
        if size**2 * table.shape[2] <= PAIR_TABLE:
            codes, second, table = codes[:, ::2] * size, codes[:, 1::2], self._of_pairs
            codes[:, : second.shape[1]] += second
        codes += np.arange(len(table), dtype=np.int32) * table.shape[1]
        entries = np.ones(codes.size), codes.ravel(), np.arange(0, codes.size + 1, len(table), dtype=np.int32)
        table = table.reshape(-1, table.shape[2])
        return scipy.sparse.csr_array(entries, (len(codes), len(table))) @ table

    @cached_property
    def _weighted(self) -> Float[np.ndarray, "columns levels+1 classes"]:
        return weigh(self.weight[..., None], self.log_probs)

    @cached_property
    def _of_pairs(self) -> Float[np.ndarray, "pairs levels classes"]:
        even = np.pad(self._weighted, ((0, len(self._weighted) % 2), (0, 0), (0, 0)))
        return (even[::2, :, None] + even[1::2, None]).reshape(len(even) // 2, -1, even.shape[2])

    def total(self, x: Array) -> Array:
        codes = self._codes(x)
        if are_few(codes):
            return self.by_block(x).sum(1)

        def step(total: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
            table, weight, levels = column
            return total + weight * table.at[levels].get(mode="promise_in_bounds"), None

        start = jnp.zeros((codes.shape[0], self.log_probs.shape[2]), self.log_probs.dtype)
        return jax.lax.scan(step, start, (self.log_probs, self.weight, codes.T), unroll=10)[0]
