"""The normal-inverse-chi-square mathematics that `Gaussian` and `LogNormal` share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import PowerTransform
from scipy import special

from bayesnb.densities.base import Density
from bayesnb.densities.located import Located, Normal, Student
from bayesnb.families.base import Parameters, site
from bayesnb.families.conjugate import Conjugate, Scorer, joins
from bayesnb.families.statistics import Labelled, Moments
from bayesnb.methods import Point
from bayesnb.numerics.functions import Array, divide, log_gamma_draws, log_rising, namespace
from bayesnb.options import check_number


def scaled_inverse_chi(strength: Array, scale: Array) -> dist.Distribution:
    """The standard deviation whose square is scaled inverse chi-square(strength, scale²)."""
    precision = dist.Gamma(strength / 2, strength * scale**2 / 2)
    return dist.TransformedDistribution(precision, PowerTransform(-0.5))


@dataclass(frozen=True, kw_only=True, repr=False)
class NormalFamily(Conjugate):
    """Normal cells, after `_transform`."""

    loc: Any = None
    scale: Any = None
    loc_strength: Any = 1.0
    scale_strength: Any = 2.0

    _hyperparameters = ("loc", "scale", "loc_strength", "scale_strength")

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

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        scale = site("scale", scaled_inverse_chi(self.scale_strength, self.scale), num_classes, num_columns)
        loc = site("loc", dist.Normal(self.loc, scale / self.loc_strength**0.5), num_classes, num_columns)
        return {"loc": loc, "scale": scale}

    def _is_joint(self, num_columns: int) -> bool:
        return False

    def _statistics(self, rows: Labelled) -> Moments:
        return Moments.of(replace(rows, x=self._transform(rows.x)))

    def _informative(self, statistics: Moments) -> Array:
        return (self.loc is not None and self.scale is not None) or self._point_informative(statistics)

    def _point_informative(self, statistics: Moments) -> Array:
        return statistics.pooled().squares > 0

    def _prior(self, statistics: Moments, alpha: float = 1.0) -> Self:
        pooled = statistics.pooled()
        variance = divide(pooled.squares, pooled.count * (pooled.squares > 0), otherwise=1)
        return self._with(
            loc=pooled.mean if self.loc is None else self.loc,
            scale=variance**0.5 if self.scale is None else self.scale,
        )

    def _start(self, statistics: Moments) -> Parameters:
        posterior = self._update(statistics)
        return {"loc": posterior.loc, "scale": posterior.scale}

    def _point(self, statistics: Moments, method: Point) -> Parameters:
        xp, count, pooled = namespace(statistics.count), statistics.count, statistics.pooled()
        spread = divide(pooled.squares, pooled.count * (pooled.squares > 0), otherwise=1)
        borrowed = divide(pooled.squares, (pooled.count - method.ddof) * (pooled.squares > 0), spread)
        own = divide(statistics.squares, count - method.ddof)
        variance = xp.where(self._too_light(count, method), borrowed, own)
        variance = xp.maximum(variance + method.var_smoothing * spread, 1e-24 * spread)
        return {"loc": xp.where(count > 0, statistics.mean, pooled.mean), "scale": variance**0.5}

    @staticmethod
    def _too_light(count: Array, method: Point) -> Array:
        """Whether this much weight is too little for a variance of its own."""
        return count < method.ddof + 1 - 1e-9 if method.ddof > 0 else count <= 0

    def _density(self, parameters: Parameters) -> Density:
        loc, scale = parameters["loc"], parameters["scale"]
        constant = -namespace(scale).log(scale * (2 * np.pi) ** 0.5)
        return self._in_units(Normal.around(loc, 0.5**0.5 / scale, constant=constant))

    def _log_likelihood_of(self, parameters: Parameters, statistics: Moments) -> Array:
        count, mean, scale = statistics.count, statistics.mean, parameters["scale"]
        squares = statistics.squares + count * (mean - parameters["loc"]) ** 2
        normal = -squares / (2 * scale**2) - count * namespace(scale).log(scale * (2 * np.pi) ** 0.5)
        return (normal + self._log_jacobian(count * mean)).sum()

    @property
    def _squares(self) -> Array:
        return self.scale_strength * self.scale**2

    def _update(self, statistics: Moments) -> Self:
        count = statistics.count
        share = count / (self.loc_strength + count)
        gap = namespace(count).where(count > 0, statistics.mean - self.loc, 0)
        squares = self._squares + statistics.squares + self.loc_strength * share * gap**2
        return self._with(
            loc=self.loc + share * gap,
            scale=(squares / (self.scale_strength + count)) ** 0.5,
            loc_strength=self.loc_strength + count,
            scale_strength=self.scale_strength + count,
        )

    def _log_evidence(self, statistics: Moments) -> Array:
        after, count = self._update(statistics), statistics.count
        return (
            log_rising(self.scale_strength / 2, count / 2)
            + np.log(self.loc_strength / after.loc_strength) / 2
            + self.scale_strength / 2 * np.log(self._squares / after._squares)
            - count / 2 * np.log(np.pi * after._squares)
            + self._log_jacobian(count * statistics.mean)
        )

    def _predictive(self) -> Density:
        # Student-t with df = scale_strength; `width` is its scale times √df.
        df, width = self.scale_strength, (self._squares * (1 + 1 / self.loc_strength)) ** 0.5
        constant = log_rising(df / 2, 0.5) - namespace(width).log(width * np.pi**0.5)
        return self._in_units(Student.around(self.loc, 1 / width, constant=constant, power=(df + 1) / 2))

    def _leave_out(self, x: Array, y: Array, taken: Array) -> Array:
        # Without the row, squares shrink by the share taken · reach · (x - loc)². Putting that into the
        # Student-t leaves one logarithm for each cell, and a second if only part of the row goes.
        x, whole = self._transform(x), (taken == 1).all()
        # What follows is worked out once for each class, or, for parts of rows, once for each row.
        of, y, taken = (slice(None), y, 1) if whole else (y, np.arange(len(y)), taken)
        before, squares = self.loc_strength[of], self._squares[of]
        strength, df = (before - taken).clip(1e-100), (self.scale_strength[of] - taken).clip(1e-100)
        reach = before / strength / squares
        constant = log_rising(df / 2, 0.5) - (np.log(np.pi * squares) + np.log1p(1 / strength)) / 2
        # Fresh memory costs more than the arithmetic, so two arrays serve throughout.
        terms = np.empty(x.shape)
        own = partial(np.take, indices=y, axis=0, out=np.empty(x.shape), mode="clip")
        np.square(np.subtract(x, own(self.loc[of]), out=terms), out=terms)
        second = 0 if whole else (df + 1) / 2 * np.log1p(reach * (before / (strength + 1) - taken) * terms)
        terms *= own(-taken * reach)
        terms += 1
        np.log(terms.clip(np.finfo(float).eps, out=terms), out=terms)
        terms *= own(df / 2)
        terms += own(constant - second)
        terms += self._log_jacobian(x)
        terms[np.isnan(x)] = 0
        return terms

    def _draw(self, rng: np.random.Generator, draws: int, shape: tuple[int, int]) -> Parameters:
        log_precision = log_gamma_draws(rng, self.scale_strength / 2, (draws, *shape))
        scale = np.sqrt(self._squares / 2) * np.exp(-np.maximum(log_precision, -600) / 2)
        noise = rng.standard_normal(scale.shape)
        return {"loc": self.loc + scale * noise / self.loc_strength**0.5, "scale": scale}

    def _conditioned(self, rng: np.random.Generator, draws: int, weight: np.ndarray) -> Scorer:
        # Write variance = squares / χ² and mean = loc + sd · ε. With r = (x - loc) / √squares, a cell's
        # log likelihood is -(r χ - ε)² / 2 + log χ - log(squares) / 2: linear in r² and r, whether or
        # not the row has been added. So all rows share χ and ε, and each class takes a matrix product.
        def coefficients(added: int) -> np.ndarray:
            size = (*self.loc.shape, draws)
            df, strength = self.scale_strength[..., None] + added, self.loc_strength[..., None] + added
            log_chi = (log_gamma_draws(rng, df / 2, size) + np.log(2)) / 2
            chi, noise = np.exp(log_chi), rng.standard_normal(size) / strength**0.5
            constant = log_chi - noise**2 / 2 - np.log(self._squares[..., None]) / 2
            terms = -(chi**2) / 2, chi * noise, constant
            return np.concatenate([term * weight[:, None] for term in terms], 1)

        without, with_row = coefficients(0), coefficients(1)
        kept = (self.loc_strength / (self.loc_strength + 1))[:, None]

        def score(x: Array, chosen: np.ndarray, _: np.random.Generator) -> np.ndarray:
            x = self._transform(x)
            present = np.broadcast_to(~np.isnan(x), (len(self.loc), *x.shape))
            r = (x - self.loc[:, None]) / self._squares[:, None] ** 0.5
            r = np.where(present, r, 0).clip(-1e100, 1e100)
            growth = 1 + kept * r**2
            r_after = kept * r / growth**0.5
            joined = np.concatenate([r_after**2, r_after, present], 2) @ with_row
            joined -= (np.log(growth) @ weight)[..., None] / 2
            return np.where(joins(chosen, len(r)), joined, np.concatenate([r**2, r, present], 2) @ without)

        return score

    def _marginals(self) -> dict[str, tuple[Array, Callable[[float], Array]]]:
        df, root = self.scale_strength, self._squares**0.5
        mean_scale = np.where(df > 1, root / 2**0.5 / special.poch(np.maximum(df - 1, 1e-9) / 2, 0.5), np.inf)
        return {
            "loc": (
                self.loc,
                lambda q: self.loc + self.scale / self.loc_strength**0.5 * special.stdtrit(df, q),
            ),
            "scale": (mean_scale, lambda q: root / special.chdtri(df, q) ** 0.5),
        }

    def _strength(self, parameter: str) -> Array:
        return self.loc_strength if parameter == "loc" else self.scale_strength
