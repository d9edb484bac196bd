"""How often each two levels meet in each class, and what that says of how their columns depend."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, in_jax, log, weigh
from bayesnb.numerics.levels import Levels
from bayesnb.numerics.matrices import product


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
