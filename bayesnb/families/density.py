"""What every fitted density can do, and that of any likelihood averaged over draws of its parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float

from bayesnb.numerics.cells import SparseRows, TwoFloats, plain, subtract, sum_entries
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, in_jax, namespace, weigh
from bayesnb.numerics.pytrees import pytree

# From this many rows on, a loop over columns repays its longer compile.
MANY_ROWS = 256


def are_few(cells: Array) -> bool:
    """Under `jax.export` the number of rows may be a symbol, and then it counts as many."""
    return isinstance(cells.shape[0], int) and cells.shape[0] < MANY_ROWS


@pytree
class Density(ABC):
    """log p(cells | class) for the blocks of one term, each times its weight. A missing cell adds 0."""

    weight: Float[Array, "blocks 1"]

    # From so many cells on, compiled code repays its compile. A greater number says that `on_host` is a
    # kernel of its own, which holds no term for each cell and class.
    compiles_from: ClassVar[float] = 10**6

    @abstractmethod
    def by_block(self, x: Array) -> Float[Array, "rows blocks classes"]:
        """Each block's term. NumPy cells are scored on the host, with nothing compiled."""

    def total(self, x: Array) -> Float[Array, "rows classes"]:
        """The sum of `by_block` in JAX. An override need not hold all its terms."""
        return self.by_block(x).sum(1)

    def on_host(self, x: Array) -> Float[np.ndarray, "rows classes"]:
        """The sum of `by_block` in NumPy's float64."""
        return np.asarray(self.by_block(x)).sum(1)

    def scaled(self, weight: Float[Array, " blocks"]) -> Self:
        return replace(self, weight=self.weight * weight[:, None])

    def take(self, columns: Array) -> Self:
        """These columns of a density that scores each by itself."""
        return jax.tree.map(lambda leaf: rows_of(leaf, columns), self)

    def masked(self, informative: Array) -> Self:
        """With no evidence from the columns that are not informative. Most joint densities have none such."""
        return self.scaled(informative) if len(self.weight) == len(informative) else self

    def generative(self) -> "Density":
        """Without what a calibrated score does to the cells, but for the weight."""
        return self


@pytree
class Elementwise(Density):
    """A formula for one cell. Every leaf has columns on its first axis."""

    @abstractmethod
    def log_prob(self, x: Array) -> Array:
        """The formula, broadcast over the leaves, with 0 where `x` is NaN."""

    @abstractmethod
    def cells(self, x: Array) -> Float[Array, "rows columns"]:
        """What `log_prob` takes, with NaN for any cell that it cannot score."""

    def by_block(self, x: Array) -> Float[Array, "rows blocks classes"]:
        return self.weight * self.log_prob(self.cells(x)[..., None])

    def total(self, x: Array) -> Array:
        return self.add_up(self.cells(x))

    def add_up(self, cells: Array) -> Float[Array, "rows classes"]:
        if are_few(cells):
            return (self.weight * self.log_prob(cells[..., None])).sum(1)
        return fold_columns(lambda total, column, x: total + column.weight * column.log_prob(x), self, cells)


def fold_columns(step: Callable[[Array, Any, Array], Array], density: Any, cells: Array) -> Array:
    """Run `step(total, one column of density, one column of cells)` over the columns.

    Inside, rows lie along the last axis and a turn of the loop takes several columns: XLA then makes
    vectorised passes over a total that stays in cache. That is as fast as a matrix product, and nothing
    cancels. The loop must turn twice or more and come last. Otherwise XLA dissolves it, and repeats the
    whole sum in everything that uses it, which is five times slower.
    """
    columns = jax.tree.map(lambda leaf: leaf[..., None], density), cells.T
    num_classes = max(leaf.shape[-1] for leaf in jax.tree.leaves(density) if leaf.ndim == 2)
    total = jnp.broadcast_to(jnp.zeros_like(cells[:, 0]), (num_classes, cells.shape[0]))
    per_turn = min(max(cells.shape[1] // 2, 1), 10)
    odd = cells.shape[1] % per_turn
    for part in (slice(odd), slice(odd, None)):
        some = jax.tree.map(itemgetter(part), columns)
        total, _ = jax.lax.scan(lambda t, c: (step(t, *c), None), total, some, unroll=per_turn)
    return total.T


def log_mean_exp(term: Callable[[Any], Array], draws: Any) -> Array:
    """log of the mean of exp `term(draw)`, holding one draw's terms at a time."""

    def step(total: Array, draw: Any) -> tuple[Array, None]:
        return jnp.logaddexp(total, term(draw)), None

    first = term(jax.tree.map(lambda leaf: leaf[0], draws))
    total, _ = jax.lax.scan(step, first, jax.tree.map(lambda leaf: leaf[1:], draws))
    return total - jnp.log(len(jax.tree.leaves(draws)[0])).astype(total.dtype)


@pytree
class Draws(Density):
    """Each block is averaged apart, as blocks are independent in the posterior."""

    parameters: dict[str, Float[Array, "draws classes *columns"]]
    informative: Float[Array, " columns"]
    centre: TwoFloats | None = None  # already taken off `parameters["loc"]`
    log_likelihood: Callable[..., Array]  # a pytree, so that like fits share compiled code

    compiles_from: ClassVar[float] = 0

    @property
    def num_draws(self) -> int:
        return len(next(iter(self.parameters.values())))

    def at(self, parameters: dict[str, Array], x: Array) -> Float[Array, "rows blocks classes"]:
        """The unweighted terms under one draw."""
        cells = plain(x) if self.centre is None else subtract(x, self.centre)
        cells = jnp.where(self.informative > 0, cells, jnp.nan).astype(jnp.result_type(self.informative))
        terms = self.log_likelihood(parameters, cells).swapaxes(1, 2)
        return terms.sum(1, keepdims=True) if len(self.weight) == 1 else terms

    def by_draw(self, x: Array) -> Float[Array, "draws rows blocks classes"]:
        return _by_draw(self, plain(x))

    def by_block(self, x: Array) -> Array:
        return weigh(self.weight, _averaged(self, x if isinstance(x, TwoFloats) else plain(x)))


@on_host_too()
def _by_draw(density: Draws, x: Array) -> Array:
    return jax.lax.map(lambda draw: density.at(draw, x), density.parameters)


@on_host_too()
def _averaged(density: Draws, x: Array) -> Array:
    return log_mean_exp(lambda draw: density.at(draw, x), density.parameters)


# One wide block, which costs only as much as its stored entries


def sum_stored(term: Callable[[Array, Array], Array], x: Array) -> Array:
    """Add up `term(columns, values)` over each row's stored entries, in any form."""
    if scipy.sparse.issparse(x):
        return sum_entries(x, term(x.indices, x.data))
    x = x if isinstance(x, SparseRows) else SparseRows.of(x)
    entries = (x.columns.T, x.values.T)
    first = term(entries[0][0], entries[1][0])
    rest = jax.tree.map(lambda leaf: leaf[1:], entries)
    return jax.lax.scan(lambda total, entry: (total + term(*entry), None), first, rest, unroll=4)[0]


def rows_of(table: Array, columns: Array) -> Array:
    return jnp.asarray(table).at[columns].get(mode="clip") if in_jax(table, columns) else table[columns]


def columns_of(by_class: Any, columns: Array) -> Any:
    """Of a tree of (classes, columns, ...)."""
    return jax.tree.map(lambda leaf: rows_of(leaf.swapaxes(0, 1), columns).swapaxes(0, 1), by_class)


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
        theirs = self.dense.take(columns)
        change = theirs.by_block(values[None])[0] - rows_of(self.at_zero, columns)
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
