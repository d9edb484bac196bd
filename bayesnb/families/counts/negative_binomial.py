"""Counts that are more spread out than Poisson's."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import WHOLE_NUMBERS, site
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.mixture import Mixture, MixtureBelief, OnGrid, pseudo_statistics
from bayesnb.messages import check_number
from bayesnb.numerics.functions import Array, gammaln, log, log_rising, log_sum_exp, namespace, weigh
from bayesnb.numerics.random import Random, log_gamma_draws

CONCENTRATIONS = 2 ** (np.arange(-12, 21) / 2)  # from 1/64 to 1,024, where the counts are as Poisson's
LOG_PRIOR = -((np.log(CONCENTRATIONS / 2) / 2) ** 2) / 2


def _grid(like: Array) -> Array:
    return namespace(like).asarray(CONCENTRATIONS, like.dtype)


@dataclass(frozen=True, eq=False)
class BetaOverConcentrations(MixtureBelief):
    """Given the concentration r, probs ~ Beta(total, r · count + 1), so the mean count is total / count."""

    count: Array
    total: Array
    log_ways: Array  # for each r, the sum over cells of log (x + r - 1 choose x)

    @staticmethod
    def of_cells(x: Array) -> Statistics:
        return {"count": 0 * x + 1, "total": x, "log_ways": _log_ways(_grid(x), x[..., None])}

    def update(self, statistics: Statistics) -> Self:
        count, total, log_ways = (own + statistics[name] for name, own in vars(self).items())
        xp = namespace(count)  # taking rows out must leave the prior's
        return type(self)(
            xp.maximum(count, 1e-16 * self.count), xp.maximum(total, 1e-16 * self.total), log_ways
        )

    def _beta(self, concentration: Array) -> tuple[Array, Array]:
        return self.total, concentration * self.count + 1

    def _on_grid(self) -> tuple[Array, Array, Array]:
        r = _grid(self.count)
        return r, self.total[..., None], r * self.count[..., None] + 1

    def log_terms(self) -> Array:
        r, a, b = self._on_grid()
        return LOG_PRIOR.astype(r.dtype) + self.log_ways + _log_beta(a, b)

    def log_predictive(self, x: Array) -> Array:
        (r, a, b), x = self._on_grid(), x[..., None]
        # log B(a + x, b + r) - log B(a, b): one way keeps its digits for many rows, and one for a far cell.
        xp = namespace(a, x)
        near = xp.minimum(x, a + b)
        of_near = log_rising(a, near) + log_rising(b, r) - log_rising(a + b, near + r)
        of_beta = xp.where(x == near, of_near, _log_beta(a + x, b + r) - _log_beta(a, b))
        return log_sum_exp(self.log_shares() + _log_ways(r, x) + of_beta, -1)[..., 0]

    @staticmethod
    def log_likelihood(parameters: Parameters, x: Array) -> Array:
        r, probs = parameters["concentration"], parameters["probs"]
        return _log_ways(r, x) + weigh(x, log(probs)) + r * namespace(probs).log1p(-probs)

    def point(self) -> Parameters:
        xp = namespace(self.count)
        r = xp.exp(self.average(xp.log(_grid(self.count))))
        return {"concentration": r, "probs": self.total / (self.total + r * self.count)}

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        r = site("concentration", OnGrid(CONCENTRATIONS, self.log_shares()), shape)
        return {"concentration": r, "probs": site("probs", dist.Beta(*self._beta(r)), shape)}

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        r = _grid(self.count)[self.pick(rng, size)]
        a, b = (log_gamma_draws(rng, shape, size) for shape in self._beta(r))
        xp, limits = namespace(a), np.finfo(a.dtype)
        return {"concentration": r, "probs": xp.exp(a - xp.logaddexp(a, b)).clip(limits.tiny, 1 - limits.eps)}

    def strength(self, parameter: str) -> Array:
        return self.count


def _log_beta(a: Array, b: Array) -> Array:
    """It keeps its digits where one argument dwarfs the other."""
    xp = namespace(a, b)
    return gammaln(xp.minimum(a, b)) - log_rising(xp.maximum(a, b), xp.minimum(a, b))


def _log_ways(r: Array, x: Array) -> Array:
    return log_rising(x + 1, r) - namespace(r, x).log(x + r) - gammaln(r)


@dataclass(frozen=True, kw_only=True, repr=False)
class NegativeBinomial(Mixture, name="NegativeBinomial"):
    """Counts of variance mean + mean² / concentration, with the sites `concentration` and `probs`.

    Each class has its own concentration: one of 33 values from 1/64 to 1,024, whose log is Normal(log 2, 2)
    before any rows. The prior adds `strength` rows that are spread as the whole column is.

    >>> visits = pd.DataFrame({"visits": [2, 3, 2, 4, 3, 0, 0, 1, 9, 25], "kind": list("aaaaabbbbb")})
    >>> model = bnb.fit(visits, "kind", families=bnb.NegativeBinomial())
    >>> model.predict(pd.DataFrame({"visits": [0, 3, 30]})).tolist()
    ['b', 'a', 'b']
    """

    strength: float = 2.0

    strengths = ("strength",)
    _belief = BetaOverConcentrations
    _support = WHOLE_NUMBERS

    def __post_init__(self) -> None:
        check_number("strength", self.strength, above=0)

    def prior(self, pooled: Statistics) -> BetaOverConcentrations:
        rows = pseudo_statistics(pooled, self.strength)
        total = namespace(rows["total"]).where(rows["total"] > 0, rows["total"], self.strength)
        return self._belief(self.strength + 0 * total, total, rows["log_ways"])

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.NegativeBinomialProbs(parameters["concentration"], parameters["probs"])

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        r, probs = parameters["concentration"], parameters["probs"]
        return {"mean": r * probs / (1 - probs), "concentration": r}

    def _as_observed(self, x: Array) -> Array:
        return namespace(x).where((x >= 0) & (x < np.inf), x, np.nan)

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        return statistics["total"].sum(0) > 0

    def _constant_cells(self, statistics: Statistics) -> Array:
        return np.where(statistics["count"].sum(0) > 0, 0, np.nan)
