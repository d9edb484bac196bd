"""A table's cells as the numbers that families take, checked on the way."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.blocks import Block, Group, selector
from bayesnb.data.labels import factorize, positions_of
from bayesnb.data.table import Table
from bayesnb.data.tokens import count_tokens, into_vocabulary
from bayesnb.families import Categorical, Text
from bayesnb.families.base import Support
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.rows import Reader
from bayesnb.messages import listing, quote, warn
from bayesnb.numerics.cells import entry_rows, take_rows
from bayesnb.numerics.chunks import map_chunks, row_chunks

MISSING, UNSEEN = -1, -2


class Cells:
    """The `Source` for a table in schema order. What takes a pass over a column is done once."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.unseen: dict[int, np.ndarray] = {}  # by column: which rows hold an unseen level, if any do
        self.factors = lru_cache(None)(lambda j: _factors(table, j))
        self.largest_code = lru_cache(None)(lambda columns: _largest_code(table, columns))
        self.tokens = lru_cache(None)(lambda j, *options: count_tokens(table.column(j), *options))
        self._matrices: dict[Block, scipy.sparse.csr_array] = {}

    @property
    def num_rows(self) -> int:
        return len(self.table)

    def tokens_of(self, column: int, text: Text) -> tuple[scipy.sparse.csr_array, tuple[str, ...]]:
        return self.tokens(column, text.analyzer, text.ngram_range, text.num_features, text.binary)

    def reader(self, group: Group) -> Reader:
        if isinstance(group.family, Categorical):
            return self._codes(group)
        if isinstance(group.family, Text):
            return self._text(group.first).__getitem__
        numbers, support = self._numbers(group.columns), group.family._support(group.width)

        def read(rows: slice | np.ndarray) -> Any:
            x = numbers(rows)
            if not group.first.sparse:
                x = x.toarray() if scipy.sparse.issparse(x) else x
            elif not (x := scipy.sparse.csr_array(x)).has_canonical_format:
                x = x.copy()  # the user's matrix is never changed
                x.sum_duplicates()
            return self._checked(x, rows, group, support)

        return read

    def row_lengths(self, group: Group) -> np.ndarray:
        if isinstance(group.family, Text):
            return np.diff(self._text(group.first).indptr)
        return np.diff(self.table.data.indptr) if self.table.sparse else np.full(self.num_rows, group.width)

    def warn_of_unseen(self) -> None:
        if self.unseen:
            places = []
            for j, rows in list(self.unseen.items())[:5]:
                levels = self.table.column(j)[rows].unique().tolist()
                places.append(f"{listing(levels, 3)} in column {quote(self.table.names[j])}")
            more = "; ..." if len(self.unseen) > len(places) else ""
            warn(
                f"Levels unseen in training count as missing: {'; '.join(places)}{more}. "
                "To give them a probability, declare them with Categorical(levels=...)."
            )

    def num_unseen(self) -> np.ndarray:
        return sum(self.unseen.values(), np.zeros(self.num_rows, int))

    def num_missing(self) -> np.ndarray:
        data, columns = self.table.data, selector(self.table.positions)
        if self.table.sparse:
            gaps = np.isnan(data.data) & np.isin(data.indices, self.table.positions)
            return np.bincount(entry_rows(data)[gaps], minlength=self.num_rows)
        cells = data.iloc if isinstance(data, pd.DataFrame) else data
        chunks = row_chunks(self.num_rows, len(self.table.positions))
        return np.concatenate([np.asarray(pd.isna(cells[rows, columns])).sum(1) for rows in chunks])

    def _codes(self, group: Group) -> Reader:
        levels = [block.family.levels for block in group.blocks]  # type: ignore[attr-defined]
        counting = tuple(range(len(levels[0])))
        if self.largest_code(group.columns) < len(counting) and all(own == counting for own in levels):
            columns = selector(self.table.places(group.columns))
            return lambda rows: self.table.data[rows][:, columns]  # the cells are their own codes
        codes = np.empty((group.width, self.num_rows), np.min_scalar_type(-len(levels[0]) - 1))
        for out, j, own in zip(codes, group.columns, levels, strict=True):
            seen_codes, seen = self.factors(j)
            place = positions_of(seen, own)
            recoded = np.append(np.where(place < 0, UNSEEN, place), MISSING).astype(out.dtype)
            recoded.take(seen_codes, out=out, mode="wrap")
            if (place < 0).any() and (unseen := out == UNSEEN).any():
                self.unseen[j] = unseen
        return codes.T.__getitem__

    def _text(self, block: Block) -> scipy.sparse.csr_array:
        if block not in self._matrices:
            text: Any = block.family
            counts, words = self.tokens_of(block.columns[0], text)
            self._matrices[block] = (
                counts if text.num_features else into_vocabulary(counts, words, text.vocabulary)
            )
        return self._matrices[block]

    def _numbers(self, columns: Sequence[int]) -> Reader:
        data, positions = self.table.data, self.table.places(columns)
        chosen = selector(positions)
        if not isinstance(data, pd.DataFrame):
            if positions == range(data.shape[1]):
                return lambda rows: take_rows(data, rows, float)
            return lambda rows: data[rows][:, chosen].astype(float, copy=False)
        if all(dtype.kind in "biuf" for dtype in data.dtypes.to_numpy()[chosen]):
            return lambda rows: data.iloc[rows].iloc[:, chosen].to_numpy(float, na_value=np.nan)
        converted = [_as_numbers(self.table.column(j), self.table.names[j]) for j in columns]
        return np.stack(converted, 1).__getitem__

    def _checked(self, x: Any, rows: slice | np.ndarray, group: Group, support: Support | None) -> Any:
        sparse = scipy.sparse.issparse(x)
        values = x.data if sparse else x
        finite = np.isfinite(values)
        if (finite if support is None else finite & support.holds(values)).all():
            return x
        bad = np.isinf(values) if support is None else np.isinf(values) | (finite & ~support.holds(values))
        if bad.any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            row, column = (entry_rows(x)[first], x.indices[first]) if sparse else first
            where = f"Column {quote(self.table.names[group.columns[column]])} holds {values[first]:.15g}"
            where += f" in row {quote(self.table.index[rows][row])}"
            if support is None or np.isinf(values[first]):
                raise ValueError(f"{where}, and infinity has no density. Use NaN for a missing cell.")
            raise ValueError(
                f"{where}, but {type(group.family).__name__} takes only {support.description}. "
                "Correct it, or choose another family."
            )
        if isinstance(group.family, TokenFamily):
            return scipy.sparse.csr_array((np.nan_to_num(x.data), x.indices, x.indptr), x.shape)
        return x


def _factors(table: Table, j: int) -> tuple[np.ndarray, tuple[Any, ...]]:
    codes, seen = factorize(table.column(j), table.names[j])
    return codes.astype(np.min_scalar_type(-len(seen) - 1)), seen


def _largest_code(table: Table, columns: Sequence[int]) -> float:
    """The largest value in these columns, if they are an array's and could be level codes; else infinity."""
    data = table.data
    if not (isinstance(data, np.ndarray) and data.dtype.kind in "iu" and data.dtype.isnative and len(data)):
        return np.inf
    # Seen as unsigned, a negative value is a huge one, so a single pass finds both.
    unsigned = data.view(f"u{data.itemsize}")
    chosen = selector(table.places(columns))
    chunks = row_chunks(len(data), len(columns), 2**21)
    high = int(max(map_chunks(lambda rows: unsigned[rows, chosen].max(), chunks)))
    return high if high <= np.iinfo(data.dtype).max else np.inf


def _as_numbers(values: pd.Series, name: Any) -> np.ndarray:
    if values.dtype.kind in "mMc" and values.notna().any():
        raise TypeError(
            f"Column {quote(name)} has dtype {values.dtype}. Turn it into real numbers, such as days."
        )
    numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := np.isnan(numbers) & values.notna().to_numpy()).any():
        raise ValueError(
            f"Column {quote(name)} must hold numbers, but row {quote(values.index[bad.argmax()])} has "
            f"{quote(values.iloc[bad.argmax()])}. "
            "Correct it, use NaN for missing, or fit the column as Categorical()."
        )
    return numbers
