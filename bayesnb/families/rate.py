"""The Gamma mathematics that `Poisson` and `Exponential` share.

In both, a cell's log likelihood is events · log rate - exposure · rate + log base. A count is its
events in an exposure of 1; a duration is the exposure for 1 event.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from bayesnb.densities.base import NonNegative
from bayesnb.families.base import Parameters, site
from bayesnb.families.conjugate import Conjugate, Scorer, joins
from bayesnb.families.statistics import Labelled, Totals
from bayesnb.methods import Point
from bayesnb.numerics.functions import Array, divide, log, log_gamma_draws, log_rising, namespace, weigh
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.options import check_number


@dataclass(frozen=True, kw_only=True, repr=False)
class RateFamily(Conjugate):
    """rate ~ Gamma(events, exposure), those of `strength` rows at `rate`."""

    rate: Any = None
    strength: Any = 1.0

    _hyperparameters = ("rate", "strength")

    def __post_init__(self) -> None:
        if self.rate is not None:
            check_number("rate", self.rate, above=0)
        check_number("strength", self.strength, above=0)

    @staticmethod
    @abstractmethod
    def _events_and_exposure(count: Array, total: Array) -> tuple[Array, Array]:
        """Those of `count` cells that add up to `total`."""

    @staticmethod
    @abstractmethod
    def _log_base(x: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def _mean_cell(rate: Array) -> Array:
        """The mean of a cell at this rate. The function is its own inverse."""

    @property
    def _gamma(self) -> tuple[Array, Array]:
        return self._events_and_exposure(self.strength, self.strength * self._mean_cell(self.rate))

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        return {"rate": site("rate", dist.Gamma(*self._gamma), num_classes, num_columns)}

    def _is_joint(self, num_columns: int) -> bool:
        return False

    def _cells(self, x: Array) -> Array:
        return namespace(x).where(x >= 0, x, np.nan)

    def _statistics(self, rows: Labelled) -> Totals:
        present = rows.x >= 0
        x = namespace(rows.x).where(present, rows.x, 0)
        return Totals(
            rows.by_class(present.astype(x.dtype)), rows.by_class(x), rows.by_class(self._log_base(x))
        )

    def _informative(self, statistics: Totals) -> Array:
        return self.rate is not None or statistics.total.sum(0, keepdims=True) > 0

    def _prior(self, statistics: Totals, alpha: float = 1.0) -> Self:
        total, count = statistics.total.sum(0, keepdims=True), statistics.count.sum(0, keepdims=True)
        pooled = self._mean_cell(divide(total, count * (total > 0), otherwise=1))
        return self._with(rate=pooled if self.rate is None else self.rate)

    def _update(self, statistics: Totals) -> Self:
        strength, before = self.strength + statistics.count, self._mean_cell(self.rate)
        mean = divide(self.strength * before + statistics.total, strength, otherwise=before)
        return self._with(rate=self._mean_cell(mean), strength=strength)

    def _start(self, statistics: Totals) -> Parameters:
        return {"rate": self._update(statistics).rate}

    def _point(self, statistics: Totals, method: Point) -> Parameters:
        return self._prior(statistics)._with(strength=method.alpha)._start(statistics)

    def _density(self, parameters: Parameters) -> NonNegative:
        rate = parameters["rate"].T
        return AtRate(rate=rate, family=type(self), weight=namespace(rate).ones_like(rate[:, :1]))

    def _log_likelihood_of(self, parameters: Parameters, statistics: Totals) -> Array:
        events, exposure = self._events_and_exposure(statistics.count, statistics.total)
        return (
            weigh(events, log(parameters["rate"])) - exposure * parameters["rate"] + statistics.log_base
        ).sum()

    def _log_evidence(self, statistics: Totals) -> Array:
        seen = self._events_and_exposure(statistics.count, statistics.total)
        return _log_marginal(*self._gamma, *seen) + statistics.log_base

    def _predictive(self) -> NonNegative:
        shape, inverse_scale = (a.T for a in self._gamma)
        weight = namespace(shape).ones_like(shape[:, :1])
        return OverRates(shape=shape, inverse_scale=inverse_scale, family=type(self), weight=weight)

    def _leave_out(self, x: Array, y: Array, taken: Array) -> Array:
        present = x >= 0
        x = np.where(present, x, 0)
        own = self._events_and_exposure(present * 1.0, x)
        left = [np.maximum(a[y] - taken * b, a[y] * 1e-16) for a, b in zip(self._gamma, own, strict=True)]
        return _log_marginal(left[0], left[1], *own) + self._log_base(x)

    def _draw(self, rng: np.random.Generator, draws: int, shape: tuple[int, int]) -> Parameters:
        events, exposure = self._gamma
        return {"rate": np.exp(log_gamma_draws(rng, events, (draws, *shape)).clip(-600)) / exposure}

    def _conditioned(self, rng: np.random.Generator, draws: int, weight: np.ndarray) -> Scorer:
        shape, inverse_scale = self._gamma
        log_rate = log_gamma_draws(rng, shape[..., None], (*shape.shape, draws))
        log_rate -= np.log(inverse_scale[..., None])

        def score(x: Array, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            events, exposure = self._events_and_exposure((x >= 0) * 1.0, np.where(x >= 0, x, 0))
            joined = np.zeros(chosen.shape)
            for j, (n, t) in enumerate(zip(events.T[..., None], exposure.T[..., None], strict=True)):
                drawn = log_gamma_draws(rng, shape[chosen, j] + n, chosen.shape)
                drawn -= np.log(inverse_scale[chosen, j] + t)
                joined += weight[j] * (n * drawn - t * np.exp(drawn))
            without = (weight * events) @ log_rate - (weight * exposure) @ np.exp(log_rate)
            return np.where(joins(chosen, len(shape)), joined, without)

        return score

    def _marginals(self) -> dict[str, tuple[Array, Callable[[float], Array]]]:
        events, exposure = self._gamma
        return {"rate": (self.rate, lambda q: special.gammaincinv(events, q) / exposure)}

    def _strength(self, parameter: str) -> Array:
        return self.strength


def _log_marginal(shape: Array, inverse_scale: Array, events: Array, exposure: Array) -> Array:
    """log E[rate^events · exp(-exposure · rate)] under Gamma(shape, inverse_scale)."""
    xp = namespace(shape, events, exposure)
    grown = shape * xp.log1p(exposure / inverse_scale) + events * xp.log(inverse_scale + exposure)
    return log_rising(shape, events) - grown


@pytree
class AtRate(NonNegative):
    rate: Float[Array, "columns classes"]
    family: type[RateFamily] = static()

    def formula(self, x: Array) -> Array:
        events, exposure = self.family._events_and_exposure(1.0, x)
        return weigh(events, log(self.rate)) - exposure * self.rate + self.family._log_base(x)


@pytree
class OverRates(NonNegative):
    """The negative binomial for counts, and the Lomax distribution for durations."""

    shape: Float[Array, "columns classes"]
    inverse_scale: Float[Array, "columns classes"]
    family: type[RateFamily] = static()

    def formula(self, x: Array) -> Array:
        own = self.family._events_and_exposure(1.0, x)
        return _log_marginal(self.shape, self.inverse_scale, *own) + self.family._log_base(x)
