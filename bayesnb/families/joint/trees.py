"""Trees over columns of levels: the tree that pair counts call for, and the density of a row under it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from bayesnb.families.density import Density
from bayesnb.families.levels.categorical import level_codes
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import TwoFloats, plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import (
    Array,
    add_at,
    fold,
    in_jax,
    log,
    log_sum_exp,
    namespace,
    product,
    weigh,
)
from bayesnb.numerics.pytrees import exportable, pytree, static

Codes = Int[Array, "rows columns"]  # -1 for a missing cell
ByTree = Float[Array, "rows trees classes"]
# An entry for each level, given each code of its column's parent. A root's are under code 0.
Tables = Float[Array, "*classes trees codes levels"]
Flat = Float[Array, "entries+1 classes"]  # their logs, and a last entry of 0


@exportable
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


def maximum_spanning_tree(
    weights: Float[Array, "columns columns"], tolerance: Array
) -> Int[Array, " columns"]:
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


@pytree
class LevelEncoder:
    """From a block's cells to their codes. Levels count as bins, of which only the lower ends are valid."""

    edges: TwoFloats  # (columns, codes)
    is_cut: tuple[bool, ...] = static()
    levels: Levels = static()

    def __call__(self, x: Array) -> Codes:
        passed, x = level_codes(x, 0, self.edges), plain(x)
        xp = namespace(passed)
        codes = xp.minimum(passed, np.array(self.levels.sizes, np.int32) - 1)
        return xp.where(xp.isfinite(x) & (np.array(self.is_cut) | (codes == x)), codes, -1)


@pytree
class Forest:
    """One tree sums a missing cell out. Several must be stars, and one whose root is missing is left out."""

    parents: Float[Array, "*classes trees columns"]  # floats, as is every leaf of a fit
    levels: Levels = static()

    @property
    def _parents(self) -> Int[Array, "trees columns"]:
        return self.parents.astype(np.int32)

    @property
    def _is_root(self) -> Bool[Array, "trees columns"]:
        return self._parents == np.arange(self.parents.shape[-1])

    @property
    def entries(self) -> Bool[Array, "trees codes levels"]:
        """Which entries of the tables mean anything."""
        xp, codes = namespace(self.parents), np.arange(max(self.levels.sizes))[:, None]
        given = xp.where(self._is_root, 1, xp.asarray(self.levels.sizes)[self._parents])
        return codes < given[:, None, self.levels.columns]

    def tabulate(self, pairs: Float[Array, "*classes levels levels"]) -> Tables:
        """The counts of each level with each of its parent's."""
        xp, own = namespace(pairs, self.parents), np.arange(pairs.shape[-1])
        first = xp.where(
            self._is_root[:, self.levels.columns],
            own,
            xp.asarray(self.levels.starts)[self._parents[:, self.levels.columns]],
        )
        partner = (first[:, None] + np.arange(max(self.levels.sizes))[:, None]) * self.entries
        return xp.asarray(pairs)[..., partner, own] * self.entries

    def places(self, codes: Codes) -> Int[Array, "rows trees columns"]:
        """Where each cell's entry lies in flat tables; -1 if it or its parent is missing."""
        xp, size = namespace(codes, self.parents), sum(self.levels.sizes)
        given = xp.where(self._is_root, 0, xp.asarray(codes)[:, self._parents])
        tree = np.arange(len(self.parents))[:, None] * max(self.levels.sizes)
        places = (tree + given) * size + (self.levels.starts + codes)[:, None]
        return xp.where((given >= 0) & (codes >= 0)[:, None], places, -1)

    def by_tree(self, logs: Flat, codes: Codes, places: Array) -> ByTree:
        """Each tree's log probability of the cells present."""
        terms, gaps = _summed(logs, places), (codes < 0).any(1)
        if len(self.parents) > 1:
            return terms
        if in_jax(terms):
            return jax.lax.cond(gaps.any(), lambda: self._sum_product(logs, codes), lambda: terms)
        if gaps.any():
            terms[gaps] = self._sum_product(logs, codes[gaps])
        return terms

    def _sum_product(self, logs: Flat, codes: Codes) -> ByTree:
        """From the leaves up, each column tells its parent how likely each code makes the cells below."""
        xp = namespace(logs, codes, self.parents)
        probs = xp.exp(logs[:-1].T).reshape(logs.shape[1], -1, sum(self.levels.sizes))
        parents, tables = xp.asarray(self._parents[0]), self.levels.padded(probs)
        cells, tables = codes.T[:, None, :, None], tables.transpose(2, 0, 3, 1)
        possible = self.levels.exist[:, None, None] & ((cells < 0) | (cells == np.arange(tables.shape[-1])))
        below = xp.where(possible, xp.zeros((len(probs), 1, 1), probs.dtype), -xp.inf)

        def message(below: Array, j: Array) -> Float[Array, "classes rows codes"]:
            best = below[j].max(-1, keepdims=True).clip(np.finfo(below.dtype).min)
            return log(product(xp.exp(below[j] - best), tables[j])) + best

        order = xp.argsort(-depths(parents))
        below = fold(lambda below, j: add_at(below, parents[j], message(below, j)), below, order[:-1])
        return message(below, order[-1])[..., :1].transpose(1, 2, 0)

    def log_shares(self, codes: Codes, dtype: Any) -> Float[Array, "rows trees 1"]:
        """The log of each tree's share in the mean."""
        present = (codes >= 0) | (codes < 0).all(1, keepdims=True)
        counts = (present if len(self.parents) > 1 else present.any(1, keepdims=True)).astype(dtype)
        return log(counts / counts.sum(1, keepdims=True))[..., None]

    def mean(self, by_tree: ByTree, codes: Codes) -> Float[Array, "rows classes"]:
        if len(self.parents) > 1:
            by_tree = log_sum_exp(by_tree + self.log_shares(codes, by_tree.dtype), 1)
        return namespace(by_tree).where((codes >= 0).any(1, keepdims=True), by_tree[:, 0], 0)

    def log_prob(self, logs: Flat, codes: Codes) -> Float[Array, "rows classes"]:
        return self.mean(self.by_tree(logs, codes, self.places(codes)), codes)

    def chunks(self, num_rows: int, num_classes: int) -> list[slice]:
        """For the host, where a row holds for each column a place in each tree, or one tree's messages."""
        trees, columns = self.parents.shape
        terms = columns * (trees if trees > 1 else num_classes * max(self.levels.sizes))
        return row_chunks(num_rows, terms, 2**21)


def flat_logs(probs: Tables) -> Flat:
    return namespace(probs).pad(log(probs).reshape(len(probs), -1).T, ((0, 1), (0, 0))).copy()


def _summed(logs: Flat, places: Int[Array, "rows trees columns"]) -> ByTree:
    """A tree at a time, so that its tables stay in cache."""
    by_tree = places.swapaxes(0, 1)
    if in_jax(logs, places):
        return jax.lax.map(lambda own: jax.numpy.asarray(logs)[own].sum(1), by_tree).swapaxes(0, 1)
    entries = np.where(by_tree < 0, len(logs) - 1, by_tree).ravel()
    starts = np.arange(0, len(entries) + 1, places.shape[2])
    shape = len(starts) - 1, len(logs)
    sums = scipy.sparse.csr_array((np.ones(len(entries), logs.dtype), entries, starts), shape) @ logs
    return sums.reshape(*by_tree.shape[:2], logs.shape[1]).swapaxes(0, 1)


@pytree
class ForestDensity(Density):
    logs: Flat
    forest: Forest
    encoder: LevelEncoder

    def by_block(self, x: Array) -> Array:
        codes = self.encoder(x)
        if in_jax(codes, self.logs):
            terms = self.forest.log_prob(self.logs, codes)
        else:
            chunks = self.forest.chunks(len(codes), self.logs.shape[1])
            terms = np.concatenate([self.forest.log_prob(self.logs, codes[rows]) for rows in chunks])
        return weigh(self.weight, terms[:, None])
