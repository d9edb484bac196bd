"""Real numbers, and positive skewed ones, under a normal-inverse-chi-square prior."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro.distributions.transforms import PowerTransform
from scipy import special

from bayesnb.families.base import Support, site
from bayesnb.families.belief import BroadcastingBelief, Moments, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Broadcasting, Scorer
from bayesnb.families.cumulants import Cumulants, of_log_gamma, powers_of, rough
from bayesnb.families.density import Density
from bayesnb.families.numbers.density import Located, Normal, OnLogs, Student
from bayesnb.messages import check_number, listing, quote, warn
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, divide, gammaln, joins, log_rising, namespace
from bayesnb.numerics.random import Random, log_gamma_draws

LOG_TWO_PI = float(np.log(2 * np.pi))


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

    @abstractmethod
    def _transform(self, x: Array) -> Array:
        """The cells on the scale on which they are normal."""

    @abstractmethod
    def _log_jacobian(self, transformed: Array) -> Array:
        """log |d transform / dx|. It is linear in the transformed cell, so it holds for sums too."""

    @abstractmethod
    def _in_units(self, density: Located) -> Density:
        """The density of the cells, given that of the transformed ones."""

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

    def _pooled_mean(self, statistics: Statistics) -> Array:
        pooled = Moments(**self.combine(statistics))
        return np.where(pooled.count > 0, pooled.mean, np.nan)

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
            slopes = [[rough(w * c)[:, None] for c in own] for w, own in zip(weights, of_powers, strict=True)]

            def at(present: Array, u: Array) -> Array:
                powers = u, (square := u * u), square * u
                sums = xp.stack([sum(map(xp.matmul, own, powers)) for own in slopes])[:, :, 0]
                return (constants @ present).reshape(sums.shape) + sums

            return at

        without, with_row = polynomials(1 / strength, df), polynomials(1 / (strength + 1), df + 1)
        kept, inverse = rough((strength / (strength + 1))[..., None]), squares[..., None] ** -0.5
        farthest = float(np.finfo(kept.dtype).max) ** 0.1

        def of_cells(x: Array) -> Cumulants:
            x = self._transform(plain(x)).T.copy()
            present = (~xp.isnan(x)).astype(x.dtype)
            u = xp.where(present > 0, x, 0) - loc[..., None]  # in place from here on, where that is possible
            u *= inverse
            u = rough(u.clip(-farthest, farthest))
            u *= rough(present)
            u *= u
            growth = kept * u
            after = kept * growth
            growth += 1
            after /= growth
            shift = (rough(weight) @ xp.log(growth)) * np.array([-0.5, 0, 0], np.float32)[:, None, None]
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

    _is_located = _takes_sparse = True

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Normal(parameters["loc"], parameters["scale"])

    def _cell_support(self, num_columns: int) -> None:
        return None

    def _as_observed(self, x: Array) -> Array:
        return x

    def _constant_cells(self, statistics: Statistics) -> Array:
        return self._pooled_mean(statistics)

    def _transform(self, x: Array) -> Array:
        return x

    def _log_jacobian(self, transformed: Array) -> float:
        return 0.0

    def _in_units(self, density: Located) -> Located:
        return density


class LogNormal(NormalFamily, name="LogNormal"):
    """`Gaussian` on log x, with the same options and sites; densities are those of x itself.

    >>> bnb.fit(iris, "species", families=bnb.LogNormal()).predict(iris)[0]
    'setosa'
    """

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.LogNormal(parameters["loc"], parameters["scale"])

    def _cell_support(self, num_columns: int) -> Support:
        return Support(lambda x: x > 0, "numbers above 0")

    def _as_observed(self, x: Array) -> Array:
        return namespace(x).where(x > 0, x, float("nan"))

    def _constant_cells(self, statistics: Statistics) -> Array:
        return np.exp(self._pooled_mean(statistics).clip(max=709))

    def _transform(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), xp.nan)

    def _log_jacobian(self, transformed: Array) -> Array:
        return -transformed

    def _in_units(self, density: Located) -> OnLogs:
        return OnLogs(of_logs=density, weight=density.weight)
