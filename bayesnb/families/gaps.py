"""Whether a cell is missing, as evidence."""

from collections.abc import Callable
from typing import Any

from bayesnb.densities.lookup import Lookup
from bayesnb.families import dirichlet
from bayesnb.families.bernoulli import Bernoulli
from bayesnb.families.cumulants import Cumulants
from bayesnb.families.dirichlet import Dirichlet
from bayesnb.families.likelihood import Parameters
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.pytrees import pytree


class Gaps(Bernoulli, name="Gaps"):
    """The further view of every column that `missing="evidence"` adds. `probs` is that of a missing cell.

    Its Beta prior is centred on the share of gaps in all classes. A flat one would make any gap point to
    the smallest class.
    """

    reads = "gaps"
    takes_sparse = False

    def _codes(self, x: Array) -> Array:
        return _is_missing(x)

    def prior(self, pooled: Statistics, alpha: Array = 1.0) -> Dirichlet:
        flat = super().prior(pooled, alpha).concentration
        return self._belief(2 * flat * dirichlet.mean(pooled["counts"] + 0.5))

    def informative_columns(self, statistics: Statistics, point: bool) -> Array:
        return (statistics["counts"].sum(0) > 0).all(-1)

    def learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        return []

    def point_density(self, parameters: Parameters, width: int) -> Lookup:
        return ByGap.of(self._belief.from_site(parameters["probs"]))

    def predictive(self, posterior: Dirichlet, width: int) -> Lookup:
        return ByGap.of(dirichlet.mean(posterior.concentration))

    def cumulants(self, posterior: Dirichlet, weight: Array) -> Callable[[Array], Cumulants]:
        of_flags = Bernoulli().cumulants(posterior, weight)
        return lambda x: of_flags(_is_missing(x))


def _is_missing(x: Array) -> Array:
    x = plain(x)
    return namespace(x).isnan(x).astype("int32")


@pytree
class ByGap(Lookup):
    def _codes(self, x: Array) -> Array:
        return _is_missing(x)
