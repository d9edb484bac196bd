"""Levels with no order."""

from dataclasses import dataclass
from typing import Any

import numpyro.distributions as dist

from bayesnb.families.base import Parameters, site
from bayesnb.families.dirichlet import as_concentration
from bayesnb.families.discrete import Discrete
from bayesnb.messages import listing, quote


def as_labels(name: str, labels: Any) -> tuple[Any, ...] | None:
    """The option checked: None, or a tuple of distinct Python values."""
    if labels is None:
        return None
    if isinstance(labels, str | set | frozenset) or not hasattr(labels, "__iter__"):
        raise TypeError(f"{name} must be a list of values, in order, not {quote(labels)}.")
    labels = tuple(labels.tolist() if hasattr(labels, "tolist") else labels)
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} must name each value once, but it is {listing(labels, 10)}.")
    return labels


@dataclass(frozen=True, kw_only=True, repr=False)
class Categorical(Discrete):
    """One of several levels, with the site `probs` ~ Dirichlet(concentration).

    `concentration` is one number, or one for each level. `None` is `Point.alpha` in a point fit, else 1.
    `levels` defaults to a pandas categorical's categories, or to the values seen, sorted.

    >>> bnb.fit(tennis, "play", families={"wind": bnb.Categorical(concentration=0.5)}).schema["wind"]
    Categorical(concentration=0.5, levels=('strong', 'weak'))
    """

    levels: Any = None

    def __post_init__(self) -> None:
        vars(self).update(
            concentration=as_concentration(self.concentration), levels=as_labels("levels", self.levels)
        )

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        return {"probs": site("probs", dist.Dirichlet(self.concentration), num_classes, num_columns)}

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Categorical(probs=parameters["probs"])

    @property
    def _labels(self) -> tuple[Any, ...]:
        return self.levels

    def _support(self, num_columns: int) -> None:
        return None
