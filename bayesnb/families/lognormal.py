"""Positive, skewed numbers."""

import numpy as np
import numpyro.distributions as dist

from bayesnb.densities.located import Located, OnLogs
from bayesnb.families.base import Support
from bayesnb.families.likelihood import Parameters
from bayesnb.families.normal import NormalFamily
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.functions import Array, namespace


class LogNormal(NormalFamily, name="LogNormal"):
    """`Gaussian` on log x, with the same options and sites; densities are those of x itself.

    >>> bnb.fit(iris, "species", families=bnb.LogNormal()).predict(iris)[0]
    'setosa'
    """

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.LogNormal(parameters["loc"], parameters["scale"])

    def cell_support(self, num_columns: int) -> Support:
        return Support(lambda x: x > 0, "numbers above 0")

    def as_observed(self, x: Array) -> Array:
        return namespace(x).where(x > 0, x, float("nan"))

    def constant_cells(self, statistics: Statistics) -> Array:
        return np.exp(self._pooled_mean(statistics).clip(max=709))

    def _transform(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), xp.nan)

    def _log_jacobian(self, transformed: Array) -> Array:
        return -transformed

    def _in_units(self, density: Located) -> OnLogs:
        return OnLogs(of_logs=density, weight=density.weight)
