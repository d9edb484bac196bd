"""Real numbers with outliers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import ANY_NUMBER, Options, options_of, site, site_shape
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.numbers.gaussian import scaled_inverse_chi
from bayesnb.messages import check_number
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import weighted_quantiles


@dataclass(frozen=True, kw_only=True, repr=False)
class StudentT(Options, name="StudentT"):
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

    _is_located = True
    _support = ANY_NUMBER
    _median, _spread = 0.0, 1.0  # until it is fitted

    def __post_init__(self) -> None:
        for name, value in options_of(self).items():
            if value is not None and not isinstance(value, dist.Distribution):
                check_number(name, value, above=-np.inf if name == "loc" else 0)

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        defaults = {
            "df": dist.Gamma(2.0, 0.1),
            "loc": dist.Normal(self._median, 5 * self._spread),
            "scale": scaled_inverse_chi(1.0, self._spread / 2),
        }
        priors = {
            name: defaults[name] if given is None else given for name, given in options_of(self).items()
        }
        return {
            name: 1.0 * site(name, prior, site_shape(num_classes, num_columns))
            for name, prior in priors.items()
        }

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.StudentT(parameters["df"], parameters["loc"], parameters["scale"])

    def _class_statistics(self, batch: Batch) -> Statistics:
        """Where the cells lie, by measures that outliers do not move. A constant column's spread is 0."""
        weight, columns = batch.weights, batch.x.T

        def median(x: np.ndarray, among: Any = True, otherwise: float = 0.0) -> float:
            used = among & ~np.isnan(x)
            return float(weighted_quantiles(x[used], weight[used], 0.5)) if used.any() else otherwise

        pooled = np.array([median(x) for x in columns])
        spread = [1.4826 * (median(d) or median(d, d > 0)) for d in np.abs(columns - pooled[:, None])]
        members = (batch.y == c for c in range(batch.num_classes))
        by_class = [[median(x, own, m) for x, m in zip(columns, pooled, strict=True)] for own in members]
        return {
            "count": batch.by_class(1.0 * ~np.isnan(batch.x)),
            "median": np.array(by_class),
            "pooled_median": pooled[None],
            "pooled_spread": np.array([spread]),
        }

    def _informative_columns(self, statistics: Statistics, point: bool) -> Any:
        return (self.loc is not None and self.scale is not None) or statistics["pooled_spread"][0] > 0

    def _fitted_to(self, statistics: Statistics) -> Self:
        spread = statistics["pooled_spread"][0]
        return self._with_options(
            _median=statistics["pooled_median"][0], _spread=np.where(spread > 0, spread, 1.0)
        )

    def _initial_values(self, statistics: Statistics) -> Parameters:
        start = {"loc": statistics["median"], "scale": self._spread + 0 * statistics["median"]}
        return {name: value for name, value in start.items() if getattr(self, name) is None}
