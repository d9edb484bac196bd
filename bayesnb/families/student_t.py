"""Real numbers with outliers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from bayesnb.families.base import Builtin, Parameters, site
from bayesnb.families.normal import scaled_inverse_chi
from bayesnb.families.statistics import Labelled, Statistics
from bayesnb.numerics.functions import weighted_quantiles
from bayesnb.options import check_number


@dataclass(frozen=True, eq=False)
class Medians(Statistics):
    """Where the cells lie, by measures that outliers do not move."""

    median: Float[np.ndarray, "classes columns"]
    pooled_median: Float[np.ndarray, "1 columns"]
    pooled_spread: Float[np.ndarray, "1 columns"]  # 0 for a constant or empty column


@dataclass(frozen=True, kw_only=True, repr=False)
class StudentT(Builtin):
    """Heavy-tailed cells. Each of `df`, `loc` and `scale` is a NumPyro prior, a constant, or None for

        df    ~ Gamma(2, 0.1)
        loc   ~ Normal(m, 5 s)
        scale ~ scaled inverse chi(1, s / 2)

    where m is the column's median over all classes and s is 1.4826 times its median absolute deviation.

    >>> bnb.StudentT(df=4)
    StudentT(df=4)
    """

    df: Any = None
    loc: Any = None
    scale: Any = None

    _located = True

    def __post_init__(self) -> None:
        for name, value in self._options().items():
            if value is not None and not isinstance(value, dist.Distribution):
                check_number(name, value, above=-np.inf if name == "loc" else 0)

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        median, spread = vars(self).get("_median", 0.0), vars(self).get("_spread", 1.0)
        defaults = {
            "df": dist.Gamma(2.0, 0.1),
            "loc": dist.Normal(median, 5 * spread),
            "scale": scaled_inverse_chi(1.0, spread / 2),
        }
        priors = {name: defaults[name] if given is None else given for name, given in self._options().items()}
        return {name: 1.0 * site(name, prior, num_classes, num_columns) for name, prior in priors.items()}

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.StudentT(parameters["df"], parameters["loc"], parameters["scale"])

    def _is_joint(self, num_columns: int) -> bool:
        return False

    def _support(self, num_columns: int) -> None:
        return None

    def _statistics(self, rows: Labelled) -> Medians:
        weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight

        def median(x: np.ndarray, among: Any = True, otherwise: float = 0.0) -> float:
            used = among & ~np.isnan(x)
            return float(weighted_quantiles(x[used], weight[used], 0.5)) if used.any() else otherwise

        def of_column(x: np.ndarray) -> Medians:
            pooled = median(x)
            deviation = np.abs(x - pooled)
            spread = 1.4826 * (median(deviation) or median(deviation, deviation > 0))
            by_class = [[median(x, rows.y == c, pooled)] for c in range(rows.num_classes)]
            return Medians(np.array(by_class), np.array([[pooled]]), np.array([[spread]]))

        return Medians.side_by_side([of_column(x) for x in rows.x.T])

    def _informative(self, statistics: Medians) -> Any:
        return (self.loc is not None and self.scale is not None) or statistics.pooled_spread > 0

    def _prior(self, statistics: Medians, alpha: float = 1.0) -> Self:
        spread = np.where(statistics.pooled_spread > 0, statistics.pooled_spread, 1.0)
        return self._with(_median=statistics.pooled_median, _spread=spread)

    def _start(self, statistics: Medians) -> Parameters:
        start = {"loc": statistics.median, "scale": vars(self)["_spread"] + 0 * statistics.median}
        return {name: value for name, value in start.items() if getattr(self, name) is None}
