"""The moments of every pair of columns, each over the rows that have both. They add up, gaps or none."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.matrices import product

Pairs = Float[Array, "*classes columns columns"]


@dataclass(frozen=True, eq=False)
class Comoments:
    """Entry (j, k) describes column j in the rows that have k too. Its mean is `anchor + offset`."""

    count: Pairs
    anchor: Float[Array, "*classes columns"]  # the value nearest to 0, whatever the order of the rows
    offset: Pairs
    squares: Pairs  # summed squared deviations
    products: Pairs  # summed products of the deviations of j and k

    @classmethod
    def of(cls, batch: Batch) -> Self:
        weights = batch.shares.T * batch.weights
        if in_jax(batch.x, weights):
            return cls(*jax.lax.map(lambda own: tuple(vars(cls.of_class(batch.x, own)).values()), weights))
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the column that overflows
            each = [vars(cls.of_class(batch.x[own != 0], own[own != 0])).values() for own in weights]
        return cls(*map(np.stack, zip(*each, strict=True)))

    @classmethod
    def of_class(cls, x: Float[Array, "rows columns"], weight: Float[Array, " rows"]) -> Self:
        xp = namespace(x, weight)
        present = ~xp.isnan(x) & (weight != 0)[:, None]
        anchor, weights = _nearest_zero(x, present), present * weight[:, None].astype(x.dtype)
        deviation = xp.where(present, x - anchor, 0)
        mean = _ratio((weights * deviation).sum(0), weights.sum(0))
        deviation = (deviation - mean) * present
        # With no gaps, one column of weights stands for all.
        partners = weight[:, None] if not in_jax(present) and present.all() else weights
        count, sums, squares = (product(a.T, partners) for a in (present * 1.0, deviation, deviation**2))
        products = product(deviation.T, deviation * weights)
        count, shift = count + xp.zeros_like(products), _ratio(sums, count) + xp.zeros_like(products)
        squares, products = squares - count * shift**2, products - count * shift * shift.T
        return cls(count, anchor, mean[:, None] + shift, xp.maximum(squares, 0), products)

    def pooled(self) -> Self:
        """The moments of all the rows along the first axis. A negative count takes rows out."""
        xp, seen = namespace(self.count), self.count != 0
        anchor = _nearest_zero(self.anchor, seen.any(-1))
        with np.errstate(over="ignore", invalid="ignore"):
            offsets, count = (self.anchor - anchor)[..., None] + self.offset, self.count.sum(0)
            offset = _ratio((self.count * offsets).sum(0), count)
            gap = xp.where(seen, offsets - offset, 0)
            squares, products = self.squares + self.count * gap**2, self.products + self.count * gap * gap.mT
            return type(self)(count, anchor, offset, xp.maximum(squares.sum(0), 0), products.sum(0))

    @property
    def mean(self) -> Pairs:
        return self.anchor[..., None] + self.offset


def _ratio(total: Array, count: Array) -> Array:
    return total / namespace(count).where(count != 0, count, 1)


def _nearest_zero(x: Array, present: Array) -> Array:
    """Along the first axis; 0 where nothing is present."""
    xp = namespace(x, present)
    size = xp.where(present, abs(x), xp.inf).min(0, initial=xp.inf)
    return xp.where(size == xp.inf, 0, xp.where((present & (x == size)).any(0), size, -size))
