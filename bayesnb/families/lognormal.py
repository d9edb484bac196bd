"""Positive, skewed numbers."""

import numpyro.distributions as dist

from bayesnb.densities.located import Located, OnLogs
from bayesnb.families.base import Parameters, Support
from bayesnb.families.normal import NormalFamily
from bayesnb.numerics.functions import Array, namespace


class LogNormal(NormalFamily):
    """`Gaussian` on log x, with the same options and sites; densities are those of x itself.

    >>> bnb.fit(iris, "species", families=bnb.LogNormal()).predict(iris)[0]
    'setosa'
    """

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.LogNormal(parameters["loc"], parameters["scale"])

    def _support(self, num_columns: int) -> Support:
        return Support(lambda x: x > 0, "numbers above 0")

    def _cells(self, x: Array) -> Array:
        return namespace(x).where(x > 0, x, float("nan"))

    def _transform(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), xp.nan)

    def _log_jacobian(self, transformed: Array) -> Array:
        return -transformed

    def _in_units(self, density: Located) -> OnLogs:
        return OnLogs(of_logs=density, weight=density.weight)
