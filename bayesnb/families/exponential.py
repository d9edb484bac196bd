"""Waiting times."""

import numpyro.distributions as dist

from bayesnb.families.base import Support
from bayesnb.families.likelihood import Parameters
from bayesnb.families.rate import Gamma, RateFamily
from bayesnb.numerics.functions import Array, divide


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

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Exponential(parameters["rate"])

    def cell_support(self, num_columns: int) -> Support:
        return Support(lambda x: x >= 0, "numbers of at least 0")

    @staticmethod
    def _log_base_of(x: Array) -> Array:
        return 0 * x

    @staticmethod
    def _mean_cell(rate: Array) -> Array:
        return divide(1, rate, otherwise=1e30)  # an unsmoothed class of nothing but zeros
