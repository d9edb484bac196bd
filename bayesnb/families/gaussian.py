"""Real numbers."""

import numpyro.distributions as dist

from bayesnb.densities.located import Located
from bayesnb.families.likelihood import Parameters
from bayesnb.families.normal import NormalFamily
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.functions import Array


class Gaussian(NormalFamily, name="Gaussian"):
    """Normal cells, with sites `loc` and `scale`. The posterior predictive is Student's t.

        variance ~ scaled inverse chi-square(scale_strength, scale²)
        mean     ~ Normal(loc, variance / loc_strength)

    Strengths count as rows. `None` is the column's mean or standard deviation over all classes.

    >>> model = bnb.fit(iris, "species", method="posterior", families=bnb.Gaussian(loc_strength=0.1))
    >>> model.schema["petal_width"]
    Gaussian(loc_strength=0.1)
    """

    is_located = takes_sparse = True

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Normal(parameters["loc"], parameters["scale"])

    def cell_support(self, num_columns: int) -> None:
        return None

    def as_observed(self, x: Array) -> Array:
        return x

    def constant_cells(self, statistics: Statistics) -> Array:
        return self._pooled_mean(statistics)

    def _transform(self, x: Array) -> Array:
        return x

    def _log_jacobian(self, transformed: Array) -> float:
        return 0.0

    def _in_units(self, density: Located) -> Located:
        return density
