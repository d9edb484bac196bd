"""The family that a column of numbers calls for, where that is not the Gaussian."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float

from bayesnb.families.base import Family
from bayesnb.families.cyclic import Cyclic
from bayesnb.families.hurdle import Hurdle
from bayesnb.families.lognormal import LogNormal
from bayesnb.families.negative_binomial import NegativeBinomial

LEAST_VALUES = 10  # a column with fewer distinct ones is more like levels than like amounts
# The numbers cannot tell that 23 is next to 0, but with the column's name they can.
PERIODS = {
    24: re.compile(r"(^|_)(hour|hr)(_of_day)?$"),
    12: re.compile(r"(^|_)(month|mnth)(_of_year)?$"),
    7: re.compile(r"(^|_)(weekday|day_?of_?week|dow)$"),
    360: re.compile(r"(^|_)(direction|dir|bearing|heading|azimuth|aspect)(_deg(rees)?)?$"),
}


def called_for(name: Any, x: Float[np.ndarray, " rows"], weight: Float[np.ndarray, " rows"]) -> Family | None:
    """By some rows of the column, of which none is missing."""
    if not len(x) or x.min() < 0:
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", str(name)).lower()
    for period, names in PERIODS.items():
        if names.search(words) and x.max() <= period and np.ptp(x) >= 0.75 * period:
            return Cyclic(period)
    if (num_values := len(np.unique(x))) < LEAST_VALUES:
        return None
    shares, positive = weight / weight.sum(), x[x > 0]
    mean = shares @ x
    second, third = (shares @ (x / mean - 1) ** power for power in (2, 3))
    # Counts start near 0 and repeat, where whole amounts of money do neither.
    are_counts = not (x % 1).any() and x.min() <= 1 and np.median(positive) < 30 and num_values < len(x) / 2
    if are_counts and second * mean > 2 and third > 1.5 * second**1.5:
        return NegativeBinomial()
    return Hurdle(LogNormal()) if shares @ (x == 0) >= 0.5 and not are_counts else None
