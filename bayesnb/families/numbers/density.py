"""Normal and Student-t densities, and either one on the logs of the cells."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.families.density import Density, Elementwise, are_few, fold_columns
from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, at_greatest, in_jax, namespace
from bayesnb.numerics.pytrees import pytree

# Multiplying (x - loc)² out cancels digits: an error of about 1e-15 times the square of `loc` in units of
# the class's scale. A column in which some class lies farther out than this keeps the difference.
SAFE_DISTANCE = 30
TILE_COLUMNS = 256
TILE = 2**18  # terms that stay in cache


@pytree
class Located(Elementwise):
    """A density of the distance (x - loc) · inverse_scale, with `loc` measured from `centre`."""

    centre: TwoFloats
    loc: Float[Array, "columns classes"]
    inverse_scale: Float[Array, "columns classes"]
    constant: Float[Array, "columns classes"]

    compiles_from: ClassVar[float] = math.inf

    @classmethod
    def around(cls, loc: Array, inverse_scale: Array, **leaves: Array) -> Self:
        """From (classes, columns) arrays, centred on the tightest class, which needs the digits most."""
        xp = namespace(loc, inverse_scale)
        centre = at_greatest(inverse_scale + 0 * loc, loc)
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

    def on_host(self, x: Array) -> np.ndarray:
        """Matrix products in the columns where that is safe, and term by term in the rest."""
        x = plain(x)
        first, *others = (kernel(x[:, columns]) for columns, kernel in self._kernels)
        return sum(others, first)

    def _by_products(self, x: np.ndarray) -> np.ndarray:
        centred = x if self._centre is None else x - self._centre
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isnan(x[:64]).any():  # nor, most likely, has any other row a gap
                scores = self._constants.sum(1, keepdims=True) - self._expanded(centred, None)
                if np.isfinite(scores).all():
                    return scores.T
            gaps = np.isnan(x)
            present = np.subtract(1, gaps, dtype=float)
            scores = self._constants @ present.T - self._expanded(np.where(gaps, 0, centred), present)
        return scores.T if np.isfinite(scores).all() else self._term_by_term(x)  # some cell is very far out

    @abstractmethod
    def _expanded(self, centred: np.ndarray, present: np.ndarray | None) -> Float[np.ndarray, "classes rows"]:
        """What the cells take off the constant, from `_polynomial`. Missing ones are 0 in both arguments."""

    def _term_by_term(self, x: np.ndarray) -> np.ndarray:
        pieces = row_chunks(len(x), self.loc.size, TILE)
        return np.concatenate([self.by_block(x[rows]).sum(1) for rows in pieces])

    @cached_property
    def _kernels(self) -> list[tuple[slice | np.ndarray, Callable[[np.ndarray], np.ndarray]]]:
        """Sets of columns, each with what scores it."""
        is_safe = self._distances_of_classes().max(1) <= SAFE_DISTANCE
        if is_safe.all() and len(is_safe) <= TILE_COLUMNS:
            return [(slice(None), self._from_zero()._by_products)]
        return [
            (columns, partial(kernel, jax.tree.map(itemgetter(columns), self)))
            for kernel, chosen in ((Located._by_products, is_safe), (Located._term_by_term, ~is_safe))
            for columns in np.split(np.flatnonzero(chosen), range(TILE_COLUMNS, chosen.sum(), TILE_COLUMNS))
            if len(columns)
        ]

    def _from_zero(self) -> Self:
        """With its centre at 0, which saves a pass over the cells, if that too is safe."""
        centre = plain(self.centre)
        moved = replace(self, centre=TwoFloats.of(0 * centre), loc=self.loc + centre[:, None])
        return moved if (moved._distances_of_classes() <= SAFE_DISTANCE).all() else self

    def _distances_of_classes(self) -> Float[np.ndarray, "columns classes"]:
        return np.abs(self.loc * self.inverse_scale)

    @cached_property
    def _centre(self) -> Float[np.ndarray, " columns"] | None:
        return plain(self.centre) if plain(self.centre).any() else None

    @cached_property
    def _constants(self) -> Float[np.ndarray, "classes columns"]:
        return (self.weight * self.constant).T.copy()

    @cached_property
    def _polynomial(self) -> Float[np.ndarray, "columns classes 3"]:
        """The squared distance's coefficients of 1, x and x²."""
        precision = self.inverse_scale**2
        return np.stack([precision * self.loc**2, -2 * precision * self.loc, precision], -1)


@pytree
class Normal(Located):
    """constant - distance²."""

    def log_prob(self, x: Array) -> Array:
        return self.constant_at(x) - self.squared_distance(x)

    def total(self, x: Array) -> Array:
        return self.add_up(self.cells(x))

    def _expanded(self, centred: np.ndarray, present: np.ndarray | None) -> np.ndarray:
        of_one, of_x, of_square = self._weighted_polynomial
        total = of_x @ centred.T
        total += of_square @ np.square(centred).T
        total += of_one.sum(1, keepdims=True) if present is None else of_one @ present.T
        return total

    @cached_property
    def _weighted_polynomial(self) -> Float[np.ndarray, "3 classes columns"]:
        return (self.weight[..., None] * self._polynomial).T.copy()


@pytree
class Student(Located):
    """constant - power · log(1 + distance²)."""

    power: Float[Array, "columns classes"]

    # From JAX 0.12, the compiled loop over columns is half as fast again as the host's products.
    compiles_from: ClassVar[float] = 3 * 10**7 if jax.__version_info__ >= (0, 12) else math.inf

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

    def _distances_of_classes(self) -> np.ndarray:
        return super()._distances_of_classes() * self.power**0.5

    def _expanded(self, centred: np.ndarray, present: np.ndarray | None) -> np.ndarray:
        total = np.empty((self.loc.shape[1], len(centred)))
        if present is None and self._of_factors is not None:  # as in `_multiply_up`
            for rows, factors in self._tiles(self._of_factors, centred, present):
                total[:, rows] = factors.prod(0)
            if np.isfinite(total).all():
                return self._powers.max(2) * np.log(total, out=total)
        for rows, squares in self._tiles(self._polynomial, centred, present):
            total[:, rows] = (self._powers @ np.log1p(squares, out=squares).swapaxes(0, 1))[:, 0]
        return total

    def _tiles(
        self, polynomial: np.ndarray, centred: np.ndarray, present: np.ndarray | None
    ) -> Iterator[tuple[slice, Float[np.ndarray, "columns classes rows"]]]:
        """The polynomial at each cell, a few rows at a time, in one array that the next rows overwrite."""
        tiles = row_chunks(len(centred), self.loc.size, TILE)
        powers = np.ones((3, len(self.loc), tiles[0].stop))
        values = np.empty((*self.loc.shape, tiles[0].stop))
        for rows in tiles:
            own = powers[..., : rows.stop - rows.start]
            if present is not None:
                own[0] = present[rows].T
            own[1] = centred[rows].T
            np.square(own[1], out=own[2])
            yield rows, np.matmul(polynomial, own.swapaxes(0, 1), out=values[..., : own.shape[2]])

    @cached_property
    def _powers(self) -> Float[np.ndarray, "classes 1 columns"]:
        return (self.weight * self.power).T[:, None].copy()

    @cached_property
    def _of_factors(self) -> Float[np.ndarray, "columns classes 3"] | None:
        """The polynomial of 1 + distance², if one power serves all columns and that 1 costs few digits."""
        powers, used = self._powers[:, 0].T, self.weight > 0
        if not ((powers == powers.max(0)) | ~used).all() or powers.max() > 10**6:
            return None
        return self._polynomial * used[..., None] + [1, 0, 0]


@pytree
class OnLogs(Density):
    """The density of x, given that of log x: the Jacobian is 1 / x."""

    of_logs: Located

    compiles_from: ClassVar[float] = math.inf

    def _terms(self, x: Array) -> tuple[Array, Array]:
        x = plain(x)
        xp = namespace(x)
        inside = (x > 0) & (x < xp.inf)
        logs = xp.log(xp.where(inside, x, 1))
        jacobian = -(logs[..., None] * self.weight)
        return xp.where(inside, logs, xp.nan), jacobian

    def by_block(self, x: Array) -> Array:
        logs, jacobian = self._terms(x)
        return self._weighted.by_block(logs) + jacobian

    def total(self, x: Array) -> Array:
        logs, jacobian = self._terms(x)
        return self._weighted.total(logs) + jacobian.sum(1)

    def on_host(self, x: Array) -> np.ndarray:
        logs, jacobian = self._terms(x)
        return self._weighted.on_host(logs) + jacobian.sum(1)

    @cached_property
    def _weighted(self) -> Located:
        return self.of_logs.scaled(self.weight[:, 0])
