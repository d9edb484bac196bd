"""Any likelihood, averaged over draws of its parameters."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesnb.densities.base import Density
from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, weigh
from bayesnb.numerics.pytrees import pytree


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
    log_likelihood: Callable[
        [dict[str, Array], Array], Array
    ]  # a pytree, so that like fits share compiled code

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

    def total(self, x: Array) -> Array:
        return self.by_block(x).sum(1)


@on_host_too()
def _by_draw(density: Draws, x: Array) -> Array:
    return jax.lax.map(lambda draw: density.at(draw, x), density.parameters)


@on_host_too()
def _averaged(density: Draws, x: Array) -> Array:
    return log_mean_exp(lambda draw: density.at(draw, x), density.parameters)
