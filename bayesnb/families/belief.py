"""Sufficient statistics, which are float64 on the host, and the beliefs that they update."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.numerics.batch import Batch
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, at_greatest, divide, in_jax, namespace
from bayesnb.numerics.pytrees import register_fields
from bayesnb.numerics.random import Keys, Random, new_seed

Statistics = dict[str, Array]
Parameters = dict[str, Array]


def could_be_same_rows(ours: Statistics, theirs: Statistics) -> bool:
    """Whether both could come from the same rows, in whatever order."""
    for prefix in (name.removesuffix("origin") for name in ours if name.endswith("origin")):
        names = {own.name: prefix + own.name for own in fields(Moments)}  # another family may wrap them
        if all(name in ours and ours[name].shape == ours[prefix + "origin"].shape for name in names.values()):
            a, b = (Moments(**{k: side[name] for k, name in names.items()}) for side in (ours, theirs))
            rest = {name: array for name, array in ours.items() if name not in names.values()}
            return a.matches(b) and could_be_same_rows(rest, theirs)
    pairs = ((array, theirs[name]) for name, array in ours.items())
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-9) for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Moments:
    """Count, mean and summed squared deviation.

    The mean is `origin + offset`, where `origin` lies among the column's values or near them. So timestamps
    keep their digits through any number of merges, and a constant column has a variance of exactly 0.
    """

    count: Float[Array, "classes columns"]
    origin: Float[Array, "classes columns"]
    offset: Float[Array, "classes columns"]
    squares: Float[Array, "classes columns"]

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def observed_mean(self) -> np.ndarray:
        """NaN where there were no values."""
        return np.where(self.count > 0, self.mean, np.nan)

    def matches(self, other: Self) -> bool:
        gap, total = (self.origin - other.origin) + (self.offset - other.offset), self.pooled().squares
        close = (self.count * gap**2 <= 1e-16 * total) & (
            np.abs(self.squares - other.squares) <= 1e-9 * total
        )
        return np.allclose(self.count, other.count, rtol=1e-9, atol=1e-9) and bool(close.all())

    @classmethod
    def of(cls, batch: Batch) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the column that overflows
            if scipy.sparse.issparse(batch.x):
                return cls._of_sparse(batch)
            if not in_jax(batch.x) and not np.isnan(batch.x[:32]).any():
                moments = cls._of_complete(batch)
                if not np.isnan(moments.offset).any():
                    return moments
            return cls._of_any(batch)

    @classmethod
    def _of_any(cls, batch: Batch) -> Self:
        xp = namespace(batch.x)
        present = ~xp.isnan(batch.x) & ((batch.y >= 0) & (batch.y < batch.num_classes))[:, None]
        if batch.weight is not None:
            present &= batch.weight[:, None] > 0
        origin = _nearest_zero(xp.where(present, batch.x, xp.inf))
        origin = xp.where(xp.isinf(origin), 0, origin)
        count = batch.by_class(present.astype(batch.x.dtype))
        offset = divide(batch.by_class(xp.where(present, batch.x - origin, 0)), count)
        squares = batch.by_class(xp.where(present, batch.x - origin - offset[batch.y], 0) ** 2)
        return cls(count, origin + xp.zeros_like(count), offset, squares)

    @classmethod
    def _of_complete(cls, batch: Batch) -> Self:
        """`_of_any` in place and without masks: the hot path of a large fit."""
        origin, count = _nearest_zero(batch.x[:32]), batch.class_counts[:, None]
        if (np.abs(origin) <= np.ptp(batch.x[:32], 0)).all():  # so near to zero, centring would save no digit
            origin, shifted = 0 * origin, np.ascontiguousarray(batch.x)
        else:
            shifted = np.subtract(batch.x, origin, order="C")
        offset = divide(batch.by_class(shifted), count)
        about_origin = batch.by_class(np.square(shifted, out=None if shifted is batch.x else shifted))
        squares = about_origin - count * offset**2
        if (squares < 1e-3 * about_origin).any():  # that difference lost more than three digits
            deviation = np.subtract(batch.x, origin, order="C")
            deviation -= offset.take(batch.y, axis=0)
            squares = batch.by_class(np.square(deviation, out=deviation))
        zeros = np.zeros_like(offset)
        return cls(count + zeros, origin + zeros, offset, squares)

    @classmethod
    def _of_sparse(cls, batch: Batch) -> Self:
        x, present = batch.x, ~np.isnan(batch.x.data)
        origin = np.nan_to_num(x[:1].toarray()[0])
        zeros = batch.class_counts[:, None] - batch.by_entry()
        count = zeros + batch.by_entry(present)
        shifted = np.where(present, x.data - origin[x.indices], 0)
        offset = divide(batch.by_entry(shifted) - zeros * origin, count)
        deviation = np.where(present, shifted - offset[np.repeat(batch.y, np.diff(x.indptr)), x.indices], 0)
        squares = batch.by_entry(deviation**2) + zeros * (origin + offset) ** 2
        return cls(count, origin + np.zeros_like(count), offset, squares)

    def __add__(self, other: Self) -> Self:
        """By the formula of Chan, Golub and LeVeque, measured from the side that has more rows."""
        xp, count = namespace(self.count, other.count), self.count + other.count
        is_first, have_rows = self.count >= other.count, (self.count != 0) & (other.count != 0)
        ours, theirs = divide(self.count, count), divide(other.count, count)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = xp.where(have_rows, (other.origin - self.origin) + (other.offset - self.offset), 0)
            offset = xp.where(is_first, self.offset + theirs * gap, other.offset - ours * gap)
            squares = self.squares + other.squares + self.count * theirs * gap**2
        return type(self)(count, xp.where(is_first, self.origin, other.origin), offset, squares)

    def pooled(self) -> Self:
        """The moments of all the rows along the first axis, whatever their class."""
        if in_jax(self.count) and len(self.count) == 2:  # a step of a stream, which reductions would slow
            first, second = (type(self)(*own) for own in zip(*vars(self).values(), strict=True))
            return first + second
        xp, origin = namespace(self.count), at_greatest(self.count, self.origin)
        offset = at_greatest(xp.where(self.origin == origin, self.count, -xp.inf), self.offset)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = xp.where(self.count != 0, (self.origin - origin) + (self.offset - offset), 0)
            count = self.count.sum(0)
            mean_gap = divide((self.count * gap).sum(0), count)
            squares = (self.squares + self.count * (gap - mean_gap) ** 2).sum(0)
        return type(self)(count, origin, offset + mean_gap, squares)

    @property
    def variance(self) -> Array:
        """The mean squared deviation, or 1 where there is none."""
        return divide(self.squares, self.count * (self.squares > 0), otherwise=1)


def _nearest_zero(x: Array) -> Array:
    """Each column's value of least magnitude: subtracting it costs no other value a digit."""
    xp = namespace(x)
    return xp.take_along_axis(x, xp.abs(x).argmin(0)[None], 0)[0]


class Spread(NamedTuple):
    """A parameter's mean, and its quantiles as `quantile(share, *arrays)`."""

    mean: Array
    quantile: Callable[..., Array]
    arrays: tuple[Array, ...]


class Belief(ABC):
    """What is known of one class's parameters: a dataclass of arrays, which becomes a pytree.

    Write it in `jax.numpy`, for one class and, unless its family is joint, one column. See `Conjugate`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register_fields(cls)

    @abstractmethod
    def update(self, statistics: Statistics) -> Self:
        """The belief after rows with these statistics. Their weight may be negative, to take rows out."""

    @abstractmethod
    def log_normalizer(self) -> Array:
        """The log of the integral of its density's kernel, up to a constant."""

    @abstractmethod
    def sample(self, key: jax.Array) -> Parameters:
        """One draw of the parameters, under the names of their sites."""

    @abstractmethod
    def point(self) -> Parameters:
        """The estimate that a point fit uses, such as the mean."""

    def sites(self, shape: tuple[int, ...]) -> Parameters | None:
        """Optional: the parameters as `numpyro.sample` sites, with `shape` for their leading axes.

        Here the arrays have leading axes too, which broadcast to `shape`. It takes the place of the family's
        `sample_parameters`. A prior that reads `pooled` needs it, and it gives the guide a density.
        """
        return None

    # Kernels, for all classes and columns at once

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        """Parameters whose leading axes are `size`: draws, and then those of the belief."""
        return _draw(self, new_seed(rng), size)

    def spreads(self) -> dict[str, Spread] | None:
        """Each parameter's marginal distribution. Without them, `summary` takes draws."""
        return None

    def strength(self, parameter: str) -> Array:
        """How many rows, or tokens, the belief about this parameter is worth."""
        return np.nan


@on_host_too("size")
def _draw(belief: Belief, seed: Array, size: tuple[int, ...]) -> Parameters:
    sample: Any = type(belief).sample
    for _ in size[1:]:
        sample = jax.vmap(sample)
    return jax.vmap(sample, (None, 0))(belief, jax.random.split(jax.random.key(seed), size))


class BroadcastingBelief(Belief):
    """One whose formulas hold for all classes and columns at once, in NumPy or JAX."""

    def sample(self, key: jax.Array) -> Parameters:
        return self.draw(Keys(key, jax.numpy.result_type(float, *jax.tree.leaves(self))), ())
