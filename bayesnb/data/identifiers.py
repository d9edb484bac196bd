"""Columns that are no features: those that name rows, and those that name groups of rows."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesnb.data.dates import are_iso_dates
from bayesnb.data.labels import Training, _column_or_values, factorize, in_order, is_ordered, positions_of
from bayesnb.data.schema import DATES, family_by_dtype
from bayesnb.data.table import Table
from bayesnb.messages import listing, quote, warn

# With fewer values than these, a column that never repeats, or one that seldom does, may do so by chance.
SOME, ENOUGH = 10, 20
# Row numbers are told by their values alone while a split has kept at least one row in this many.
_THINNEST = 10
_NUM_HASHES = 4096
_GLANCE, _SAMPLE = 64, 1024  # rows, which clear nearly every column of numbers, and of levels

_TIMES = (*DATES, "period", "timedelta")
_ROW_NAME = re.compile(r"id|unnamed: 0(\.\d+)*|__index_level_\d+__", re.IGNORECASE)
IDENTIFIER_NAME = re.compile(
    rf"^(?i:(.*[\W_])?id|id[\W_].*|index|idx|level_0|row[\W_]?(no|num|number|names?)?|{_ROW_NAME.pattern})$"
    r"|^.*[a-z]I[dD]$"
)


@dataclass(frozen=True, eq=False)
class Tally:
    """How often a column's values repeat. Those of its parts add up, in any order and in bounded memory."""

    count: int = 0
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # the smallest, each once
    repeats: bool = False
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True  # all are whole numbers
    dates: bool = True  # all are ISO dates
    levels: bool = False

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Tally":
        """Of floats, none of which is missing."""
        seen = pd.unique(values)
        whole = bool(np.isfinite(seen).all() and (seen == np.rint(seen)).all())
        low, high = seen.min(initial=np.inf), seen.max(initial=-np.inf)
        return cls(len(values), _smallest_hashes(seen), len(seen) < len(values), low, high, whole)

    @classmethod
    def of_column(cls, table: Table, j: int) -> "Tally":
        column = table.column(j)
        if family_by_dtype(table, j).reads == "numbers":
            return cls.of_numbers(column.dropna().to_numpy(float))
        codes, labels = factorize(column, table.names[j])
        codes = codes[codes >= 0]
        seen = np.array([str(labels[code]) for code in pd.unique(codes)], object)
        repeats = len(seen) < len(codes)
        return cls(len(codes), _smallest_hashes(seen), repeats, dates=are_iso_dates(seen), levels=True)

    def __add__(self, other: "Tally") -> "Tally":
        hashes = np.union1d(self.hashes, other.hashes)
        return Tally(
            count=self.count + other.count,
            hashes=hashes[:_NUM_HASHES],
            repeats=self.repeats or other.repeats or len(hashes) < len(self.hashes) + len(other.hashes),
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            whole=self.whole and other.whole,
            dates=self.dates and other.dates,
            levels=self.levels or other.levels,
        )

    @property
    def distinct(self) -> int:
        """Exact for few values, and within a few percent for many: the k-minimum-values estimate."""
        if not self.repeats:
            return self.count
        if len(self.hashes) < _NUM_HASHES:
            return len(self.hashes)
        return min(round((_NUM_HASHES - 1) * 2.0**64 / float(self.hashes[-1])), self.count - 1)

    def identifies(self, name: Any) -> bool:
        """Whether a column of this name and these values holds row numbers, identifiers or free text."""
        if self.levels:
            return not self.dates and hardly_repeat(self.distinct, self.count)
        if not self.whole:
            return False
        if _ROW_NAME.fullmatch(str(name)) and self.distinct > ENOUGH:  # even if rows were copied
            return True
        if _is_named_as_identifier(name):
            return hardly_repeat(self.distinct, self.count, least=2)
        return not self.repeats and _are_row_numbers(self.count, self.high - self.low + 1)


def hardly_repeat(distinct: int, count: int, least: int = SOME) -> bool:
    return distinct == count >= least or distinct > max(ENOUGH, count / 2)


def _are_row_numbers(count: int, span: float) -> bool:
    """Whether so many distinct whole numbers fill their span too well to be measurements."""
    if count < SOME or span > _THINNEST * count:
        return False
    # The birthday problem: no distribution over the span is likelier than the uniform to give no repeat.
    log_chance = math.lgamma(span + 1) - math.lgamma(span - count + 1) - count * math.log(span)
    return span == count or log_chance < math.log(1e-6)


def _is_named_as_identifier(name: Any) -> bool:
    return isinstance(name, str) and bool(IDENTIFIER_NAME.match(name))


def _smallest_hashes(distinct: np.ndarray) -> np.ndarray:
    return np.sort(pd.util.hash_array(distinct, categorize=False))[:_NUM_HASHES]


def find_identifiers(table: Table, families: Any) -> list[Any]:
    """The names of the columns to leave out, among those that `families` leaves to their dtype."""
    return [
        table.names[j]
        for j in suspects(table, families, len(table))
        if Tally.of_column(table, j).identifies(table.names[j])
    ]


def suspects(table: Table, families: Any, num_rows: float = np.inf) -> list[int]:
    """The columns that a sample of these rows does not clear, in a whole table of `num_rows` rows.

    A part cannot convict: a day is unique within one shop's partition, and a shuffled row number is thin
    there. Add up each suspect's `Tally` over all the parts, and ask that.
    """
    if not table.named or not (families is None or isinstance(families, Mapping)):
        return []
    given = {*(families or ())}
    given |= {name for key in given if isinstance(key, tuple | range) for name in key}
    named, numbers, others = [], [], []
    for j, (name, position) in enumerate(zip(table.names.tolist(), table.positions, strict=True)):
        dtype = table.dtypes[position]
        if name in given or dtype.kind in "bcmM" or is_ordered(dtype):
            continue
        if dtype.kind not in "iuf":
            others.append(j)
        elif _is_named_as_identifier(name):
            named.append(j)
        else:
            numbers.append(j)
    # A measurement whose span is narrow enough for row numbers repeats within some multiple of √n rows.
    for size in (_GLANCE, 16 * math.isqrt(len(table))):
        numbers = _never_repeating(table, numbers, size, num_rows) if numbers else []
    return sorted([*named, *numbers, *(_seldom_repeating(table, others) if others else ())])


def _never_repeating(table: Table, columns: list[int], size: int, num_rows: float) -> list[int]:
    """In any rows, one fraction, repeat or wide gap clears a column."""
    head = table.data.iloc[:size].take(table.places(columns), axis=1)
    x = np.sort(head.to_numpy(float, na_value=np.nan), axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(x, axis=0)
        is_thin = np.nansum(steps, 0) > _THINNEST * num_rows
        return np.compress(~((x > np.floor(x)).any(0) | (steps == 0).any(0) | is_thin), columns).tolist()


def _seldom_repeating(table: Table, columns: list[int]) -> Iterator[int]:
    """If half of a column's values are distinct, so are about half of a random sample's, or more."""
    rng = np.random.default_rng(0)
    rows = rng.choice(len(table), _SAMPLE, replace=False) if len(table) > _SAMPLE else None
    for j in columns:
        column = table.column(j)
        cells = column.array if rows is None else column.array.take(rows)
        try:
            distinct = len(cells.unique())
        except (TypeError, NotImplementedError):  # cells such as lists, which the fit refuses with the cause
            continue
        present = len(cells) - np.count_nonzero(cells.isna())
        # That allows for six standard deviations of a binomial.
        if distinct >= present / 2 - 3 * math.sqrt(present) and infer_dtype(column) not in _TIMES:
            yield j


def warn_of_identifiers(names: Sequence[Any]) -> None:
    if names:
        warn(
            f"Left out {listing(names, 10)}, whose values hardly repeat, like row numbers, identifiers or "
            f"free text. A family keeps a column: families={{{quote(names[0])}: bayesnb.Text()}} reads its "
            "words, Categorical() its levels and Gaussian() its numbers. None leaves it out in silence."
        )


# Groups of rows, and the entries of `families` that leave columns out


def set_groups_aside(
    training: Training, data: Any, groups: Any, sample_weight: Any, strata: Any = None
) -> tuple[Training, np.ndarray | None]:
    """The training rows of `data` without the groups' column, unless it has the strata, and their groups."""
    if groups is None:
        return training, None
    table = Table.of(data)
    kept = has_weight(table, sample_weight)
    group, column = read_groups(table, groups, training, kept)
    return without_columns(training, [name for name in column if name != strata]), group[kept]


def has_weight(table: Table, sample_weight: Any) -> np.ndarray:
    """Which of the user's rows are among the training rows."""
    if sample_weight is None:
        return np.ones(len(table), bool)
    return pd.to_numeric(_column_or_values(table, sample_weight, "sample_weight")[0]).to_numpy(float) > 0


def read_groups(
    table: Table, groups: Any, training: Training, kept: np.ndarray
) -> tuple[np.ndarray, list[Any]]:
    """The group of each of the user's rows by its rank, and the name of their column, if they have one."""
    values, column = _column_or_values(table, groups, "groups")
    names = table.names[column].tolist()
    if training.set_aside[:1] == tuple(names) == (training.target,):
        raise ValueError("groups is the target, so no fold would train on the classes that it tests.")
    codes, seen = factorize(values, values.name)
    if (lost := (codes[kept] < 0) & (training.y >= 0)).any():
        raise ValueError(
            f"Row {quote(table.index[kept][lost.argmax()])} has no group. Give it one, or leave the row out."
        )
    return np.append(positions_of(seen, in_order(seen)), -1)[codes], names


def without_columns(training: Training, names: list[Any]) -> Training:
    if not names:
        return training
    gone = training.table.names.isin(names)
    return replace(
        training,
        table=training.table.choose(np.flatnonzero(~gone).tolist()),
        set_aside=(*training.set_aside, *training.table.names[gone].tolist()),
    )


def less_identifiers(table: Table, families: Any) -> Any:
    """`families`, with entries that leave out the table's row numbers and identifiers."""
    return leaving_out(find_identifiers(table, families), families)


def leaving_out(identifiers: list[Any], families: Any) -> Any:
    warn_of_identifiers(identifiers)
    return {**(families or {}), **dict.fromkeys(identifiers)} if identifiers else families


def columns_left_out(families: Any, names: Collection[Any]) -> list[Any]:
    return [name for key in _left_out(families) for name in _columns_of(key, names)]


def _left_out(families: Any) -> list[Any]:
    return [key for key, own in families.items() if own is None] if isinstance(families, Mapping) else []


def _columns_of(key: Any, names: Collection[Any]) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) and key not in set(names) else (key,)


def less_entries(families: Any, gone: Collection[Any]) -> Any:
    """`families` without the entries that leave out columns which have gone already."""
    done = [key for key in _left_out(families) if set(_columns_of(key, gone)) <= set(gone)]
    return ({key: own for key, own in families.items() if key not in done} or None) if done else families
