"""Counts of events."""

import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import Support
from bayesnb.families.likelihood import Parameters
from bayesnb.families.rate import Gamma, RateFamily
from bayesnb.numerics.functions import Array, gammaln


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

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Poisson(parameters["rate"])

    @property
    def counts_events(self) -> bool:
        return True

    def cell_support(self, num_columns: int) -> Support:
        return Support(lambda x: (x >= 0) & (x == np.floor(x)), "whole numbers of at least 0")

    @staticmethod
    def _log_base_of(x: Array) -> Array:
        return -gammaln(x + 1)

    @staticmethod
    def _mean_cell(rate: Array) -> Array:
        return rate
