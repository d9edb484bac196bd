"""Real numbers, and positive skewed ones, under a normal-inverse-chi-square prior."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro.distributions.transforms import PowerTransform
from scipy import special

from bayesnb.families.base import ANY_NUMBER, Support, site
from bayesnb.families.belief import BroadcastingBelief, Moments, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Broadcasting, Scorer
from bayesnb.families.cumulants import Cumulants, of_log_gamma, powers_of, single_precision
from bayesnb.families.density import Density, Elementwise, are_few, fold_columns
from bayesnb.messages import check_number, listing, quote, warn
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import (
    Array,
    at_greatest,
    divide,
    gammaln,
    in_jax,
    joins,
    log_rising,
    namespace,
)
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Random, log_gamma_draws

LOG_TWO_PI = float(np.log(2 * np.pi))

# Multiplying (x - loc)² out cancels digits: an error of about 1e-15 times the square of `loc` in units of
# the class's scale. A column in which some class lies farther out than this keeps the difference.
SAFE_DISTANCE = 30
TILE_COLUMNS = 256
TILE = 2**18  # terms that stay in cache


def scaled_inverse_chi(strength: Array, scale: Array) -> dist.Distribution:
    """The standard deviation whose square is scaled inverse chi-square(strength, scale²)."""
    precision = dist.Gamma(strength / 2, strength * scale**2 / 2)
    return dist.TransformedDistribution(precision, PowerTransform(-0.5))


@dataclass(frozen=True, eq=False)
class NormalInverseChiSquare(BroadcastingBelief):
    """variance ~ squares / χ²(scale_strength), and mean ~ Normal(loc, variance / loc_strength)."""

    loc: Array
    squares: Array
    loc_strength: Array
    scale_strength: Array

    def update(self, statistics: Statistics) -> Self:
        seen = Moments(**statistics)
        share = seen.count / (self.loc_strength + seen.count)
        gap = (seen.origin - self.loc) + seen.offset
        gap = namespace(gap).where(seen.count != 0, gap, 0)
        squares = self.squares + seen.squares + self.loc_strength * share * gap**2
        # Taking a far row out may cancel every digit.
        squares = namespace(squares).maximum(squares, self.squares * np.finfo(squares.dtype).eps)
        return type(self)(
            self.loc + share * gap, squares, self.loc_strength + seen.count, self.scale_strength + seen.count
        )

    def log_normalizer(self) -> Array:
        xp, half = namespace(self.squares), self.scale_strength / 2
        return gammaln(half) - half * xp.log(self.squares / 2) - xp.log(self.loc_strength) / 2

    def point(self) -> Parameters:
        return {"loc": self.loc, "scale": (self.squares / self.scale_strength) ** 0.5}

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        scale = site("scale", scaled_inverse_chi(self.scale_strength, self.point()["scale"]), shape)
        return {
            "loc": site("loc", dist.Normal(self.loc, scale / self.loc_strength**0.5), shape),
            "scale": scale,
        }

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        log_precision = log_gamma_draws(rng, self.scale_strength / 2, size)
        least = 0.85 * float(np.log(np.finfo(log_precision.dtype).tiny))
        scale = (self.squares / 2) ** 0.5 * namespace(log_precision).exp(-log_precision.clip(least) / 2)
        return {"loc": self.loc + scale * rng.standard_normal(size) / self.loc_strength**0.5, "scale": scale}

    def spreads(self) -> dict[str, Spread]:
        df, root = self.scale_strength, self.squares**0.5
        mean_scale = np.where(df > 1, root / 2**0.5 / special.poch(np.maximum(df - 1, 1e-9) / 2, 0.5), np.inf)
        error = root / (df * self.loc_strength) ** 0.5
        return {
            "loc": Spread(
                self.loc,
                lambda q, loc, error, df: loc + error * special.stdtrit(df, q),
                (self.loc, error, df),
            ),
            "scale": Spread(mean_scale, lambda q, root, df: root / special.chdtri(df, q) ** 0.5, (root, df)),
        }

    def strength(self, parameter: str) -> Array:
        return self.loc_strength if parameter == "loc" else self.scale_strength


@pytree
class LocationScale(Elementwise):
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
            for kernel, chosen in (
                (LocationScale._by_products, is_safe),
                (LocationScale._term_by_term, ~is_safe),
            )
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
class Normal(LocationScale):
    """constant - distance²."""

    def log_prob(self, x: Array) -> Array:
        return self.constant_at(x) - self.squared_distance(x)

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
class Student(LocationScale):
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
class LogTransformed(Density):
    """The density of x, given that of log x: the Jacobian is 1 / x."""

    of_logs: LocationScale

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
    def _weighted(self) -> LocationScale:
        return self.of_logs.scaled(self.weight[:, 0])


@dataclass(frozen=True, kw_only=True, repr=False)
class NormalFamily(Broadcasting):
    """Normal cells, after `_transform`. The statistics are `Moments`."""

    loc: float | None = None
    scale: float | None = None
    loc_strength: float = 1.0
    scale_strength: float = 2.0

    strengths = ("loc_strength", "scale_strength")
    _footprint = 40

    def __post_init__(self) -> None:
        if self.loc is not None:
            check_number("loc", self.loc)
        if self.scale is not None:
            check_number("scale", self.scale, above=0)
        check_number("loc_strength", self.loc_strength, above=0)
        check_number("scale_strength", self.scale_strength, above=0)

    def _transform(self, x: Array) -> Array:
        """The cells on the scale on which they are normal."""
        return x

    def _log_jacobian(self, transformed: Array) -> Array:
        """log |d transform / dx|. It is linear in the transformed cell, so it holds for sums too."""
        return 0.0

    def _in_units(self, density: LocationScale) -> Density:
        """The density of the cells, given that of the transformed ones."""
        return density

    def _class_statistics(self, batch: Batch) -> Statistics:
        return vars(Moments.of(replace(batch, x=self._transform(batch.x))))

    def combine(self, statistics: Statistics) -> Statistics:
        return vars(Moments(**statistics).pooled())

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        return statistics | {name: statistics[name] * factor for name in ("count", "squares")}

    def prior(self, pooled: Statistics) -> NormalInverseChiSquare:
        moments = Moments(**pooled)
        loc = moments.mean if self.loc is None else self.loc
        variance = moments.variance if self.scale is None else self.scale**2
        return NormalInverseChiSquare(
            loc, self.scale_strength * variance, self.loc_strength, self.scale_strength
        )

    def log_base(self, statistics: Statistics) -> Array:
        seen = Moments(**statistics)
        return self._log_jacobian(seen.count * seen.mean) - seen.count * LOG_TWO_PI / 2

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        after, count = belief.update(statistics), statistics["count"]
        xp = namespace(after.squares)
        return (
            log_rising(belief.scale_strength / 2, count / 2)
            - xp.log1p(count / belief.loc_strength) / 2
            + belief.scale_strength / 2 * xp.log(belief.squares / after.squares)
            - count / 2 * xp.log(after.squares / 2)
            + self.log_base(statistics)
        )

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        declared = self.loc is not None and self.scale is not None and not point
        return declared or self.combine(statistics)["squares"] > 0

    def _constant_cells(self, statistics: Statistics) -> Array:
        return Moments(**statistics).pooled().observed_mean

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        own = Moments(**statistics)
        return _estimator(own, method)(own)

    def _point_leave_out(self, statistics: Statistics, method: Point) -> Callable[..., Array]:
        seen = Moments(**statistics)
        estimate = _estimator(seen, method)

        def leave_out(x: Array, y: Array, taken: Array) -> Array:
            x = self._transform(plain(x))
            count, origin, offset, squares = (array[y] for array in vars(seen).values())
            gap, left = np.nan_to_num(x - origin - offset), count - taken
            shift = divide(taken * gap, left)
            less = squares - count * shift * gap
            less[less < 1e-12 * squares] = 0  # the class is constant without the row
            loc, scale = estimate(Moments(left, origin, offset - shift, less)).values()
            terms = self._log_jacobian(x) - (((x - loc) / scale) ** 2 + LOG_TWO_PI) / 2 - np.log(scale)
            return np.where(np.isnan(x), 0, terms)

        return leave_out

    def _check_fit(
        self, statistics: Statistics, method: Method, names: Sequence[Any], classes: Sequence[Any]
    ) -> None:
        if isinstance(method, Point):
            _check_variances(Moments(**statistics), method, names, classes)

    def _point_density(self, parameters: Parameters, width: int) -> Density:
        loc, scale = parameters["loc"], parameters["scale"]
        constant = -namespace(scale).log(scale) - LOG_TWO_PI / 2
        return self._in_units(Normal.around(loc, 0.5**0.5 / scale, constant=constant))

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array:
        seen, scale = Moments(**statistics), parameters["scale"]
        squares = seen.squares + seen.count * (seen.mean - parameters["loc"]) ** 2
        kernel = -squares / (2 * scale**2) - seen.count * namespace(scale).log(scale)
        return (kernel + self.log_base(statistics)).sum()

    def _predictive(self, posterior: NormalInverseChiSquare, width: int) -> Density:
        # Student-t with df = scale_strength; `spread` is its scale times √df.
        xp, df = namespace(posterior.squares, posterior.loc_strength), posterior.scale_strength
        spread = xp.sqrt(posterior.squares * (1 + 1 / posterior.loc_strength))
        constant = log_rising(df / 2, 0.5) - xp.log(spread * np.pi**0.5)
        return self._in_units(
            Student.around(posterior.loc, 1 / spread, constant=constant, power=(df + 1) / 2)
        )

    def _leave_out(self, posterior: NormalInverseChiSquare, x: Array, y: Array, taken: Array) -> Array:
        # Without the row, squares shrink by the share taken · reach · (x - loc)². Putting that into the
        # Student-t leaves one logarithm for each cell, and a second if only part of the row goes.
        x, whole = self._transform(plain(x)), (taken == 1).all()
        # What follows is worked out once for each class, or, for parts of rows, once for each row.
        of, y, taken = (slice(None), y, 1) if whole else (y, np.arange(len(y)), taken)
        before, squares = posterior.loc_strength[of], posterior.squares[of]
        strength, df = (before - taken).clip(1e-100), (posterior.scale_strength[of] - taken).clip(1e-100)
        reach = before / strength / squares
        constant = log_rising(df / 2, 0.5) - (np.log(np.pi * squares) + np.log1p(1 / strength)) / 2
        # Fresh memory costs more than the arithmetic, so two arrays serve throughout.
        terms = np.empty(x.shape)
        own = partial(np.take, indices=y, axis=0, out=np.empty(x.shape), mode="clip")
        np.square(np.subtract(x, own(posterior.loc[of]), out=terms), out=terms)
        second = 0 if whole else (df + 1) / 2 * np.log1p(reach * (before / (strength + 1) - taken) * terms)
        terms *= own(-taken * reach)
        terms += 1
        np.log(terms.clip(np.finfo(float).eps, out=terms), out=terms)
        terms *= own(df / 2)
        terms += own(constant - second)
        terms += self._log_jacobian(x)
        terms[np.isnan(x)] = 0
        return terms

    def _conditioned(
        self, posterior: NormalInverseChiSquare, rng: Random, draws: int, weight: Array
    ) -> Scorer:
        # Write variance = squares / χ² and mean = loc + sd · ε. With r = (x - loc) / √squares, a cell's
        # log likelihood is -(r χ - ε)² / 2 + log χ - log(squares) / 2: linear in r² and r, whether or
        # not the row has been added. So all rows share χ and ε, and each class takes a matrix product.
        xp, (loc, squares, strength, df) = namespace(posterior.loc), vars(posterior).values()
        farthest = float(np.finfo(loc.dtype).max) ** 0.33

        def coefficients(added: int) -> Array:
            size = (*loc.shape, draws)
            log_chi = (log_gamma_draws(rng, (df[..., None] + added) / 2, size) + float(np.log(2))) / 2
            chi, noise = xp.exp(log_chi), rng.standard_normal(size) / (strength[..., None] + added) ** 0.5
            terms = -(chi**2) / 2, chi * noise, log_chi - noise**2 / 2 - xp.log(squares[..., None]) / 2
            return xp.concatenate([term * weight[:, None] for term in terms], 1)

        without, with_row, kept = coefficients(0), coefficients(1), (strength / (strength + 1))[:, None]

        def score(x: Array, chosen: Array, _: Random) -> Array:
            x = self._transform(plain(x))
            present = xp.broadcast_to(~xp.isnan(x), (len(loc), *x.shape))
            r = (xp.where(present, x - loc[:, None], 0) / squares[:, None] ** 0.5).clip(-farthest, farthest)
            growth = 1 + kept * r**2
            r_after = kept * r / growth**0.5
            joined = xp.concatenate([r_after**2, r_after, present], 2) @ with_row
            joined -= (xp.log(growth) @ weight)[..., None] / 2
            return xp.where(joins(chosen, len(r)), joined, xp.concatenate([r**2, r, present], 2) @ without)

        return score

    def _cumulants(self, posterior: NormalInverseChiSquare, weight: Array) -> Callable[[Array], Cumulants]:
        # At weight t, with u = (x - loc)² / squares and a = 1 / loc_strength, a cell's evidence is
        #   log Γ((df + t) / 2) - t log(squares / 2) / 2 - log(1 + a t) / 2 - (df + t) / 2 · g(t),
        # where g(t) = log(1 + (a + u) t) - log(1 + a t). Each derivative at 0 is a polynomial in u.
        xp, (loc, squares, strength, df) = namespace(posterior.loc), vars(posterior).values()
        weights = powers_of(weight)

        def polynomials(a: Array, df: Array) -> Callable[..., Float[Array, "3 classes rows"]]:
            first, second, third = of_log_gamma(df / 2)
            of_one = (first - xp.log(squares / 2) - a) / 2, second / 4 + a**2 / 2, third / 8 - a**3
            of_powers = (-df / 2,), (df * a - 1, df / 2), (3 * a * (1 - df * a), 1.5 - 3 * df * a, -df)
            constants = (xp.stack(of_one) * weights[:, None]).reshape(-1, loc.shape[1])
            slopes = [
                [single_precision(w * c)[:, None] for c in own]
                for w, own in zip(weights, of_powers, strict=True)
            ]

            def at(present: Array, u: Array) -> Array:
                powers = u, (square := u * u), square * u
                sums = xp.stack([sum(map(xp.matmul, own, powers)) for own in slopes])[:, :, 0]
                return (constants @ present).reshape(sums.shape) + sums

            return at

        without, with_row = polynomials(1 / strength, df), polynomials(1 / (strength + 1), df + 1)
        kept, inverse = single_precision((strength / (strength + 1))[..., None]), squares[..., None] ** -0.5
        farthest = float(np.finfo(kept.dtype).max) ** 0.1

        def of_cells(x: Array) -> Cumulants:
            x = self._transform(plain(x)).T.copy()
            present = (~xp.isnan(x)).astype(x.dtype)
            u = xp.where(present > 0, x, 0) - loc[..., None]  # in place from here on, where that is possible
            u *= inverse
            u = single_precision(u.clip(-farthest, farthest))
            u *= single_precision(present)
            u *= u
            growth = kept * u
            after = kept * growth
            growth += 1
            after /= growth
            shift = (single_precision(weight) @ xp.log(growth)) * np.array([-0.5, 0, 0], np.float32)[
                :, None, None
            ]
            return xp.stack([without(present, u), with_row(present, after) + shift])

        return of_cells


def _estimator(classes: Moments, method: Point) -> Callable[[Moments], Parameters]:
    """From a class's moments to its point estimate, given what the column pools over these classes."""
    pooled, xp = classes.pooled(), namespace(classes.count)
    spread = pooled.variance
    of_column = divide(pooled.squares, (pooled.count - method.ddof) * (pooled.squares > 0), spread)
    varies = ~_is_constant(classes) & ~_too_light(classes.count, method)
    of_others = divide((varies * classes.squares).sum(0), (varies * (classes.count - method.ddof)).sum(0))

    def estimate(own: Moments) -> Parameters:
        variance = divide(own.squares, own.count - method.ddof)
        if method.var_smoothing is None:
            variance = xp.where(_is_constant(own), of_others, variance)
        variance = xp.where(_too_light(own.count, method), of_column, variance)
        variance = xp.maximum(variance + method._smoothing * spread, 1e-24 * spread)
        return {"loc": xp.where(own.count > 0, own.mean, pooled.mean), "scale": xp.sqrt(variance)}

    return estimate


def _is_constant(moments: Moments) -> Array:
    """Whether the squares are no more than the rounding of the mean would leave."""
    return moments.squares <= np.finfo(moments.squares.dtype).eps ** 1.3 * moments.count * moments.offset**2


def _too_light(count: Array, method: Point) -> Array:
    """Whether this much weight is too little for a variance of its own."""
    return (count <= 0) | ((method.ddof > 0) & (count < method.ddof + 1 - 1e-9))


def _check_variances(moments: Moments, method: Point, names: Sequence[Any], classes: Sequence[Any]) -> None:
    pooled = moments.pooled()
    varies = pooled.squares > 0
    for j in np.flatnonzero(_too_light(pooled.count, method) & varies).tolist():
        raise ValueError(
            f"Column {quote(names[j])} weighs {pooled.count[j]:g} rows in all, too little for a variance "
            f"with ddof={method.ddof:g}. Weights count as rows: scale them up, or use Point(ddof=0)."
        )
    if (light := _too_light(moments.count, method) & varies & (moments.count > 0)).any():
        several_rows = (moments.count < 1.5) & (moments.squares > 1e-20 * pooled.squares)
        fractional = (light & ((moments.count % 1 > 1e-9) | several_rows)).any()
        of_classes, of_columns = (np.flatnonzero(light.any(axis)).tolist() for axis in (1, 0))
        remedy = "Weights count as rows; for weights that are shares, use Point(ddof=0)."
        warn(
            "Some classes have too few values for a variance of their own, and borrow the column's: classes "
            f"{listing(classes[c] for c in of_classes)}, in columns {listing(names[j] for j in of_columns)}. "
            + (remedy if fractional else "Add rows, or use method='posterior'.")
        )


class Gaussian(NormalFamily, name="Gaussian"):
    """Normal cells, with sites `loc` and `scale`. The posterior predictive is Student's t.

        variance ~ scaled inverse chi-square(scale_strength, scale²)
        mean     ~ Normal(loc, variance / loc_strength)

    Strengths count as rows. `None` is the column's mean or standard deviation over all classes.

    >>> model = bnb.fit(iris, "species", method="posterior", families=bnb.Gaussian(loc_strength=0.1))
    >>> model.schema["petal_width"]
    Gaussian(loc_strength=0.1)
    """

    _is_located = True
    _takes_sparse = True
    _support = ANY_NUMBER

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Normal(parameters["loc"], parameters["scale"])


class LogNormal(NormalFamily, name="LogNormal"):
    """`Gaussian` on log x, with the same options and sites; densities are those of x itself.

    >>> bnb.fit(iris, "species", families=bnb.LogNormal()).predict(iris)[0]
    'setosa'
    """

    _support = Support(lambda x: x > 0, "numbers above 0")

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.LogNormal(parameters["loc"], parameters["scale"])

    def _constant_cells(self, statistics: Statistics) -> Array:
        return np.exp(super()._constant_cells(statistics).clip(max=709))

    def _transform(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), xp.nan)

    def _log_jacobian(self, transformed: Array) -> Array:
        return -transformed

    def _in_units(self, density: LocationScale) -> LogTransformed:
        return LogTransformed(of_logs=density, weight=density.weight)
