"""Sufficient statistics: what is kept of the rows. Adding two gives those of both sets of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.numerics.functions import Array, divide, namespace, sum_by_class


@dataclass(frozen=True, eq=False)
class Labelled:
    """The cells of some rows, with their classes and weights."""

    x: Array
    y: Array
    weight: Array | None
    num_classes: int

    def by_class(self, values: Array) -> Float[Array, "classes columns"]:
        return sum_by_class(values, self.y, self.weight, self.num_classes)

    def class_weights(self) -> Float[np.ndarray, "classes 1"]:
        return np.bincount(self.y, self.weight, self.num_classes).astype(float)[:, None]

    def by_entry(self, values: Array = 1.0) -> Float[np.ndarray, "classes columns"]:
        """For sparse cells: the weighted sum of `values`, one for each stored entry."""
        lengths, width = np.diff(self.x.indptr), self.x.shape[1]
        if self.weight is not None:
            values = values * np.repeat(self.weight, lengths)
        cells = np.repeat(self.y * width, lengths)
        cells += self.x.indices
        sums = np.bincount(cells, np.broadcast_to(values, cells.shape), self.num_classes * width)
        return sums.reshape(self.num_classes, width).astype(float, copy=False)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Arrays with classes on the first axis and columns on the second; float64 on the host."""

    def map(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, **{name: function(array) for name, array in vars(self).items()})

    def column(self, position: int) -> Self:
        return self.map(lambda array: array[:, position : position + 1])

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(p)[name] for p in parts], 1) for name in vars(parts[0])})

    def matches(self, other: Self) -> bool:
        """Whether both could come from the same rows, in whatever order."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-9) for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Additive(Statistics):
    """Statistics that are plain sums over rows."""

    def __add__(self, other: Self) -> Self:
        return replace(self, **{name: array + vars(other)[name] for name, array in vars(self).items()})


@dataclass(frozen=True, eq=False)
class LevelCounts(Additive):
    counts: Float[Array, "classes columns levels"]

    @classmethod
    def of(cls, rows: Labelled, num_levels: int) -> Self:
        """From level codes, of which -1 and -2 count for nothing."""
        codes = rows.x
        if namespace(codes) is jnp:
            counts = jax.lax.map(lambda level: rows.by_class(codes == level), jnp.arange(num_levels))
            return cls(jnp.moveaxis(counts, 0, -1))
        shape = (rows.num_classes, codes.shape[1], num_levels + 2)
        level_zero = np.arange(2, np.prod(shape), shape[2]).reshape(shape[:2])
        cells = level_zero.take(rows.y, axis=0)
        np.add(cells, codes, out=cells, casting="unsafe")
        weight = None if rows.weight is None else np.repeat(rows.weight, shape[1])
        return cls(np.bincount(cells.ravel(), weight, np.prod(shape)).reshape(shape)[..., 2:].astype(float))


@dataclass(frozen=True, eq=False)
class TokenCounts(Additive):
    counts: Float[Array, "classes columns"]
    rows: Float[Array, "classes 1"]


@dataclass(frozen=True, eq=False)
class Totals(Additive):
    count: Float[Array, "classes columns"]
    total: Float[Array, "classes columns"]
    log_base: Float[Array, "classes columns"]  # the part of the log likelihood that has no parameter


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    """Count, mean and summed squared deviation.

    The mean is `origin + offset`, where `origin` is a value of the column. So timestamps keep their
    digits through any number of merges, and a constant column has a variance of exactly 0.
    """

    count: Float[Array, "classes columns"]
    origin: Float[Array, "classes columns"]
    offset: Float[Array, "classes columns"]
    squares: Float[Array, "classes columns"]

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    def matches(self, other: Self) -> bool:
        gap, total = (self.origin - other.origin) + (self.offset - other.offset), self.pooled().squares
        close = (self.count * gap**2 <= 1e-16 * total) & (
            np.abs(self.squares - other.squares) <= 1e-9 * total
        )
        return np.allclose(self.count, other.count, rtol=1e-9, atol=1e-9) and bool(close.all())

    @classmethod
    def of(cls, rows: Labelled) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the column that overflows
            if scipy.sparse.issparse(rows.x):
                return cls._of_sparse(rows)
            if namespace(rows.x) is np and not np.isnan(rows.x[:32]).any():
                moments = cls._of_complete(rows)
                if not np.isnan(moments.offset).any():
                    return moments
            return cls._of_any(rows)

    @classmethod
    def _of_any(cls, rows: Labelled) -> Self:
        xp = namespace(rows.x)
        present = ~xp.isnan(rows.x) & ((rows.y >= 0) & (rows.y < rows.num_classes))[:, None]
        if rows.weight is not None:
            present &= rows.weight[:, None] > 0
        origin = _nearest_zero(xp.where(present, rows.x, xp.inf))
        origin = xp.where(xp.isinf(origin), 0, origin)
        count = rows.by_class(present.astype(rows.x.dtype))
        offset = divide(rows.by_class(xp.where(present, rows.x - origin, 0)), count)
        squares = rows.by_class(xp.where(present, rows.x - origin - offset[rows.y], 0) ** 2)
        return cls(count, origin + xp.zeros_like(count), offset, squares)

    @classmethod
    def _of_complete(cls, rows: Labelled) -> Self:
        """`_of_any` in place and without masks: the hot path of a large fit."""
        origin, count = _nearest_zero(rows.x[:32]), rows.class_weights()
        deviation = np.subtract(rows.x, origin, order="C")
        offset = divide(rows.by_class(deviation), count)
        about_origin = rows.by_class(np.square(deviation, out=deviation))
        squares = about_origin - count * offset**2
        if (squares < 1e-3 * about_origin).any():  # that difference lost more than three digits
            np.subtract(rows.x, origin, out=deviation)
            deviation -= offset.take(rows.y, axis=0)
            squares = rows.by_class(np.square(deviation, out=deviation))
        zeros = np.zeros_like(offset)
        return cls(count + zeros, origin + zeros, offset, squares)

    @classmethod
    def _of_sparse(cls, rows: Labelled) -> Self:
        x, present = rows.x, ~np.isnan(rows.x.data)
        origin = np.nan_to_num(x[:1].toarray()[0])
        zeros = rows.class_weights() - rows.by_entry()
        count = zeros + rows.by_entry(present)
        shifted = np.where(present, x.data - origin[x.indices], 0)
        offset = divide(rows.by_entry(shifted) - zeros * origin, count)
        deviation = np.where(present, shifted - offset[np.repeat(rows.y, np.diff(x.indptr)), x.indices], 0)
        squares = rows.by_entry(deviation**2) + zeros * (origin + offset) ** 2
        return cls(count, origin + np.zeros_like(count), offset, squares)

    def __add__(self, other: Self) -> Self:
        count = self.count + other.count
        share = divide(other.count, count)
        origin = np.where(self.count > 0, self.origin, other.origin)
        offset = np.where(self.count > 0, self.offset, other.offset)
        gap = np.where(other.count > 0, (other.origin - origin) + (other.offset - offset), 0)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self.squares + other.squares + gap**2 * self.count * share
        return type(self)(count, origin, offset + gap * share, squares)

    def pooled(self) -> Self:
        """The moments of all rows, whatever their class, as if of one class."""
        xp = namespace(self.count)
        largest = self.count.argmax(0)[None]
        origin, offset = (xp.take_along_axis(a, largest, 0) for a in (self.origin, self.offset))
        gap = xp.where(self.count > 0, (self.origin - origin) + (self.offset - offset), 0)
        count = self.count.sum(0, keepdims=True)
        mean_gap = divide((self.count * gap).sum(0, keepdims=True), count)
        squares = (self.squares + self.count * (gap - mean_gap) ** 2).sum(0, keepdims=True)
        return type(self)(count, origin, offset + mean_gap, squares)


def _nearest_zero(x: Array) -> Array:
    """Each column's value of least magnitude: subtracting it costs no other value a digit."""
    xp = namespace(x)
    return xp.take_along_axis(x, xp.abs(x).argmin(0)[None], 0)[0]
