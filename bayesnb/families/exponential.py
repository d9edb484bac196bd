"""Waiting times."""

import numpyro.distributions as dist

from bayesnb.families.base import Parameters, Support
from bayesnb.families.rate import RateFamily
from bayesnb.numerics.functions import Array, divide


class Exponential(RateFamily):
    """Durations, with the site `rate` ~ Gamma(strength, strength / rate): `strength` rows at `rate`.

    `None` is one over the column's mean over all classes. A point fit adds `Point.alpha` such rows.

    >>> calls = pd.DataFrame({"wait": [0.1, 0.3, 0.2, 6.0, 9.5], "kind": list("aaabb")})
    >>> bnb.fit(calls, "kind", families=bnb.Exponential()).predict(calls).tolist()
    ['a', 'a', 'a', 'b', 'b']
    """

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Exponential(parameters["rate"])

    def _support(self, num_columns: int) -> Support:
        return Support(lambda x: x >= 0, "numbers of at least 0")

    @staticmethod
    def _events_and_exposure(count: Array, total: Array) -> tuple[Array, Array]:
        return count, total

    @staticmethod
    def _log_base(x: Array) -> Array:
        return 0 * x

    @staticmethod
    def _mean_cell(rate: Array) -> Array:
        return divide(1, rate, otherwise=1e30)  # an unsmoothed class of nothing but zeros
