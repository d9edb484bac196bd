"""Counts of events and waiting times, under a Gamma prior on their rate.

In both, a cell's log likelihood is events · log rate - exposure · rate + log base. A count is its events in
an exposure of 1; a duration is the exposure for 1 event.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from bayesnb.families.base import WHOLE_NUMBERS, Support, site
from bayesnb.families.belief import BroadcastingBelief, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Broadcasting, Scorer
from bayesnb.families.cumulants import Cumulants, of_log_gamma, powers_of
from bayesnb.families.density import Elementwise
from bayesnb.messages import check_number
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import (
    Array,
    divide,
    gammaln,
    in_jax,
    joins,
    log,
    log_rising,
    namespace,
    weigh,
)
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.numerics.random import Random, log_gamma_draws


@dataclass(frozen=True, eq=False)
class Gamma(BroadcastingBelief):
    """The site `rate`, as known from `count` cells that add up to `total`."""

    count: Array
    total: Array

    @staticmethod
    @abstractmethod
    def events_and_exposure(count: Array, total: Array) -> tuple[Array, Array]: ...

    @property
    def arguments(self) -> tuple[Array, Array]:
        return self.events_and_exposure(self.count, self.total)

    def update(self, statistics: Statistics) -> Self:
        """Taking rows out must leave some of the prior."""
        xp = namespace(self.total)
        return type(self)(*(xp.maximum(a + statistics[name], a * 1e-16) for name, a in vars(self).items()))

    def log_normalizer(self) -> Array:
        events, exposure = self.arguments
        return gammaln(events) - events * log(exposure)

    def point(self) -> Parameters:
        return {"rate": divide(*self.arguments)}

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        return {"rate": site("rate", dist.Gamma(*self.arguments), shape)}

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        events, exposure = self.arguments
        gammas = namespace(events).exp(log_gamma_draws(rng, events, size))
        return {"rate": gammas.clip(np.finfo(gammas.dtype).tiny ** 0.85) / exposure}

    def spreads(self) -> dict[str, Spread]:
        mean = self.point()["rate"]
        return {"rate": Spread(mean, lambda q, n, t: special.gammaincinv(n, q) / t, self.arguments)}

    def strength(self, parameter: str) -> Array:
        return self.count


@pytree
class RateDensity(Elementwise):
    """At one rate; or with `shape` averaged over a Gamma, which gives the negative binomial or the Lomax."""

    rate: Float[Array, "columns classes"]  # of the cells, or with `shape` of that Gamma
    shape: Float[Array, "columns classes"] | None = None
    family: type["RateFamily"] = static()

    def cells(self, x: Array) -> Array:
        x = plain(x)
        return namespace(x).where((x >= 0) & (x < np.inf), x, np.nan)

    def log_prob(self, x: Array) -> Array:
        xp = namespace(x)
        cells = xp.where(xp.isnan(x), 1, x)
        events, exposure = self.family._belief.events_and_exposure(1.0, cells)
        if self.shape is None:
            kernel = weigh(events, log(self.rate)) - exposure * self.rate
        else:
            kernel = _log_marginal(self.shape, self.rate, events, exposure)
        return xp.where(xp.isnan(x), 0, kernel + self.family._log_base_of(cells))


@dataclass(frozen=True, kw_only=True, repr=False)
class RateFamily(Broadcasting):
    """The prior is that of `strength` rows at `rate`."""

    rate: float | None = None
    strength: float = 1.0

    strengths = ("strength",)
    _belief: ClassVar[type[Gamma]]

    def __post_init__(self) -> None:
        if self.rate is not None:
            check_number("rate", self.rate, above=0)
        check_number("strength", self.strength, above=0)

    @staticmethod
    @abstractmethod
    def _log_base_of(x: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def _mean_cell(rate: Array) -> Array:
        """The mean of a cell at this rate. The function is its own inverse."""

    def _as_observed(self, x: Array) -> Array:
        return namespace(x).where(x >= 0, x, np.nan)

    def _class_statistics(self, batch: Batch) -> Statistics:
        present = batch.x >= 0
        x = namespace(batch.x).where(present, batch.x, 0)
        terms = {"count": present.astype(x.dtype), "total": x, "log_base": self._log_base_of(x)}
        return {name: batch.by_class(values) for name, values in terms.items()}

    def _prior_mean(self, pooled: Statistics) -> Array:
        if self.rate is not None:
            return self._mean_cell(self.rate)
        return divide(pooled["total"], pooled["count"] * (pooled["total"] > 0), otherwise=1)

    def prior(self, pooled: Statistics) -> Gamma:
        return self._belief(self.strength, self.strength * self._prior_mean(pooled))

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        seen = belief.events_and_exposure(statistics["count"], statistics["total"])
        return _log_marginal(*belief.arguments, *seen) + statistics["log_base"]

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        return self.rate is not None or statistics["total"].sum(0) > 0

    def _constant_cells(self, statistics: Statistics) -> Array:
        return np.where(statistics["count"].sum(0) > 0, 0, np.nan)

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        before = self._prior_mean(self.combine(statistics))
        mean = divide(method.alpha * before + statistics["total"], method.alpha + statistics["count"], before)
        return {"rate": self._mean_cell(mean)}

    def _point_density(self, parameters: Parameters, width: int) -> RateDensity:
        return RateDensity(rate=parameters["rate"].T, family=type(self), weight=np.ones((width, 1)))

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array:
        events, exposure = self._belief.events_and_exposure(statistics["count"], statistics["total"])
        rate = parameters["rate"]
        return (weigh(events, log(rate)) - exposure * rate + statistics["log_base"]).sum()

    def _predictive(self, posterior: Gamma, width: int) -> RateDensity:
        shape, rate = (a.T for a in posterior.arguments)
        return RateDensity(shape=shape, rate=rate, family=type(self), weight=np.ones((width, 1)))

    def _leave_out(self, posterior: Gamma, x: Array, y: Array, taken: Array) -> Array:
        count, x = 1.0 * (x >= 0), np.where(x >= 0, x, 0)
        row = {"count": count, "total": x, "log_base": self._log_base_of(x)}
        own = self._belief(posterior.count[y], posterior.total[y])
        return self.log_evidence(own.update(self.reweight(row, -taken)), row)

    def _conditioned(self, posterior: Gamma, rng: Random, draws: int, weight: Array) -> Scorer:
        if in_jax(posterior.total):
            return super()._conditioned(posterior, rng, draws, weight)
        shape, inverse_scale = posterior.arguments
        log_rate = log_gamma_draws(rng, shape[..., None], (*shape.shape, draws))
        log_rate -= np.log(inverse_scale[..., None])

        def score(x: Array, chosen: np.ndarray, rng: Random) -> np.ndarray:
            events, exposure = posterior.events_and_exposure((x >= 0) * 1.0, np.where(x >= 0, x, 0))
            joined = np.zeros(chosen.shape)
            for j, (n, t) in enumerate(zip(events.T[..., None], exposure.T[..., None], strict=True)):
                drawn = log_gamma_draws(rng, shape[chosen, j] + n, chosen.shape)
                drawn -= np.log(inverse_scale[chosen, j] + t)
                joined += weight[j] * (n * drawn - t * np.exp(drawn))
            without = (weight * events) @ log_rate - (weight * exposure) @ np.exp(log_rate)
            return np.where(joins(chosen, len(shape)), joined, without)

        return score

    def _cumulants(self, posterior: Gamma, weight: Array) -> Callable[[Array], Cumulants]:
        # The derivatives at s = 0 of log Γ(a + s n) - (a + s n) log(b + s t), for n events in exposure t.
        xp, (shape, inverse_scale) = namespace(posterior.total), (a[:, None] for a in posterior.arguments)

        def of_cells(x: Array) -> Cumulants:
            x = plain(x)
            n, t = posterior.events_and_exposure((x >= 0) * 1.0, xp.where(x >= 0, x, 0))

            def under(a: Array, b: Array) -> Float[Array, "3 classes rows"]:
                (first, second, third), u = of_log_gamma(a), t / b
                terms = (
                    n * (first - xp.log(b)) - a * u,
                    n**2 * second - 2 * n * u + a * u**2,
                    n**3 * third + 3 * n * u**2 - 2 * a * u**3,
                )
                return (xp.stack(terms) * powers_of(weight)[:, None, None]).sum(-1)

            return xp.stack([under(shape, inverse_scale), under(shape + n, inverse_scale + t)])

        return of_cells


def _log_marginal(shape: Array, inverse_scale: Array, events: Array, exposure: Array) -> Array:
    """log E[rate^events · exp(-exposure · rate)] under Gamma(shape, inverse_scale)."""
    xp = namespace(shape, events, exposure)
    grown = shape * xp.log1p(exposure / inverse_scale) + events * xp.log(inverse_scale + exposure)
    return log_rising(shape, events) - grown


class RateOfEvents(Gamma):
    @staticmethod
    def events_and_exposure(count: Array, total: Array) -> tuple[Array, Array]:
        return total, count


class Poisson(RateFamily, name="Poisson"):
    """Counts, with the site `rate` ~ Gamma(strength · rate, strength): `strength` rows at `rate`.

    `None` is the column's mean over all classes. A point fit adds `Point.alpha` such rows.

    >>> visits = pd.DataFrame({"visits": [0, 1, 0, 6, 9], "kind": list("aaabb")})
    >>> bnb.fit(visits, "kind", families=bnb.Poisson()).predict(visits).tolist()
    ['a', 'a', 'a', 'b', 'b']
    """

    _belief = RateOfEvents
    _support = WHOLE_NUMBERS

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Poisson(parameters["rate"])

    @staticmethod
    def _log_base_of(x: Array) -> Array:
        return -gammaln(x + 1)

    @staticmethod
    def _mean_cell(rate: Array) -> Array:
        return rate


class RateOfWaits(Gamma):
    @staticmethod
    def events_and_exposure(count: Array, total: Array) -> tuple[Array, Array]:
        return count, total


class Exponential(RateFamily, name="Exponential"):
    """Durations, with the site `rate` ~ Gamma(strength, strength / rate): `strength` rows at `rate`.

    `None` is one over the column's mean over all classes. A point fit adds `Point.alpha` such rows.

    >>> calls = pd.DataFrame({"wait": [0.1, 0.3, 0.2, 6.0, 9.5], "kind": list("aaabb")})
    >>> bnb.fit(calls, "kind", families=bnb.Exponential()).predict(calls).tolist()
    ['a', 'a', 'a', 'b', 'b']
    """

    _belief = RateOfWaits
    _support = Support(lambda x: x >= 0, "numbers of at least 0")

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Exponential(parameters["rate"])

    @staticmethod
    def _log_base_of(x: Array) -> Array:
        return 0 * x

    @staticmethod
    def _mean_cell(rate: Array) -> Array:
        return divide(1, rate, otherwise=1e30)  # an unsmoothed class of nothing but zeros
