"""Densities of one wide block that cost only as much as its stored entries."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float

from bayesnb.families.density import Density
from bayesnb.numerics.cells import SparseRows, entry_rows, plain, sum_entries
from bayesnb.numerics.functions import Array, divide, in_jax, log_rising, namespace, weigh
from bayesnb.numerics.pytrees import pytree, static

Term = Callable[[Array, Array], Array]


def sum_stored(term: Term, x: Array) -> Array:
    """Add up `term(columns, values)` over each row's stored entries, in any form."""
    if scipy.sparse.issparse(x):
        return sum_entries(x, term(x.indices, x.data))
    x = x if isinstance(x, SparseRows) else SparseRows.of(x)
    entries = (x.columns.T, x.values.T)
    first = term(entries[0][0], entries[1][0])
    rest = jax.tree.map(lambda leaf: leaf[1:], entries)
    return jax.lax.scan(lambda total, entry: (total + term(*entry), None), first, rest, unroll=4)[0]


def _rows_of(table: Array, columns: Array) -> Array:
    return table.at[columns].get(mode="clip") if in_jax(table) else table[columns]


def _counts(values: Array) -> Array:
    """Counts as a column, with 0 for any that is missing or impossible."""
    xp = namespace(values)
    return xp.where((values > 0) & (values < xp.inf), values, 0)[:, None]


@pytree
class Sparse(Density):
    """One block, scored from a CSR array on the host or from `SparseRows` in JAX."""

    @abstractmethod
    def score(self, x: Array) -> Float[Array, "rows classes"]: ...

    @abstractmethod
    def by_entry(self, x: scipy.sparse.csr_array) -> Float[np.ndarray, "entries classes"]:
        """Each stored entry's share of the score, before the weight."""

    def total(self, x: Array) -> Array:
        return self.weight * self.score(x)

    def by_block(self, x: Array) -> Array:
        return self.total(x)[:, None]


@pytree
class Tokens(Sparse):
    """Σ count · log probability."""

    log_probs: Float[Array, "columns classes"]

    compiles_from: ClassVar[float] = math.inf

    def _term(self, columns: Array, values: Array) -> Array:
        return weigh(_counts(values), _rows_of(self.log_probs, columns))

    def score(self, x: Array) -> Array:
        return sum_stored(self._term, x)

    def on_host(self, x: Array) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            product = x @ self.log_probs
        if np.isnan(product).any():  # 0 log 0
            product = self.score(scipy.sparse.csr_array(x))
        return self.weight * product

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        return self._term(x.indices, x.data)


@pytree
class DirichletTokens(Sparse):
    """The Dirichlet-multinomial: Σ log rising(a, count) - log rising(Σ a, Σ count)."""

    log_concentration: Float[Array, "columns classes"]
    total_concentration: Float[Array, " classes"]

    compiles_from: ClassVar[float] = math.inf

    def _term(self, columns: Array, values: Array) -> Array:
        # Most words occur once, and log rising(a, 1) is just log a.
        counts, log_a = _counts(values), _rows_of(self.log_concentration, columns)
        repeated = ((counts != 0) & (counts != 1))[:, 0]
        if in_jax(values):
            return jax.lax.cond(
                repeated.any(), lambda: log_rising(jnp.exp(log_a), counts), lambda: counts * log_a
            )
        terms = counts * log_a
        terms[repeated] = log_rising(np.exp(log_a[repeated]), counts[repeated])
        return terms

    def _lengths(self, x: Array) -> Array:
        return sum_stored(lambda _, values: _counts(values), x)

    def score(self, x: Array) -> Array:
        return sum_stored(self._term, x) - log_rising(self.total_concentration, self._lengths(x))

    def on_host(self, x: Array) -> np.ndarray:
        """One product for the words that occur once, and a term for each distinct pair of word and count."""
        width, once = len(self.log_concentration), x.data == 1
        singles = scipy.sparse.csr_array((once.astype(float), x.indices, x.indptr), x.shape)
        others = np.flatnonzero(~once)
        counts, count_of = np.unique(x.data[others], return_inverse=True)
        pairs, pair_of = np.unique(count_of * width + x.indices[others], return_inverse=True)
        repeats = scipy.sparse.csr_array(
            (np.ones(len(others)), pair_of, np.searchsorted(others, x.indptr)), (x.shape[0], len(pairs))
        )
        lengths, length_of = np.unique(x.sum(1), return_inverse=True)
        return self.weight * (
            singles @ self.log_concentration
            + repeats @ self._term(pairs % width, counts[pairs // width])
            - log_rising(self.total_concentration, lengths[:, None])[length_of]
        )

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        lengths = self._lengths(x)
        per_token = divide(log_rising(self.total_concentration, lengths), lengths)
        return self._term(x.indices, x.data) - _counts(x.data) * per_token[entry_rows(x)]


def damper(x: Array, damping: float) -> Float[Array, "rows 1"]:
    """What a calibrated score multiplies a block of tokens by: each row's length to the power -damping."""
    return sum_stored(lambda _, values: _counts(values), x).clip(1) ** -damping


def capped(x: Array, most: Float[Array, " 1"] | None) -> Array:
    """Counts in any form, with none above `most`."""
    if most is None:
        return x
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_array((x.data.clip(max=most), x.indices, x.indptr), x.shape)
    if isinstance(x, SparseRows):
        return replace(x, values=capped(x.values, most))
    return namespace(x, most).where((x > most) & (x < np.inf), most, x)


@pytree
class Damped(Sparse):
    """Tokens whose evidence grows more slowly than their number, and not at all beyond a count of `most`."""

    tokens: Sparse
    damping: float = static()
    most: Float[Array, " 1"] | None

    compiles_from: ClassVar[float] = math.inf

    def score(self, x: Array) -> Array:
        x = capped(x, self.most)
        return self.tokens.score(x) * damper(x, self.damping)

    def on_host(self, x: Array) -> np.ndarray:
        x = capped(x, self.most)
        return replace(self.tokens, weight=self.weight).on_host(x) * damper(x, self.damping)

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        x = capped(x, self.most)
        return self.tokens.by_entry(x) * damper(x, self.damping)[entry_rows(x)]

    def generative(self) -> Density:
        return self.tokens


@pytree
class MostlyZeros(Sparse):
    """Any column-wise density: the score of a row of zeros, corrected at each stored entry.

    Where some class all but rules a zero out, taking its term back would cancel the row's other digits.
    Those `steep` columns add it only where it applies. They are few, since that class always stores them.
    """

    dense: Density
    at_zero: Float[Array, "columns classes"]  # 0 in steep columns
    all_zeros: Float[Array, " classes"]
    steep: Float[Array, "steep classes"]
    slots: Float[Array, " columns"]  # each column's place in `steep`, or one past its end
    unclipped: "MostlyZeros | None" = None  # where `dense` clips the cells

    @classmethod
    def of(cls, dense: Density) -> Self:
        at_zero = dense.by_block(np.zeros((1, len(dense.weight))))[0]
        is_steep = at_zero.min(1) < -100
        mild = np.where(is_steep[:, None], 0, at_zero)
        return cls(
            dense=dense,
            at_zero=mild,
            all_zeros=mild.sum(0),
            steep=at_zero[is_steep],
            slots=np.where(is_steep, is_steep.cumsum() - 1, is_steep.sum()).astype(float),
            weight=np.ones((1, 1)),
        )

    def generative(self) -> Density:
        return self.unclipped or self

    def _term(self, columns: Array, values: Array) -> Array:
        theirs = jax.tree.map(lambda leaf: _rows_of(leaf, columns), self.dense)
        change = theirs.by_block(values[None])[0] - _rows_of(self.at_zero, columns)
        return namespace(values).where(values[:, None] != 0, change, 0)

    def _steep_zeros(self, x: Array) -> Bool[Array, "rows steep"]:
        width, slots = len(self.steep) + 1, self.slots.astype(int)
        if scipy.sparse.issparse(x):
            stored = scipy.sparse.csr_array((x.data != 0, slots[x.indices], x.indptr), (x.shape[0], width))
        else:
            x = x if isinstance(x, SparseRows) else SparseRows.of(x)
            stored = SparseRows(columns=slots[x.columns], values=1 * (x.values != 0), num_columns=width)
        return plain(stored)[:, :-1] == 0

    def score(self, x: Array) -> Array:
        score = self.all_zeros + sum_stored(self._term, x)
        if not len(self.steep):
            return score
        return score + namespace(score).where(self._steep_zeros(x)[..., None], self.steep, 0).sum(1)

    def by_entry(self, x: scipy.sparse.csr_array) -> np.ndarray:
        return self._term(x.indices, x.data)
