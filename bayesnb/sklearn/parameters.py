"""Checks of an estimator's parameters, in scikit-learn's words. Its own checker is private."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class InvalidParameterError(ValueError, TypeError):
    """Both at once, as scikit-learn's is, so that a handler of either catches it."""


class Allowed(NamedTuple):
    description: str
    admits: Callable[[Any], bool]


def _is_array_like(value: Any) -> bool:
    sized = any(hasattr(value, name) for name in ("__len__", "shape", "__array__"))
    return sized and not np.isscalar(value) and not scipy.sparse.issparse(value)


NONE = Allowed("None", lambda value: value is None)
ARRAY = Allowed("an array-like", _is_array_like)
BOOLEAN = Allowed(
    "an instance of 'bool' or an instance of 'numpy.bool'", lambda value: isinstance(value, bool | np.bool_)
)
NOT_NEGATIVE = Allowed(
    "a float in the range [0.0, inf)", lambda value: isinstance(value, Real) and 0 <= float(value) < math.inf
)
COUNTING = Allowed(
    "an int in the range [1, inf)", lambda value: isinstance(value, Integral) and int(value) >= 1
)

Rules = dict[str, list[Allowed]]


def check_parameters(estimator: Any, rules: Rules) -> None:
    """Refuse a parameter that none of its alternatives admits. A subclass's own parameters pass."""
    for name, value in estimator.get_params(deep=False).items():
        if name in rules and not any(allowed.admits(value) for allowed in rules[name]):
            *others, last = (allowed.description for allowed in rules[name])
            choices = f"{', '.join(others)} or {last}" if others else last
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {choices}. "
                f"Got {value!r} instead."
            )
