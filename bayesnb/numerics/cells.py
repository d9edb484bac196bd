"""The forms in which a term's cells reach JAX. Every leaf has rows on its first axis."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from bayesnb.numerics.functions import Array, in_jax
from bayesnb.numerics.pytrees import pytree, static


@pytree
class TwoFloats:
    """float64 numbers as `high + low`, so that differences survive a cast to float32.

    A timestamp in float32 is only good to two minutes; its distance from a nearby one stays exact.
    """

    high: Array
    low: Array

    @classmethod
    def of(cls, x: Array) -> Self:
        if in_jax(x):
            return cls(high=x, low=jnp.zeros_like(x))
        high = np.where(np.abs(x) < np.finfo(np.float32).max, x, 0).astype(np.float32).astype(np.float64)
        return cls(high=high, low=x - high)


@pytree
class SparseRows:
    """Each row's stored entries, padded with zeros to one width."""

    columns: Int[Array, "rows width"]
    values: Float[Array, "rows width"]
    num_columns: int = static()

    @classmethod
    def of(cls, x: Array) -> Self:
        """From a CSR array, or from a dense one with every cell stored."""
        if not scipy.sparse.issparse(x):
            every = jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape)
            return cls(columns=every, values=x, num_columns=x.shape[1])
        lengths = np.diff(x.indptr)
        stored = np.arange(padded_width(lengths.max(initial=0))) < lengths[:, None]
        columns, values = np.zeros(stored.shape, np.int32), np.zeros(stored.shape)
        columns[stored], values[stored] = x.indices, x.data
        return cls(columns=columns, values=values, num_columns=x.shape[1])

    def repeats_first(self) -> Self:
        """The same rows with values other than 0 and 1 in front, so that most of the width has none."""
        order = np.argsort((self.values == 0) | (self.values == 1), axis=1, kind="stable")
        order += np.arange(len(order))[:, None] * order.shape[1]
        return replace(self, columns=self.columns.take(order), values=self.values.take(order))


def padded_width(length: int) -> int:
    """The next of 16, 24, 32, 48, 64, ...: few shapes to compile, and little padding."""
    power = 1 << (max(int(length), 16) - 1).bit_length()
    return power * 3 // 4 if max(length, 16) <= power * 3 // 4 else power


def plain(x: Array) -> Array:
    """Cells in any form, as one dense array."""
    if isinstance(x, TwoFloats):
        return x.high + x.low
    if isinstance(x, SparseRows):
        rows = jnp.arange(x.values.shape[0])[:, None]
        zeros = jnp.zeros((rows.shape[0], x.num_columns), jnp.result_type(x.values))
        return zeros.at[rows, x.columns].add(x.values)
    return x.toarray() if scipy.sparse.issparse(x) else x


def first_columns(x: Array, width: int) -> Array:
    """So many of them, of cells in any form."""
    if isinstance(x, SparseRows):
        kept = x.columns < width
        return SparseRows(columns=x.columns * kept, values=jnp.where(kept, x.values, 0), num_columns=width)
    return jax.tree.map(lambda leaf: leaf if leaf.shape[1] == width else leaf[:, :width], x)


def last_column(x: Array) -> Float[Array, " rows"]:
    if isinstance(x, SparseRows):
        return jnp.where(x.columns == x.num_columns - 1, x.values, 0).sum(1)
    return plain(jax.tree.map(lambda leaf: leaf[:, -1:], x))[:, 0]


def with_last_column(x: Array, column: Float[Array, " rows"]) -> Array:
    """A dense or CSR array with one more. Its order in memory is kept, since a transposing copy is slow."""
    if scipy.sparse.issparse(x):
        return scipy.sparse.hstack([x, scipy.sparse.csr_array(column[:, None])], "csr")
    if in_jax(x, column):
        return jnp.concatenate([x, column[:, None].astype(x.dtype)], 1)
    both = np.empty_like(x, np.result_type(x, column), shape=(len(x), x.shape[1] + 1))
    both[:, :-1], both[:, -1] = x, column
    return both


def as_floats(x: np.ndarray) -> np.ndarray:
    """Level codes, of which the negative ones are missing, with NaN there; numbers stay as they are."""
    return x if x.dtype.kind == "f" else np.where(x >= 0, x, np.nan)


def subtract(x: Array, centre: TwoFloats) -> Array:
    """`x - centre`, without rounding either one first."""
    if isinstance(x, TwoFloats):
        return (x.high - centre.high) + (x.low - centre.low)
    return (plain(x) - centre.high) - centre.low


def take_rows(x: Array, rows: slice | np.ndarray, dtype: type | None = None) -> Array:
    """`x[rows]`, as `dtype` if given. For a run of CSR rows it skips SciPy's test of every entry's column."""
    if not (scipy.sparse.issparse(x) and isinstance(rows, slice)):
        return x[rows].astype(dtype or x.dtype, copy=False)
    start, stop, _ = rows.indices(x.shape[0])
    pointers, shape = x.indptr[start : stop + 1], (stop - start, x.shape[1])
    entries = slice(pointers[0], pointers[-1])
    part = scipy.sparse.csr_array(shape)  # given the arrays, the constructor would copy them
    part.data = x.data[entries].astype(dtype or x.dtype, copy=False)
    part.indices, part.indptr = x.indices[entries], pointers - pointers[0]
    return part


def entry_rows(x: scipy.sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))


def sum_entries(x: scipy.sparse.csr_array, terms: np.ndarray) -> np.ndarray:
    """Add up `terms`, one for each stored entry, by row."""
    rows = scipy.sparse.csr_array((np.ones(x.nnz), np.arange(x.nnz), x.indptr), (x.shape[0], x.nnz))
    return rows @ terms
