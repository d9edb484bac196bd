"""Real numbers."""

import numpyro.distributions as dist

from bayesnb.densities.located import Located
from bayesnb.families.base import Parameters
from bayesnb.families.normal import NormalFamily
from bayesnb.numerics.functions import Array


class Gaussian(NormalFamily):
    """Normal cells, with sites `loc` and `scale`. The posterior predictive is Student's t.

        variance ~ scaled inverse chi-square(scale_strength, scale²)
        mean     ~ Normal(loc, variance / loc_strength)

    Strengths count as rows. `None` is the column's mean or standard deviation over all classes.

    >>> model = bnb.fit(iris, "species", method="posterior", families=bnb.Gaussian(loc_strength=0.1))
    >>> model.schema["petal_width"]
    Gaussian(loc_strength=0.1)
    """

    _located = True

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Normal(parameters["loc"], parameters["scale"])

    def _support(self, num_columns: int) -> None:
        return None

    def _transform(self, x: Array) -> Array:
        return x

    def _log_jacobian(self, transformed: Array) -> float:
        return 0.0

    def _in_units(self, density: Located) -> Located:
        return density
