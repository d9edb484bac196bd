"""Numbers that come round again: angles, hours of the day, months."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special
from numpyro.distributions.util import von_mises_centered

from bayesnb.families.base import ANY_NUMBER, site
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.mixture import Mixture, MixtureBelief, OnGrid, pseudo_statistics
from bayesnb.messages import check_number
from bayesnb.numerics.functions import Array, in_jax, log_sum_exp, namespace
from bayesnb.numerics.random import Random, new_seed

TURN = 2 * np.pi
CONCENTRATIONS = 2 ** (np.arange(-12, 29) / 2)  # from 1/64, which is all but uniform, to 16,384
LOG_PRIOR = -((np.log(CONCENTRATIONS) / 2) ** 2) / 2


def _log_i0e(x: Array) -> Array:
    """log I₀(x) - x."""
    return namespace(x).log((jax.scipy if in_jax(x) else scipy).special.i0e(x))


def _length(cos: Array, sin: Array) -> Array:
    return (cos**2 + sin**2 + 1e-30) ** 0.5  # with a gradient at 0 too


def _wrapped(angle: Array) -> Array:
    return (angle + np.pi) % TURN - np.pi


@dataclass(frozen=True, eq=False)
class VonMisesOverConcentrations(MixtureBelief):
    """The cells' unit vectors add up to (cos, sin). Given κ, `loc` is von Mises about it, by κ · length."""

    count: Array
    cos: Array
    sin: Array

    @staticmethod
    def of_cells(x: Array) -> Statistics:
        return {"count": 0 * x + 1, "cos": namespace(x).cos(x), "sin": namespace(x).sin(x)}

    def update(self, statistics: Statistics) -> Self:
        return type(self)(*(own + statistics[name] for name, own in vars(self).items()))

    @property
    def _grid(self) -> Array:
        return namespace(self.count).asarray(CONCENTRATIONS, self.count.dtype)

    @property
    def _direction(self) -> Array:
        return namespace(self.cos).arctan2(self.sin, self.cos)

    def log_terms(self) -> Array:
        """The prior of κ, times I₀(κ · length) / (2π I₀(κ))^count."""
        k, count, length = self._grid, self.count[..., None], _length(self.cos, self.sin)[..., None]
        of_rows = k * (length - count) + _log_i0e(k * length) - count * (_log_i0e(k) + float(np.log(TURN)))
        return LOG_PRIOR.astype(k.dtype) + of_rows

    def log_predictive(self, x: Array) -> Array:
        xp, k = namespace(x), self._grid
        before, after = _length(self.cos, self.sin), _length(self.cos + xp.cos(x), self.sin + xp.sin(x))
        longer = (2 * (self.cos * xp.cos(x) + self.sin * xp.sin(x)) + 1) / (after + before)  # after - before
        constant = self.log_shares() - _log_i0e(k * before[..., None]) - _log_i0e(k)
        terms = constant + k * (longer[..., None] - 1) + _log_i0e(k * after[..., None])
        return log_sum_exp(terms, -1)[..., 0] - float(np.log(TURN))

    @staticmethod
    def log_likelihood(parameters: Parameters, x: Array) -> Array:
        k, apart = parameters["concentration"], x - parameters["loc"]
        return -2 * k * namespace(apart).sin(apart / 2) ** 2 - _log_i0e(k) - float(np.log(TURN))

    def point(self) -> Parameters:
        xp = namespace(self.count)
        return {"loc": self._direction, "concentration": xp.exp(self.average(xp.log(self._grid)))}

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        k = site("concentration", OnGrid(CONCENTRATIONS, self.log_shares()), shape)
        loc = site("loc", dist.VonMises(self._direction, k * _length(self.cos, self.sin)), shape)
        return {"loc": loc, "concentration": k}

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        k = self._grid[self.pick(rng, size)]
        sureness = k * _length(self.cos, self.sin)
        if isinstance(rng, np.random.Generator):
            error = rng.vonmises(0, sureness)
        else:
            error = von_mises_centered(jax.random.key(new_seed(rng)), sureness, size, sureness.dtype)
        return {"loc": _wrapped(self._direction + error), "concentration": k}

    def strength(self, parameter: str) -> Array:
        return np.where(self.count > 0, self.count, np.nan)  # an empty column gives the prior no rows


@dataclass(frozen=True, repr=False)
class Cyclic(Mixture, name="Cyclic"):
    """Von Mises cells, where x and x + `period` are the same. The sites are `loc` and `concentration`.

    The site `loc` is in radians, and `summary` gives it in the column's units. Each class has its own
    concentration: one of 41 values from 1/64 to 16,384, whose log is Normal(0, 2) before any rows. The
    prior adds `strength` rows that are spread as the whole column is.

    >>> calls = pd.DataFrame({"hour": [22, 23, 1, 2, 10, 12, 13, 15], "kind": 4 * ["night"] + 4 * ["day"]})
    >>> bnb.fit(calls, "kind", families=bnb.Cyclic(24)).predict(pd.DataFrame({"hour": [0, 11]})).tolist()
    ['night', 'day']
    """

    period: float
    _: KW_ONLY
    strength: float = 2.0

    strengths = ("strength",)
    _belief = VonMisesOverConcentrations
    _support = ANY_NUMBER
    _has_tails = False

    def __post_init__(self) -> None:
        check_number("period", self.period, above=0)
        check_number("strength", self.strength, above=0)

    @property
    def _unit(self) -> Array:
        return TURN / self.period

    def prior(self, pooled: Statistics) -> VonMisesOverConcentrations:
        return self._belief(**pseudo_statistics(pooled, self.strength))

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return ScaledVonMises(parameters, self._unit)

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        """Draws of `loc` are kept on one side of the turn, so that their mean and quantiles make sense."""
        loc = parameters["loc"]
        middle = np.angle(np.exp(1j * loc).mean(0)) if loc.ndim == 3 else loc
        return parameters | {"loc": (middle % TURN + _wrapped(loc - middle)) / self._unit}

    def _circular_mean(self, parameters: Parameters, proba: Array, column: int) -> np.ndarray:
        """The direction of a column's mean unit vector, in rows with these class probabilities."""
        loc, k = (parameters[name][..., column] for name in ("loc", "concentration"))
        vectors = (np.exp(1j * loc) * scipy.special.i1e(k) / scipy.special.i0e(k)).mean(0)
        return np.angle(proba @ vectors) % TURN / self._unit[column]

    def _as_observed(self, x: Array) -> Array:
        return namespace(x).where(abs(x) < np.inf, x, np.nan)

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        count, cos, sin = (statistics[name].sum(0) for name in ("count", "cos", "sin"))
        return _length(cos, sin) < count * (1 - np.finfo(count.dtype).eps ** 0.75)

    def _constant_cells(self, statistics: Statistics) -> Array:
        pooled = self.combine(statistics)
        return np.where(
            pooled["count"] > 0, np.arctan2(pooled["sin"], pooled["cos"]) % TURN / self._unit, np.nan
        )


class ScaledVonMises(dist.Distribution):
    """Von Mises, for cells of which one is `unit` radians."""

    support = dist.constraints.real  # type: ignore[assignment]
    pytree_data_fields = ("parameters", "unit")

    def __init__(self, parameters: Parameters, unit: Array) -> None:
        self.parameters, self.unit = parameters, unit
        super().__init__(jnp.shape(parameters["loc"]), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return dist.VonMises(**self.parameters).sample(key, sample_shape) % TURN / self.unit

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        in_radians = VonMisesOverConcentrations.log_likelihood(self.parameters, value * self.unit)
        return in_radians + jnp.log(self.unit)
