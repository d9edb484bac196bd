"""Yes or no."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import Support, site
from bayesnb.families.dirichlet import Dirichlet
from bayesnb.families.discrete import Discrete
from bayesnb.families.likelihood import Parameters
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.functions import Array, namespace


@dataclass(frozen=True, eq=False)
class Beta(Dirichlet):
    """Two levels, with the second's probability as the site."""

    @staticmethod
    def to_site(probs: Array) -> Array:
        return probs[..., 1]

    @staticmethod
    def from_site(probs: Array) -> Array:
        return namespace(probs).stack([1 - probs, probs], -1)

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        return {
            "probs": site("probs", dist.Beta(self.concentration[..., 1], self.concentration[..., 0]), shape)
        }


class Bernoulli(Discrete, name="Bernoulli"):
    """Cells of 0 or 1, or booleans, with the site `probs` ~ Beta: the probability of a 1.

    `concentration` is one number, or a pair for 0 and 1. `None` is `Point.alpha` in a point fit, else 1.

    >>> long = (iris.drop(columns="species") > 3).assign(species=iris.species)
    >>> bnb.fit(long, "species", families=bnb.Bernoulli()).predict(long)[0]
    'setosa'
    """

    takes_sparse = True
    _belief = Beta

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Bernoulli(probs=parameters["probs"])

    @property
    def level_labels(self) -> tuple[int, int]:
        return 0, 1

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        """The factor may be one for each column."""
        return {"counts": statistics["counts"] * (factor[..., None] if np.ndim(factor) else factor)}

    def cell_support(self, num_columns: int) -> Support:
        return Support(lambda x: (x == 0) | (x == 1), "0 and 1 (for presence, pass `counts > 0`)")
