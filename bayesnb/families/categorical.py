"""Levels with no order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesnb.families.discrete import Discrete
from bayesnb.families.statistics import Statistics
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
class Categorical(Discrete, name="Categorical"):
    """One of several levels, with the site `probs` ~ Dirichlet(concentration).

    `concentration` is one number, or one for each level. `None` is `Point.alpha` in a point fit, else 1.
    `levels` defaults to a pandas categorical's categories, or to the values seen, sorted.

    >>> bnb.fit(tennis, "play", families={"wind": bnb.Categorical(concentration=0.5)}).schema["wind"]
    Categorical(concentration=0.5, levels=('strong', 'weak'))
    """

    levels: Any = None

    reads = "levels"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(levels=as_labels("levels", self.levels))

    def as_if_new(
        self, statistics: Statistics, x: np.ndarray, taken: np.ndarray, undeclared: bool
    ) -> np.ndarray:
        elsewhere = statistics["counts"].sum(0)[np.arange(x.shape[1]), x.clip(0)] - taken
        return np.where(elsewhere > 1e-9, x, np.nan)
