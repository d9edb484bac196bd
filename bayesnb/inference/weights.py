"""What a row's weight is worth: a count of observations, or only its importance beside the other rows.

Importance is scaled, class by class, to Kish's effective number of rows: (Σ w)² / Σ w².
"""

from dataclasses import replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.copies import FEW, RARE
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide, in_jax, namespace
from bayesnb.numerics.pytrees import pytree

LIGHT = 0.1  # the share of its rows that even a table of large counts has seen only a few times
FULL = 4  # a table lists all its possible rows, to within this factor
SHARES = 0.25  # below this typical weight, weights are shares of a whole

SUMS = ("rows", "light", "fractional", "total", "squares")


@pytree
class Weights:
    """What a fit keeps of its rows' weights. Those of two fits add up."""

    rows: Float[Array, " classes"]
    light: Float[Array, " classes"]  # how many rows weigh at most `FEW`
    fractional: Float[Array, " classes"]  # and how many no whole number
    total: Float[Array, " classes"]
    squares: Float[Array, " classes"]
    design_effect: Float[Array, " classes"]  # of copies and groups, which a calibrated fit looks for
    continuous: Array = 0.0  # 1 if some column's values are fractions that hardly repeat
    log_possible: Array = 0.0  # the log of how many rows the columns' values can make

    @classmethod
    def of(cls, batch: Batch) -> Self:
        weight = batch.weights
        each = weight > 0, (weight > 0) & (weight <= FEW), weight % 1 > 0, weight, weight**2
        sums = [replace(batch, weight=own.astype(weight.dtype)).class_counts for own in each]
        return cls(**dict(zip(SUMS, sums, strict=True)), design_effect=0 * sums[0] + 1)

    @classmethod
    def of_ones(cls, class_counts: Float[Array, " classes"]) -> Self:
        sums = dict.fromkeys(SUMS, class_counts) | {"fractional": 0 * class_counts}
        return cls(**sums, design_effect=0 * class_counts + 1)

    def __add__(self, other: Self) -> Self:
        sums = {name: getattr(self, name) + getattr(other, name) for name in SUMS}
        xp = namespace(sums["total"])
        # The mean of the reciprocals, written so that equal effects stay exactly as they are.
        ratio = 1 + divide(other.total, sums["total"]) * (self.design_effect / other.design_effect - 1)
        return type(self)(
            **sums,
            design_effect=self.design_effect / ratio,
            continuous=xp.maximum(self.continuous, other.continuous),
            log_possible=xp.maximum(self.log_possible, other.log_possible),
        )

    def thinned(self, factor: Array) -> Self:
        """Had there been `factor` times as many such rows."""
        return replace(self, **{name: getattr(self, name) * factor for name in SUMS})

    def with_classes(self, place: Int[np.ndarray, " classes"]) -> Self:
        """For classes that were at `place`, or at -1 if they are new."""
        sums = {name: np.append(getattr(self, name), 0)[place] for name in SUMS}
        return replace(self, **sums, design_effect=np.append(self.design_effect, 1)[place])

    @property
    def are_counts(self) -> Array:
        """Whether rows like these can have been seen so many times.

        Any row can be there a few times. More than that takes discrete columns, in a table that either has
        rare rows too or lists about every possible row once.
        """
        xp = namespace(self.rows)
        are_light = (self.light >= xp.where(self.continuous, 1 - RARE, LIGHT) * self.rows).all()
        filled = xp.log(self.rows.sum().clip(1)) - self.log_possible
        is_full = (
            (self.continuous == 0) & (-np.log(FULL) <= filled) & (filled <= np.log(FULL * len(self.rows)))
        )
        return ~self.fractional.any() & (are_light | is_full)

    def discount(self, method: Method, by_class: bool = True) -> Float[Array, " classes"] | None:
        """How many observations a weight of 1 is in each class. On the host, None stands for all ones.

        A point fit takes weights as they come, unless they are too small for its smoothing and its `ddof`.
        """
        xp, overall = namespace(self.total), divide(self.total.sum(), self.squares.sum(), otherwise=1)
        if isinstance(method, Point):
            own = 0 * self.total + xp.where(overall > 1 / SHARES, overall, 1)
        else:
            own = divide(self.total, self.squares) if by_class else overall
            own = (self.total > 0) * xp.where(self.are_counts, 1, own) / self.design_effect
            own = xp.where(own > 0, own, xp.where(own.any(), own.max(), 1))
        return own if in_jax(own) or (own != 1).any() else None
