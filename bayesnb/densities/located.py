"""Normal and Student-t densities, and either one on the logs of the cells."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from bayesnb.densities.base import Density, Elementwise, are_few, fold_columns
from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.pytrees import pytree


@pytree
class Located(Elementwise):
    """A density of the distance (x - loc) · inverse_scale, with `loc` measured from `centre`."""

    centre: TwoFloats
    loc: Float[Array, "columns classes"]
    inverse_scale: Float[Array, "columns classes"]
    constant: Float[Array, "columns classes"]

    @classmethod
    def around(cls, loc: Array, inverse_scale: Array, **leaves: Array) -> Self:
        """From (classes, columns) arrays, centred on the tightest class, which needs the digits most."""
        xp = namespace(loc, inverse_scale)
        centre = xp.take_along_axis(loc, inverse_scale.argmax(0)[None], 0)[0]
        leaves |= {"loc": loc - centre, "inverse_scale": inverse_scale}
        transposed: dict[str, Any] = {
            name: xp.broadcast_to(a, loc.shape).T.copy() for name, a in leaves.items()
        }
        return cls(centre=TwoFloats.of(centre), weight=xp.ones_like(centre)[:, None], **transposed)

    def cells(self, x: Array) -> Array:
        centred = subtract(x, self.centre)
        xp = namespace(centred)
        # A cell so far out that its square would overflow is brought in to where it does not.
        limit = xp.finfo(centred.dtype).max ** 0.4 / self.inverse_scale.max(-1)
        if in_jax(centred):
            limit = jax.lax.stop_gradient(limit)
        return xp.where(xp.abs(centred) > limit, xp.copysign(limit, centred), centred)

    def squared_distance(self, x: Array) -> Array:
        xp = namespace(x)
        return (xp.where(xp.isnan(x), 0, x - self.loc) * self.inverse_scale) ** 2

    def constant_at(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(xp.isnan(x), 0, self.constant)


@pytree
class Normal(Located):
    """constant - distance²."""

    def log_prob(self, x: Array) -> Array:
        return self.constant_at(x) - self.squared_distance(x)

    def total(self, x: Array) -> Array:
        return self.add_up(self.cells(x))

    def on_host(self, x: Array) -> np.ndarray:
        centred, precision = subtract(x, self.centre), self.weight * self.inverse_scale**2
        by_class = zip(self.loc.T, precision.T, strict=True)
        squares = np.concatenate([cdist(loc[None], centred, "sqeuclidean", w=w) for loc, w in by_class])
        if not np.isfinite(squares).all():  # some cell is missing, or very far out
            return Density.on_host(self, x)
        return (self.weight * self.constant).sum(0) - squares.T


@pytree
class Student(Located):
    """constant - power · log(1 + distance²)."""

    power: Float[Array, "columns classes"]

    def log_prob(self, x: Array) -> Array:
        return self.constant_at(x) - self.power * namespace(x).log1p(self.squared_distance(x))

    def total(self, x: Array) -> Array:
        cells = self.cells(x)
        if are_few(cells):
            return self.add_up(cells)
        power = self.weight * self.power
        one_power = ((power == power.max(0)) | (self.weight == 0)).all()
        farthest = jnp.where(jnp.isnan(cells), 0, jnp.abs(cells)).max(0)[:, None] + jnp.abs(self.loc)
        log_product = jnp.log1p((farthest * self.inverse_scale) ** 2).sum(0).max()
        fits = log_product < 0.9 * jnp.log(jnp.finfo(cells.dtype).max)
        return jax.lax.cond(one_power & fits, Student._multiply_up, Student.add_up, self, cells)

    def _multiply_up(self, cells: Array) -> Array:
        """Where all columns have one power, one logarithm of a product serves them all."""

        def step(excess: Array, column: Student, x: Array) -> Array:
            u = column.squared_distance(x)
            return excess + u + excess * u  # (1 + excess)(1 + u) - 1, which keeps small terms

        used = replace(self, inverse_scale=self.inverse_scale * (self.weight > 0))
        present = (~jnp.isnan(cells)).astype(cells.dtype)
        constant = jnp.matmul(present, self.weight * self.constant, precision="highest")
        return constant - (self.weight * self.power).max(0) * jnp.log1p(fold_columns(step, used, cells))


@pytree
class OnLogs(Density):
    """The density of x, given that of log x: the Jacobian is 1 / x."""

    of_logs: Located

    def _terms(self, x: Array) -> tuple[Located, Array, Array]:
        x = plain(x)
        xp = namespace(x)
        inside = (x > 0) & (x < xp.inf)
        logs = xp.log(xp.where(inside, x, 1))
        jacobian = -(logs[..., None] * self.weight)
        return self.of_logs.scaled(self.weight[:, 0]), xp.where(inside, logs, xp.nan), jacobian

    def by_block(self, x: Array) -> Array:
        density, logs, jacobian = self._terms(x)
        return density.by_block(logs) + jacobian

    def total(self, x: Array) -> Array:
        density, logs, jacobian = self._terms(x)
        return density.total(logs) + jacobian.sum(1)
