"""In a class that has rows but no values in a column, a value has the density of the other classes' values.

That is their mixture, so the value neither raises nor lowers the class's probability.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.families.counts.tokens import TokenFamily
from bayesnb.families.density import Density, Draws
from bayesnb.numerics.cells import TwoFloats, as_floats, plain
from bayesnb.numerics.functions import Array, divide, in_jax, leading, log, log_sum_exp, namespace, weigh
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.term import Term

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
            hidden = xp.pad(lacks, (0, jax.tree.leaves(x)[0].shape[1] - len(lacks)))  # never a stratum
            rest = self.density.by_block(jax.tree.map(lambda leaf: xp.where(hidden, xp.nan, leaf), x))[:, 0]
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


def with_borrowing(term: Term, density: Density, class_rows: Float[Array, " classes"]) -> Density:
    """The term's own density, with a value saying nothing for a class that has none in its column."""
    values, kind = term.num_values, Borrowed if len(density.weight) == term.width else JointlyBorrowed
    if _lends_tokens(term) and isinstance(density, Draws):
        values, kind = term.statistics["counts"].sum(1, keepdims=True), Borrowed
    if values is None:
        return density
    lenders, borrowers = _lenders_and_borrowers(values.T, class_rows)
    if not in_jax(borrowers) and not borrowers.any():
        return density
    return kind(density=density, lenders=lenders, borrows=1.0 * borrowers, weight=0 * density.weight + 1)


def with_borrowed_tokens(term: Term, class_counts: Array) -> Term:
    """A block of tokens, in which a class that has rows but no tokens has those of all the others."""
    if not _lends_tokens(term):
        return term
    counts = term.statistics["counts"]
    borrowers = (counts.reshape(len(counts), -1).sum(1) == 0) & (class_counts > 0)
    if not in_jax(borrowers) and not borrowers.any():
        return term
    borrowed = namespace(borrowers).where(leading(borrowers, counts), counts.sum(0), counts)
    return replace(term, statistics=term.statistics | {"counts": borrowed})


def _lends_tokens(term: Term) -> bool:
    return term.borrows and isinstance(term.family, TokenFamily)


def _lenders_and_borrowers(values: Float[Array, "*any classes"], rows: Array) -> tuple[Array, Array]:
    """The rows of the classes that have values, and which classes have only rows."""
    return rows * (values > 0), (values <= 0) & (rows > 0) & (values > 0).any(-1, keepdims=True)


def left_out_gain(
    term: Term,
    x: Array,
    class_rows: Float[Array, " classes"],
    taken: Float[Array, "rows classes"],
    leave_out: Callable[..., Array],
) -> Float[Array, "rows classes"]:
    """What borrowing adds without `taken` of each row, which may have held its class's only value.

    The term's blocks are single columns, and `leave_out` is as `Term.leave_out`.
    """
    values: Any = term.num_values
    xp, taken = namespace(taken), taken[:, None]
    if xp is np and not ((values <= taken.max()) & (values < class_rows[:, None])).any():
        return np.zeros((1, 1))
    present = ~xp.isnan(term.as_observed(as_floats(plain(x))))
    left = values.T - taken * present[..., None]
    lenders, borrowers = _lenders_and_borrowers(left * (left > 1e-6 * taken), class_rows - taken)
    each = [leave_out(x, xp.full(len(taken), c), taken[..., c]) for c in range(len(class_rows))]
    own = xp.stack(each, -1)
    return weighted_gain(term, xp.where(borrowers, mixture(own, lenders), own), own, x)


def weighted_gain(term: Term, after: Array, before: Array, x: Array) -> Float[Array, "rows classes"]:
    xp = namespace(after)
    gain = after - xp.where(xp.isfinite(before), before, 0)
    return term.damped(weigh(term.weight[:, None], xp.where(after == before, 0, gain)).sum(1), x)
