"""What is kept of where a column's values lay."""

from functools import cached_property
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.pytrees import pytree

FOLDED_ROWS = 64


@pytree
class Range:
    """Each column's least and greatest value. With no values, `low` is above `high` and bounds nothing."""

    low: TwoFloats
    high: TwoFloats
    whole: Float[Array, " columns"]  # 1 where every value was a whole number, and else 0

    @classmethod
    def between(cls, low: Array, high: Array, whole: Array) -> Self:
        xp, seen = namespace(low), low <= high
        low, high = TwoFloats.of(xp.where(seen, low, 1)), TwoFloats.of(xp.where(seen, high, 0))
        return cls(low=low, high=high, whole=whole.astype(low.high.dtype))

    @classmethod
    def of(cls, x: Float[Array, "rows columns"]) -> Self:
        """Of the cells that are not NaN."""
        if scipy.sparse.issparse(x):
            return cls._of_sparse(x)
        xp = namespace(x)
        if in_jax(x):
            x = jax.lax.stop_gradient(x)
            low, high = xp.nanmin(x, 0, initial=np.inf), xp.nanmax(x, 0, initial=-np.inf)
            return cls.between(low, high, ~_has_fraction(x))
        whole = ~_has_fraction(x[:FOLDED_ROWS])  # which settles most columns of measurements
        if whole.any():
            whole[whole] = ~_has_fraction(x if whole.all() else x[:, whole])
        return cls.between(_extreme(np.fmin, x, np.inf), _extreme(np.fmax, x, -np.inf), whole)

    @classmethod
    def _of_sparse(cls, x: scipy.sparse.csr_array) -> Self:
        width, stored = x.shape[1], ~np.isnan(x.data)
        has_zero = np.bincount(x.indices, minlength=width) < x.shape[0]
        low, high = np.where(has_zero, 0, np.inf), np.where(has_zero, 0, -np.inf)
        np.minimum.at(low, x.indices[stored], x.data[stored])
        np.maximum.at(high, x.indices[stored], x.data[stored])
        return cls.between(low, high, np.bincount(x.indices[x.data > np.floor(x.data)], minlength=width) == 0)

    @property
    def is_empty(self) -> Array:
        return subtract(self.low, self.high) > 0

    def __getitem__(self, columns: Any) -> Self:
        return jax.tree.map(itemgetter(columns), self)

    def __add__(self, other: Self) -> Self:
        """Of the values of both."""
        lower, higher = subtract(other.low, self.low) < 0, subtract(other.high, self.high) > 0
        return type(self)(
            low=_where(self.is_empty | (lower & ~other.is_empty), other.low, self.low),
            high=_where(self.is_empty | (higher & ~other.is_empty), other.high, self.high),
            whole=self.whole * other.whole,
        )

    def unless(self, forgotten: Array) -> Self:
        """With no values, if they are `forgotten`."""
        ones = 0 * self.whole + 1
        return _where(forgotten, self.between(ones, 0 * ones, ones), self)

    def less(self, centre: Float[Array, " columns"]) -> Self:
        """Of the same values, measured from a centre."""
        low, high = (subtract(end, TwoFloats.of(centre)) for end in (self.low, self.high))
        return self.between(namespace(low).where(self.is_empty, np.inf, low), high, self.whole)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Infinite where there are no values."""
        xp, empty = namespace(self.whole), self.is_empty
        return xp.where(empty, -np.inf, plain(self.low)), xp.where(empty, np.inf, plain(self.high))

    def clip(self, x: Array) -> Array:
        """The nearest cells inside it, as two floats if they come so. A missing cell stays missing."""
        if isinstance(x, TwoFloats):
            seen = ~self.is_empty
            x = _where(seen & (subtract(x, self.low) < 0), self.low, x)
            return _where(seen & (subtract(x, self.high) > 0), self.high, x)
        low, high = self.bounds
        if not in_jax(x, low):
            return np.minimum(clipped := np.maximum(x, low), high, out=clipped)
        xp = namespace(x, low)
        return xp.where(x < low, low, xp.where(x > high, high, x))  # a cell on a bound keeps its gradient


def _where(condition: Array, this: Any, that: Any) -> Any:
    return jax.tree.map(lambda a, b: namespace(condition, a, b).where(condition, a, b), this, that)


def _has_fraction(x: Array) -> Array:
    return (x > namespace(x).floor(x)).any(0)


def _extreme(of_two: np.ufunc, x: np.ndarray, initial: float) -> np.ndarray:
    """Along the rows. NumPy is slow on a short last axis, so rows are first laid end to end."""
    if x.flags.c_contiguous and len(x) > FOLDED_ROWS:
        odd = len(x) % FOLDED_ROWS
        folded = of_two.reduce(x[odd:].reshape(-1, FOLDED_ROWS * x.shape[1]), 0)
        x = np.concatenate([x[:odd], folded.reshape(FOLDED_ROWS, -1)])
    return of_two.reduce(x, 0, initial=initial)
