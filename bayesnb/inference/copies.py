"""Which rows of a table are copies of each other, and which are equal only by chance.

A column is given as floats, with NaN for missing, and with whether those are numbers or codes of levels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int, UInt64
from scipy import special
from scipy.sparse.csgraph import connected_components

from bayesnb.numerics.cells import as_floats

RARE = 0.05  # what chance gives less often than this is not put down to chance
FEW = 10  # times that a row may be copied
SINGLE = 0.6  # a share of the distinct rows above the 0.58 that occur once in a bootstrap sample
DEPENDENCE = 2  # how many times as often as with independent columns any row may recur
LATTICE = 3  # rounded numbers mostly lie within so many of their least steps of the next
# Near copies, by Fellegi and Sunter's record linkage
TOLERANCE = 0.03  # of a column's interquartile range, within which two numbers agree
AGREEING = 0.9  # the chance that a cell of a near copy agrees with the original's
SHARED = 0.7  # the least share of a row's information that a near copy repeats
COMMON = 0.1  # the share of a class that must be near copies; a few such rows are part of any table
ROUNDING = 1e-3  # of the widest step between a few values
NUM_SORTS = 16


class Column(NamedTuple):
    cells: Float[np.ndarray, " rows"]
    is_number: bool

    @classmethod
    def of(cls, cells: Float[np.ndarray, " rows"], is_number: bool) -> "Column":
        """Numbers with few values are as good as levels, of which those that differ by rounding are one."""
        values, codes = np.unique(cells, return_inverse=True)
        if not is_number or len(values) > 2 * FEW:
            return cls(cells, is_number)
        steps = np.nan_to_num(np.diff(values, prepend=values[:1]), nan=-1)
        return cls(1.0 * ((steps < 0) | (steps > ROUNDING * steps.max(initial=0))).cumsum()[codes], False)


def most_columns(num_rows: int) -> int:
    """How many are worth looking at."""
    return int(np.clip(2**23 // max(num_rows, 1), 16, 256))


def scrambled(x: UInt64[np.ndarray, " any"]) -> UInt64[np.ndarray, " any"]:
    """SplitMix64's mixing, which makes any distinct integers look independent and uniform."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> shift)) * np.uint64(factor)
    return x ^ (x >> 31)


def factors(seeds: Int[np.ndarray, " columns"]) -> UInt64[np.ndarray, " columns"]:
    return scrambled(seeds.astype(np.uint64) + 1) | 1


def row_hashes(x: Any, factors: UInt64[np.ndarray, " columns"]) -> UInt64[np.ndarray, " rows"]:
    """Equal for equal rows of a dense or CSR array. Those of several sets of columns can be added up."""
    if not scipy.sparse.issparse(x):
        return np.einsum("rc,c->r", _mixed(as_floats(x)), factors)
    totals = np.append(np.uint64(0), (_mixed(x.data) * factors[x.indices]).cumsum())
    return np.diff(totals[x.indptr])


def _mixed(x: np.ndarray) -> UInt64[np.ndarray, "..."]:
    """A float's bits, with the high ones, in which whole numbers differ, folded into the low ones."""
    values = x + np.float64(0)  # which makes -0 into 0
    values[np.isnan(values)] = np.inf
    bits = values.view(np.uint64)
    bits ^= bits >> 40
    return bits


def observations(
    columns: Sequence[Column] | None, y: Int[np.ndarray, " rows"], repeats: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    """For distinct rows that each occur `repeats` times: how many of those are independent draws.

    All are where a new row could repeat it too, and otherwise only one. Without `columns`, the table is too
    wide for any row to recur by chance.
    """
    sizes, given, repeats = np.bincount(y), repeats, repeats.astype(np.int64)
    divisor = np.zeros(len(sizes), np.int64)
    np.gcd.at(divisor, y, repeats)
    if columns is None or len(columns) > 1:
        repeats //= np.where(sizes >= FEW, divisor, 1)[y]  # then the whole class was copied
    draws = np.where((repeats == 1).all() or _by_chance(columns, y, repeats), repeats, 1.0)
    return draws if (given - draws).sum() >= FEW else given  # a few equal rows are part of any table


def _by_chance(columns: Sequence[Column] | None, y: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    sizes = np.bincount(y)
    rate = np.zeros(len(y)) if columns is None else DEPENDENCE * _expected_repeats(columns, y, repeats)
    by_chance = (rate >= 1) | (special.gammainc(repeats, rate) > RARE * -np.expm1(-rate))
    # One row is unlikely to recur, but among many rows a few will.
    odd, expected = np.bincount(y, ~by_chance * (repeats - 1)), np.bincount(y, rate.clip(max=1) / 2)
    by_chance |= (special.gammainc(odd, expected) > RARE)[y]
    # Where chance explains most of a class's repeats, columns that depend on each other explain the rest.
    by_chance |= (odd < np.bincount(y, repeats - 1) / 4)[y]
    # A row far commoner than nearly all others, such as one of zeros, is a mass point of the population.
    return by_chance | (repeats > FEW) & (np.bincount(y, repeats > FEW) < RARE * sizes)[y]


def _expected_repeats(columns: Sequence[Column], y: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """How often each row would occur if columns were independent, in its class or in the whole table.

    A measurement that is not rounded counts only if another row has it too.
    """
    totals = np.bincount(y, repeats)[y]
    in_class, in_table = totals.copy(), np.full(len(y), 1.0 * repeats.sum())
    for column in columns:
        values, value = np.unique(column.cells, return_inverse=True)
        pair = np.unique(value * (y.max() + 1) + y, return_inverse=True)[1]
        steps = np.diff(values[~np.isnan(values)])
        least = 2 if column.is_number and np.median(steps) > LATTICE * steps.min() else 1
        in_table *= (np.bincount(value)[value] >= least) * np.bincount(value, repeats)[value] / repeats.sum()
        in_class *= (np.bincount(pair)[pair] >= least) * np.bincount(pair, repeats)[pair] / totals
    # Where most rows are there once, the others may owe their repeats to columns that go together in pairs.
    are_single = np.bincount(y, repeats == 1) >= SINGLE * np.bincount(y)
    in_pairs = np.sqrt(in_class * totals)
    in_class = np.where(are_single[y], in_pairs, in_class)
    return np.maximum(in_class, in_table)


def near_copies(columns: Sequence[Column], y: Int[np.ndarray, " rows"]) -> Int[np.ndarray, "2 pairs"]:
    """Pairs of distinct rows that differ only by rounding, or in few of their cells."""
    none = np.zeros((2, 0), int)
    if len(y) < FEW or not any(column.is_number for column in columns):
        return none
    linkage, found = _Linkage(columns), [none]
    rng = np.random.default_rng(0)
    for number in range(NUM_SORTS):
        # Sorted by a random sum of half the columns, a copy lies beside its original unless those differ.
        order = np.argsort(linkage.cells @ rng.normal(size=linkage.width).clip(0), kind="stable")
        pairs = np.stack([order[:-1], order[1:]])
        found.append(pairs[:, linkage.matches(*pairs)])
        if number == NUM_SORTS // 4 and not _are_common(np.hstack(found), y, COMMON / 4).any():
            return none
    pairs = np.hstack(found)
    labels, others = y[pairs]
    alike = labels == others
    if alike.sum() < AGREEING * len(alike):  # copies share their label, so these merely share some columns
        return none
    pairs, labels = pairs[:, alike], labels[alike]
    are_common = _are_common(pairs, y, COMMON)[labels]
    return pairs[:, are_common]


def _are_common(pairs: np.ndarray, y: np.ndarray, share: float) -> Bool[np.ndarray, " classes"]:
    sizes = np.bincount(y)
    return np.bincount(y[np.unique(pairs)], minlength=len(sizes)) >= share * sizes.clip(FEW / COMMON)


class _Linkage:
    """The most telling columns, scaled so that two cells agree if they differ by at most 1."""

    def __init__(self, columns: Sequence[Column]) -> None:
        cells = [_in_tolerances(column) for column in columns]
        surprise = [_surprise(own) for own in cells]
        used = np.argsort([-own.mean().round(9) for own in surprise], kind="stable")[:64]
        self.width, self.is_number = len(used), np.array([columns[j].is_number for j in used])
        self.cells, self.surprise = (np.stack([own[j] for j in used], 1) for own in (cells, surprise))
        self.weight = 1 / _num_alike(self.cells[:: len(self.cells) // 1000 + 1])

    def matches(self, a: np.ndarray, b: np.ndarray) -> Bool[np.ndarray, " pairs"]:
        """Levels depend on each other too much to prove a copy, unless every one of them agrees."""
        agree = np.abs(self.cells[a] - self.cells[b]) <= 1
        surprise = (self.surprise[a] + self.surprise[b]) / 2
        shared = (agree * surprise) @ self.weight >= SHARED * (surprise @ self.weight)
        counted = self.is_number | agree[:, ~self.is_number].all(1, keepdims=True)
        log_ratio = np.where(agree, counted * (surprise + np.log(AGREEING)), np.log(1 - AGREEING))
        return shared & (log_ratio @ self.weight > np.log(len(self.cells) / RARE))


def _in_tolerances(column: Column) -> Float[np.ndarray, " rows"]:
    values, codes = np.unique(column.cells, return_inverse=True)
    if not column.is_number:
        return 2.0 * codes
    low, high = np.nanquantile(values, [0.25, 0.75])
    scaled = (column.cells - low) / (TOLERANCE * 1.001 * (high - low))  # off any lattice
    return np.nan_to_num(scaled.clip(-1e9, 1e9), nan=-2e9)


def _surprise(cells: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """Minus the log of the share of rows that agree with each cell."""
    order = cells.argsort()
    ordered, agreeing = cells[order], np.empty(len(cells))
    agreeing[order] = np.searchsorted(ordered, ordered + 1, "right") - np.searchsorted(ordered, ordered - 1)
    return np.log(len(cells) / agreeing)


def _num_alike(cells: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " columns"]:
    """For each column, how many are the same measurement, by a high power of their rank correlation."""
    ranks = np.stack([np.unique(own, return_inverse=True)[1] for own in cells.T]).astype(float)
    ranks -= ranks.mean(1, keepdims=True)
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-9
    return ((ranks @ ranks.T) ** 16).sum(1).clip(1)


def joined(num_rows: int, pairs: Int[np.ndarray, "2 pairs"]) -> Int[np.ndarray, " rows"]:
    """A group for each row, such that paired rows share theirs."""
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (num_rows, num_rows))
    return connected_components(graph, directed=False)[1]
