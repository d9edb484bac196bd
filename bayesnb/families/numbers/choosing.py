"""The family that a column of numbers calls for, where that is not the Gaussian."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from bayesnb.families.base import Family
from bayesnb.families.counts.negative_binomial import NegativeBinomial
from bayesnb.families.numbers.cyclic import Cyclic
from bayesnb.families.numbers.gaussian import LogNormal
from bayesnb.families.numbers.hurdle import Hurdle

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
    if (period := _period_of(str(name))) and x.max() <= period and np.ptp(x) >= 0.75 * period:
        return Cyclic(period)
    if (num_values := len(np.unique(x))) < LEAST_VALUES:
        return None
    # Counts start near 0 and repeat, where whole amounts of money do neither.
    are_small = x.min() <= 1 and weight @ (x >= 30) < weight @ (x > 0) / 2
    if not (x % 1).any() and are_small and num_values < max(len(x), weight.sum()) / 2:
        return NegativeBinomial() if _is_spread_out(x, weight / weight.sum()) else None
    # Amounts differ by a good part of their size. The logs of timestamps hardly differ at all in float32.
    are_amounts = x.max() > 1.1 * x[x > 0].min()
    return Hurdle(LogNormal()) if are_amounts and weight @ (x == 0) >= weight.sum() / 2 else None


def worth_asking(names: Sequence[str], x: Float[np.ndarray, "rows columns"]) -> Bool[np.ndarray, " columns"]:
    """A quick screen for `called_for`, in rows of equal weight. It passes any column with gaps."""
    low, passed = x.min(0), np.array([_period_of(name) is not None for name in names])
    if (near_zero := (low >= 0) & (low <= 1)).any():
        near_zero &= (x[:16] % 1 == 0).all(0) | (low == 0)
        own, shares = x[:, near_zero], np.full(len(x), 1 / len(x))
        passed[near_zero] |= (2 * (own == 0).sum(0) >= len(x)) | _is_spread_out(own, shares)
    return passed | np.isnan(low)


@lru_cache(1024)
def _period_of(name: str) -> int | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    return next((period for period, names in PERIODS.items() if names.search(words)), None)


def _is_spread_out(x: Float[np.ndarray, " rows *columns"], shares: Float[np.ndarray, " rows"]) -> Any:
    """Whether the variance is above twice the mean, and the skewness above 1.5."""
    with np.errstate(over="ignore", invalid="ignore"):
        deviation = x - (mean := shares @ x)
        variance = shares @ (squares := deviation * deviation)
        return (variance > 2 * mean) & (shares @ (squares * deviation) > 1.5 * variance**1.5)
