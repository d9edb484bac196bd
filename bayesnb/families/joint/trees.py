"""Trees over columns of levels: how often each two levels meet, and the tree that this calls for."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, fold, in_jax, log, namespace, product, weigh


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


def heaviest_tree(weights: Float[Array, "columns columns"], tolerance: Array) -> Int[Array, " columns"]:
    """Prim's spanning tree, grown from column 0. Of weights within `tolerance`, the first wins."""
    xp = namespace(weights)
    columns = xp.arange(len(weights))

    def join(state: tuple[Array, Array, Array], _: Array) -> tuple[Array, Array, Array]:
        parents, best, outside = state
        new = (outside & (best >= xp.where(outside, best, -xp.inf).max() - tolerance)).argmax()
        outside = outside & (columns != new)
        closer = outside & (weights[new] > best + tolerance)
        return xp.where(closer, new, parents), xp.where(closer, weights[new], best), outside

    return fold(join, (0 * columns, weights[0], columns > 0), columns[1:])[0]


def depths(parents: Int[Array, " columns"]) -> Int[Array, " columns"]:
    """How many steps each column is from the root. Each turn doubles the steps that it can count."""
    steps = 1 * (parents != namespace(parents).arange(len(parents)))
    for _ in range(len(parents).bit_length()):
        steps, parents = steps + steps[parents], parents[parents]
    return steps


def pair_counts(batch: Batch, levels: Levels) -> Float[Array, "classes levels levels"]:
    """Over the rows that have both cells. `batch.x` holds codes. A level's own count is on the diagonal."""
    size = sum(levels.sizes)
    if in_jax(batch.x, batch.y, batch.weight):
        weights = batch.shares.T * batch.weights
        codes = np.arange(size) - levels.starts[levels.columns]
        has = jnp.asarray(batch.x[:, levels.columns] == codes, weights.dtype)
        return jax.lax.map(lambda own: product(has.T * own, has), weights)
    counts = np.zeros((batch.num_classes, size, size))
    for j, start in enumerate(levels.starts):
        own, rest = slice(start, start + levels.sizes[j]), slice(start, None)
        counts[:, own, rest] = counts_with_later(batch, levels, j)
        counts[:, rest, own] = counts[:, own, rest].mT
    return counts


def counts_with_later(batch: Batch, levels: Levels, j: int) -> Float[np.ndarray, "classes codes levels"]:
    """On the host: column `j` against itself and the columns after it."""
    codes, later = batch.x[:, j:], Levels(levels.sizes[j:])
    shape = batch.num_classes, later.sizes[0] + 1, sum(later.sizes) + 1  # a first entry takes the gaps
    cells = (codes >= 0) * (codes + (later.starts + 1))
    cells += ((batch.y * shape[1] + codes[:, 0] + 1) * shape[2])[:, None]
    weight = None if batch.weight is None else batch.weight.repeat(cells.shape[1])
    return np.bincount(cells.ravel(), weight, np.prod(shape)).reshape(shape)[:, 1:, 1:].astype(float)


def information(counts: Float[Array, "classes levels levels"], ours: Levels, theirs: Levels) -> Array:
    """For each two columns: their mutual information given the class, times the rows that have both."""

    def n_log_n(n: Array) -> Array:
        return weigh(n, log(n).clip(-1e3)).sum(0)

    by_theirs, by_ours = theirs.sums(counts), ours.sums(counts.mT)
    within = theirs.sums(n_log_n(counts)) - n_log_n(by_theirs)
    return ours.sums(within.T).T - theirs.sums(n_log_n(by_ours).T) + n_log_n(ours.sums(by_theirs.mT)).T
