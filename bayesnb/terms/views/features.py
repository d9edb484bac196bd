"""A table's columns as the centred, bounded numbers that the joint views share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from bayesnb.numerics.cells import TwoFloats, as_floats, subtract
from bayesnb.numerics.functions import Array, divide, in_jax, namespace, product, weighted_quantiles
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.term import Term

Places = tuple[tuple[int, tuple[int, ...]], ...]  # runs of columns: the position of a term, and of its cells

KNOTS = np.linspace(0, 1, 13)[1:-1]
REACH = 6.0  # standard deviations, beyond which all numbers are alike
MAX_LEVELS = 32  # the commonest of a column have a feature each
SHRINKAGE = 0.02  # of the covariance toward its diagonal, however many rows there are
FILLING_STEPS = 4
DONORS = 20  # from whom a training row's missing cell is chosen


@pytree
class Features:
    """A number is halfway between its standard score and its rank; a level has an indicator.

    The numbers come first. A missing cell gets its mean given the row's other cells, as if all were normal.
    """

    high: Float[Array, " columns"]  # with `low`, the centre of each column
    low: Float[Array, " columns"]
    numbers: Float[Array, " numbers"]  # the column of each
    knots: Float[Array, "numbers knots"]  # a number's feature is a broken line through these
    slopes: Float[Array, "numbers knots-1"]
    levels: Float[Array, " levels"]  # the column of each
    codes: Float[Array, " levels"]
    heights: Float[Array, " levels"]
    mean: Float[Array, " features"]
    precision: Float[Array, "features features"]

    @classmethod
    def of(
        cls, cells: Float[np.ndarray, "rows columns"], weight: np.ndarray, is_level: Sequence[bool]
    ) -> Self:
        """Every column must hold at least two values."""
        present = ~np.isnan(cells)
        columns = [(x[there], weight[there]) for x, there in zip(cells.T, present.T, strict=True)]
        numbers, leveled = np.flatnonzero(~np.array(is_level)), np.flatnonzero(is_level)
        centre = np.zeros(len(columns))
        centre[numbers] = [weighted_quantiles(*columns[j], 0.5) for j in numbers]
        lines = np.reshape(
            [_line(columns[j][0] - centre[j], columns[j][1]) for j in numbers], (-1, 2, len(KNOTS) + 2)
        )
        indicators = np.reshape([(j, *own) for j in leveled for own in _indicators(*columns[j])], (-1, 3))
        two = TwoFloats.of(centre)
        fields = {
            "high": two.high,
            "low": two.low,
            "numbers": 1.0 * numbers,
            "knots": lines[:, 0],
            "slopes": lines[:, 1, :-1],
            **dict(zip(("levels", "codes", "heights"), 1.0 * indicators.T, strict=True)),
        }
        draft = cls(**fields, mean=np.zeros(0), precision=np.zeros(0))
        there = draft.present(cells - centre)
        raw = draft._raw(cells - centre, there)
        mean = weight @ (raw * there) / (weight @ there)
        x = (raw - mean) * there
        covariance = (x.T * weight) @ x / weight.sum()
        ridge = np.diag(covariance) * (SHRINKAGE + len(mean) / weight.sum()) + 1e-6
        return replace(draft, mean=mean, precision=np.linalg.inv(covariance + np.diag(ridge)))

    @classmethod
    def of_traced(
        cls, cells: Array, weight: Array, num_levels: Sequence[int], gain: Array, most: int
    ) -> Self:
        """Of a fixed shape: standard scores and indicators, at most so many of each, by their columns' gain.

        A column of numbers has 0 levels. A missing cell gets its mean.
        """
        present = weight[:, None] * ~jnp.isnan(cells)
        total, known = present.sum(0), jnp.nan_to_num(cells)
        centre = divide((present * known).sum(0), total) * (np.array(num_levels) == 0)
        sd = divide((present * (known - centre) ** 2).sum(0), total) ** 0.5
        numbers = jnp.asarray(np.flatnonzero(np.array(num_levels) == 0))
        numbers = numbers[jnp.argsort(-gain[numbers])[:most]]
        # Of two levels, the second says all.
        pairs = [(j, code) for j, n in enumerate(num_levels) for code in range(n == 2, min(n, MAX_LEVELS))]
        levels, codes = jnp.asarray(np.reshape(pairs, (-1, 2)).T, int)
        shares = divide(weight @ (cells[:, levels] == codes), total[levels])
        best = jnp.argsort(-(gain[levels].clip(0) + 1) * shares * (1 - shares))[:most]
        mean = jnp.concatenate([REACH * (sd[numbers] > 0), 2**0.5 * shares[best]])
        return cls(
            high=centre,
            low=0 * centre,
            numbers=1.0 * numbers,
            knots=sd[numbers, None] * np.array([-REACH, REACH], sd.dtype),
            slopes=divide(1, sd[numbers, None]),
            levels=1.0 * levels[best],
            codes=1.0 * codes[best],
            heights=jnp.full(len(best), 2**0.5),
            mean=mean,
            precision=jnp.eye(len(mean)),
        )

    @property
    def column(self) -> Array:
        """Of each feature."""
        return namespace(self.numbers).concatenate([self.numbers, self.levels]).astype(int)

    def centred(self, parts: Any, places: Places) -> Float[Array, "rows columns"]:
        """The columns at these places among the terms' cells, less their centres."""
        start, pieces = 0, []
        for term, cells in places:
            x = jax.tree.map(lambda leaf, cells=cells: leaf[:, np.array(cells)], parts[term])
            own, start = slice(start, start + len(cells)), start + len(cells)
            x = as_floats(x) if isinstance(x, np.ndarray) else x
            pieces.append(subtract(x, TwoFloats(high=self.high[own], low=self.low[own])))
        return namespace(*pieces).concatenate(pieces, 1)

    def present(self, centred: Array) -> Bool[Array, "rows features"]:
        """Which features have their cell."""
        xp, cells, split = namespace(centred), centred[:, self.column], len(self.numbers)
        return xp.concatenate([xp.isfinite(cells[:, :split]), cells[:, split:] >= 0], 1)

    def __call__(self, centred: Array) -> tuple[Float[Array, "rows features"], Bool[Array, "rows features"]]:
        """The features, and which have their cell."""
        present = self.present(centred)
        return self.filled((self._raw(centred, present) - self.mean) * present, present), present

    def filled(self, x: Array, present: Array) -> Float[Array, "rows features"]:
        """Features that are 0 where they lack their cell, with those gaps filled. NumPy's are overwritten."""
        if in_jax(x):
            return _filled(x, ~present, self.precision)
        gapped = ~present.all(1)
        x[gapped] = _filled(x[gapped], ~present[gapped], self.precision)
        return x

    def recoded(self, columns: Sequence[int], before: Sequence[Term], after: Sequence[Term]) -> Self:
        """For terms that have more levels. `columns` are its own, in the schema."""

        def levels(terms: Sequence[Term]) -> dict[int, Any]:
            parts = (
                part for term in terms if term.generative for block in term.blocks for part in block.parts
            )
            return {part.columns[0]: part.labels for part in parts}

        old, new, leveled = levels(before), levels(after), np.array(columns)[self.levels.astype(int)]
        codes = [
            code if old[j] == new[j] else new[j].index(old[j][int(code)])
            for j, code in zip(leveled, self.codes, strict=True)
        ]
        return replace(self, codes=np.array(codes, float))

    def with_donors(
        self, x: np.ndarray, present: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> Float[np.ndarray, "rows features"]:
        """Training rows, with each gap filled by the real cell of a like row: predictive mean matching.

        A mean can be told from a real cell, so a view would learn from it where the gaps were.
        """
        filled, lots = x.copy(), 1 - rng.random((len(x), DONORS))
        for column in np.unique(self.column[~present.all(0)]):
            own = np.flatnonzero(self.column == column)
            there, precision = present[:, own[0]], self.precision[own]
            expected = x[:, own] - np.linalg.solve(precision[:, own], precision @ x.T).T
            gaps = np.flatnonzero(~there)
            donors = np.searchsorted((weight * there).cumsum(), lots[gaps] * (weight @ there) * (1 - 1e-9))
            # Donors that have the same other cells tie, and rounding must not choose among them.
            nearest = ((expected[donors] - expected[gaps, None]) ** 2).sum(2).round(9).argmin(1)
            filled[np.ix_(gaps, own)] = x[np.ix_(donors[np.arange(len(gaps)), nearest], own)]
        return filled

    def _raw(self, centred: Array, present: Array) -> Float[Array, "rows features"]:
        xp, split = namespace(centred), len(self.numbers)
        cells = xp.where(present, centred[:, self.column], 0)
        numbers = sum(
            slope * (cells[:, :split].clip(start, end) - start)
            for start, end, slope in zip(self.knots.T[:-1], self.knots.T[1:], self.slopes.T, strict=True)
        )
        return xp.concatenate([numbers, self.heights * (cells[:, split:] == self.codes)], 1)


def _filled(x: Array, gaps: Array, precision: Array) -> Float[Array, "rows features"]:
    """A few steps of conjugate gradients toward the gaps' conditional mean, for all rows at once."""
    diagonal, residual = precision.diagonal(), -product(x, precision) * gaps
    direction, before = 0, 1
    for _ in range(FILLING_STEPS):
        size = (residual**2 / diagonal).sum(1, keepdims=True)
        direction = residual / diagonal + size / (before + 1e-9) * direction
        pulled = product(direction, precision) * gaps
        step = size / ((direction * pulled).sum(1, keepdims=True) + 1e-9)
        x, residual, before = x + step * direction, residual - step * pulled, size
    return x


def has_features(term: Term) -> bool:
    """Whether it is a term of the program that reads a number or a level from each of its columns."""
    return term.generative and not term.sparse and term.width == len(term.columns)


def places_of(terms: Sequence[Term], columns: Sequence[int]) -> Places:
    place = {
        j: (t, cell) for t, own in enumerate(terms) if has_features(own) for cell, j in enumerate(own.columns)
    }
    runs = groupby((place[j] for j in columns), itemgetter(0))
    return tuple((term, tuple(cell for _, cell in run)) for term, run in runs)


def _line(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knots, and the slope that follows each, for a feature of variance 1."""
    values, positions = np.unique(x, return_inverse=True)
    shares = np.bincount(positions, weight) / weight.sum()
    unit = np.abs(values).max()  # so that no square overflows
    mean = shares @ values
    sd = unit * (shares @ ((values - mean) / unit) ** 2) ** 0.5
    knots = np.r_[values[0], weighted_quantiles(x, weight, KNOTS), values[-1]]
    ranks = np.interp(knots, values, shares.cumsum() - shares / 2)
    ends = np.clip(knots[[0, -1]], mean - REACH * sd, mean + REACH * sd)
    knots = knots.clip(*ends)

    def standard(heights: np.ndarray) -> np.ndarray:
        at = np.interp(values, knots, heights)
        return heights / (shares @ (at - shares @ at) ** 2) ** 0.5

    # Two values are two levels, however rare one of them is.
    heights = (
        2 * (knots - knots[0]) / np.ptp(knots) if len(values) == 2 else standard(knots / sd + standard(ranks))
    )
    widths = np.diff(knots)
    return knots, np.append(np.diff(heights) / np.where(widths > 0, widths, np.inf), 0)


def _indicators(codes: np.ndarray, weight: np.ndarray) -> list[tuple[int, float]]:
    """Each one's code and height. Any two levels then lie 2 apart."""
    counts = np.bincount(codes.astype(int), weight)
    seen = np.argsort(-counts.round(9), kind="stable")[: np.count_nonzero(counts)].tolist()
    return [(seen[0], 2.0)] if len(seen) == 2 else [(code, 2**0.5) for code in seen[:MAX_LEVELS]]
