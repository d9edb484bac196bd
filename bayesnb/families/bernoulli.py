"""Yes or no."""

import numpyro.distributions as dist

from bayesnb.families.base import Parameters, Support, site
from bayesnb.families.dirichlet import as_concentration
from bayesnb.families.discrete import Discrete
from bayesnb.numerics.functions import Array, namespace


class Bernoulli(Discrete):
    """Cells of 0 or 1, or booleans, with the site `probs` ~ Beta: the probability of a 1.

    `concentration` is one number, or a pair for 0 and 1. `None` is `Point.alpha` in a point fit, else 1.

    >>> long = (iris.drop(columns="species") > 3).assign(species=iris.species)
    >>> bnb.fit(long, "species", families=bnb.Bernoulli()).predict(long)[0]
    'setosa'
    """

    def __init__(self, *, concentration: float | tuple[float, float] | None = None) -> None:
        vars(self).update(concentration=as_concentration(concentration))

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        prior = dist.Beta(self.concentration[..., 1], self.concentration[..., 0])
        return {"probs": site("probs", prior, num_classes, num_columns)}

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Bernoulli(probs=parameters["probs"])

    @property
    def _labels(self) -> tuple[int, int]:
        return 0, 1

    def _support(self, num_columns: int) -> Support:
        return Support(lambda x: (x == 0) | (x == 1), "0 and 1 (for presence, pass `counts > 0`)")

    def _to_site(self, probs: Array) -> Array:
        return probs[..., 1]

    def _from_site(self, probs: Array) -> Array:
        return namespace(probs).stack([1 - probs, probs], -1)
