"""Any NumPyro distribution."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpyro.distributions as dist

from bayesnb.families.base import Options, site, site_shape
from bayesnb.families.belief import Parameters
from bayesnb.messages import check_number, quote


@dataclass(frozen=True, repr=False, eq=False)
class Custom(Options, name="Custom"):
    """Cells from `distribution`, whose arguments are given in `priors` as NumPyro priors or constants.

    Each prior becomes a site of that name, with a value for each class.

    >>> import numpyro.distributions as dist
    >>> bnb.Custom(dist.Gamma, priors={"concentration": dist.LogNormal(1, 2), "rate": dist.LogNormal(0, 2)})
    Custom(distribution=Gamma, priors={'concentration': LogNormal(...), 'rate': LogNormal(...)})
    """

    distribution: Callable[..., dist.Distribution]
    _: KW_ONLY
    priors: Mapping[str, Any]

    def __post_init__(self) -> None:
        if isinstance(self.distribution, dist.Distribution) or not callable(self.distribution):
            raise TypeError(f"Custom takes a class such as dist.Gamma, not {quote(self.distribution)}.")
        if not isinstance(self.priors, Mapping) or not self.priors:
            raise TypeError(
                f"priors must map each argument to a prior or a constant, not {quote(self.priors)}."
            )
        is_class = isinstance(self.distribution, type)
        builder: Any = self.distribution.__init__ if is_class else self.distribution  # type: ignore[misc]
        try:
            inspect.signature(builder).bind(*[None] * is_class, **self.priors)
        except TypeError as error:
            name = getattr(self.distribution, "__name__", "the distribution")
            raise ValueError(f"priors must name the arguments of {name}: {error}.") from None
        for name, prior in self.priors.items():
            if not isinstance(prior, dist.Distribution):
                check_number(f"priors[{name!r}], if not a NumPyro distribution,", prior)
        vars(self).update(priors=dict(self.priors))

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        return {
            name: site(name, prior, site_shape(num_classes, num_columns))
            for name, prior in self.priors.items()
        }

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        constants = {
            name: value for name, value in self.priors.items() if not isinstance(value, dist.Distribution)
        }
        drawn = len(constants) < len(parameters)
        return self.distribution(**(parameters | constants if drawn else parameters))
