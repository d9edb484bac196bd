"""What follows from a conjugate family's formulas for one class, by mapping them over all.

These are the defaults of `Conjugate`'s kernels, and so the oracle against which faster ones are tested.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from bayesnb.densities.base import Density
from bayesnb.families.belief import Belief
from bayesnb.families.likelihood import LogLikelihood, example
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.cells import plain
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, joins
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Keys

if TYPE_CHECKING:
    from bayesnb.families.conjugate import Conjugate

HARMLESS = 0.5  # stands in for a missing cell, at weight 0: its log and that of its complement are finite


@on_host_too("formula")
def across(family: "Conjugate", formula: Callable[..., Any], by_column: Any, by_class: Any = ()) -> Any:
    """`formula(family, *by_column, *by_class)` for each class and column.

    `by_column` are trees of (columns, ...), and `by_class` of (classes, columns, ...); a joint family's have
    no such column axis. Rows may pass for classes.
    """

    def one(family: "Conjugate", by_column: Any, by_class: Any) -> Any:
        return formula(family, *by_column, *by_class)

    columns = one if family.joint else jax.vmap(one)
    return (jax.vmap(columns, (None, None, 0)) if by_class else columns)(family, by_column, by_class)


@numpyro_alone()
@on_host_too()
def in_support(family: "Conjugate", x: Array) -> Bool[Array, "*rows columns"]:
    support = example(family, x.shape[-1]).support
    return (support(x) | jnp.isnan(x).any(-1))[..., None] if support.event_dim else support(x)


def _usable(family: "Conjugate", x: Array) -> tuple[Array, Array]:
    """Cells that the formulas can take, and which count: each cell, or for a joint family each row."""
    present = ~jnp.isnan(family.as_observed(x))
    if family.joint and family.marginalises(x.shape[-1]):
        cells = (
            jnp.where(x > 0, x, 0) if family.reads in ("counts", "text") else jnp.where(present, x, jnp.nan)
        )
        return cells, present.any(-1)
    cells = jnp.where(present, x, HARMLESS)
    return cells.astype(int) if family.reads == "levels" else cells, present.all(
        -1
    ) if family.joint else present


def _statistics(family: "Conjugate", x: Array, weight: Array) -> Statistics:
    return family.statistics(x, weight)


@numpyro_alone()
@on_host_too()
def class_statistics(family: "Conjugate", x: Array, weight: Float[Array, "rows classes"]) -> Statistics:
    cells, present = _usable(family, x)
    by_column = (cells if family.joint else cells.T,)
    return jax.lax.map(lambda own: across(family, _statistics, (*by_column, own * present.T)), weight.T)


def with_row(family: "Conjugate", belief: Belief, x: Array, weight: Array) -> Belief:
    return belief.update(family.reweight(family.statistics(x[None], jnp.ones(1, weight.dtype)), weight))


def _predictive(family: "Conjugate", x: Array, belief: Belief) -> Array:
    return family.log_predictive(belief, x)


def _left_out(family: "Conjugate", belief: Belief, x: Array, taken: Array) -> Array:
    return family.log_predictive(with_row(family, belief, x, -taken), x)


def _by_column(terms: Array, present: Array) -> Float[Array, "rows columns"]:
    return jnp.where(present, terms, 0).reshape(terms.shape[0], *terms.shape[1:] or (1,))


@on_host_too()
def leave_out(family: "Conjugate", posterior: Belief, x: Array, y: Array, taken: Array) -> Array:
    cells, present = _usable(family, x)
    if not family.joint:
        own = jax.tree.map(itemgetter(y), posterior)
        return _by_column(across(family, _left_out, (), (own, cells, present * taken)), present)

    def of_row(row: tuple[Array, ...]) -> Array:  # one at a time, since a joint belief may be large
        return _left_out(family, jax.tree.map(itemgetter(row[0]), posterior), *row[1:])

    return _by_column(jax.lax.map(of_row, (y, cells, present * taken[:, 0])), present)


@on_host_too()
def log_predictive(family: "Conjugate", belief: Belief, x: Array) -> Float[Array, "rows columns classes"]:
    cells, present = _usable(family, x)
    terms = jax.vmap(lambda row: across(family, _predictive, (row,), (belief,)))(cells)
    return jax.vmap(_by_column, (1, None), -1)(terms, present)


@pytree
class Predictive(Density):
    """The posterior predictive, from `Conjugate.log_predictive`."""

    family: Any
    belief: Belief

    compiles_from: ClassVar[float] = 0  # it runs in JAX anyway, and that route pads rows to a few sizes

    def by_block(self, x: Array) -> Array:
        return self.weight * log_predictive(self.family, self.belief, 1.0 * plain(x))

    def total(self, x: Array) -> Array:
        return self.by_block(x).sum(1)


@on_host_too()
def conditioned(
    family: "Conjugate",
    posterior: Belief,
    x: Array,
    chosen: Int[Array, "rows draws"],
    weight: Array,
    seed: Array,
) -> Float[Array, "classes rows draws"]:
    """Update each row's chosen class by the row, and then sample."""
    (cells, present), log_likelihood = _usable(family, x), LogLikelihood(family)
    num_classes, columns = len(jax.tree.leaves(posterior)[0]), present.shape[1:]

    def one_draw(draw: tuple[Array, Array]) -> Float[Array, "classes rows"]:
        rng, classes = Keys(draw[0], x.dtype), draw[1]
        shared = jax.tree.map(itemgetter(0), posterior.draw(rng, (1, num_classes, *columns)))
        rows = jax.tree.map(itemgetter(classes), posterior), cells, present.astype(x.dtype)
        own = jax.tree.map(
            lambda a: a.swapaxes(0, 1), across(family, with_row, (), rows).draw(rng, (1, *present.shape))
        )
        joined = jax.vmap(log_likelihood)(own, x[:, None])[:, 0]
        terms = jnp.where(joins(classes, num_classes).T[..., None], joined, log_likelihood(shared, x))
        return jnp.where(weight != 0, weight * terms, 0).sum(-1).T

    keys = jax.random.split(jax.random.key(seed), chosen.shape[1])
    return jnp.moveaxis(jax.lax.map(one_draw, (keys, chosen.T)), 0, -1)
