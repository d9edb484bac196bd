"""A table's cells as the numbers that families take, checked on the way."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.data.dates import calendar_cells, has_zone
from bayesnb.data.labels import factorize, in_order
from bayesnb.data.spellings import match_levels
from bayesnb.data.table import Table
from bayesnb.data.tokens import count_tokens, into_vocabulary
from bayesnb.families import Categorical, Family, Gaussian
from bayesnb.families.base import Support, cell_support
from bayesnb.messages import listing, quote, warn
from bayesnb.numerics.cells import as_floats, entry_rows, take_rows, with_last_column
from bayesnb.numerics.chunks import each_chunk, map_chunks, row_chunks
from bayesnb.terms.blocks import Block, compact, selector
from bayesnb.terms.rows import HELD_CELLS, Reader, Source
from bayesnb.terms.schema import Schema
from bayesnb.terms.strata import Strata
from bayesnb.terms.term import Term, terms_of

MISSING, UNSEEN = -1, -2


class Cells(Source):
    """The encoder. A column is encoded once, but the numbers of a large table are read where they lie."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.unseen: dict[int, np.ndarray] = {}  # by column: which rows hold an unseen level, if any do
        self._done: dict[tuple[Any, ...], Any] = {}
        self._gaps: set[Block] = set()  # the joint blocks that some row has only a part of
        self._strata: int | None = None  # the column in which a new level is nothing to warn of
        self._matrices: dict[Block, scipy.sparse.csr_array] = {}

    @classmethod
    def of(cls, schema: Schema, table: Table) -> Self:
        """The table's columns in the schema's order."""
        table = table if table.names.equals(schema.names) else _chosen(schema, table)
        for name in schema.notation.naive:
            if has_zone(table.column(schema.names.get_loc(name))):
                raise ValueError(
                    f"Column {quote(name)} has a time zone, but the model was fitted on times without one, "
                    "so it cannot tell on which clocks to read them. Give them as local times with no zone, "
                    "or fit with Timestamp(zone=...)."
                )
        return cls(table)

    @property
    def num_rows(self) -> int:
        return len(self.table)

    def _once(self, work: Callable[..., Any], *arguments: Any) -> Any:
        if (work, arguments) not in self._done:
            self._done[work, arguments] = work(self.table, *arguments)
        return self._done[work, arguments]

    def factors(self, column: int) -> tuple[np.ndarray, tuple[Any, ...]]:
        return self._once(_factors, column)

    def largest_code(self, columns: Sequence[int]) -> float:
        return self._once(_largest_code, columns)

    def labels_in(self, column: int, family: Family) -> tuple[Any, ...]:
        """The words that a column holds, or its levels: sorted, unless it is a pandas categorical."""
        if family.reads == "text":
            return self._tokens(column, family)[1]
        seen = self.factors(column)[1]
        return seen if isinstance(self.table.column(column).dtype, pd.CategoricalDtype) else in_order(seen)

    def numbers(self, column: int) -> np.ndarray:
        """A whole column, as the default family of numbers reads it."""
        return self.cells(Term.of([Block("", range(column, column + 1), Gaussian())]))[:, 0]

    def reader(self, term: Term) -> Reader:
        read = {
            "levels": self._codes,
            "text": self._words,
            "dates": self._dates,
            "parts": self._parts,
            "gaps": self._presence,
        }.get(term.family.reads, self._in_support)(term)
        if not (term.sparse or term.width == len(term.blocks) or term.marginalises):
            read = self._noting_gaps(read, term.first)
        if term.stratum is not None:
            self._strata = term.stratum
        return read if term.cell_columns is term.columns else self._with_strata(read, term.first.strata)

    def _noting_gaps(self, read: Reader, block: Block) -> Reader:
        def note_gaps(rows: slice | np.ndarray) -> Any:
            x = read(rows)
            missing = x < 0 if x.dtype.kind == "i" else np.isnan(x)
            if (missing.any(1) & ~missing.all(1)).any():
                self._gaps.add(block)
            return x

        return note_gaps

    def _with_strata(self, read: Reader, strata: Strata) -> Reader:
        """Each row's stratum follows its cells."""
        if (key := (strata.column, strata.labels)) not in self._done:
            column = range(strata.column, strata.column + 1)
            self._done[key] = self.cells(Term.of([Block("", column, Categorical(levels=strata.labels))]))
        return lambda rows: with_last_column(read(rows), self._done[key][rows, 0])

    def gaps(self, columns: Sequence[int], rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Which cells of a dense table are missing."""
        data, chosen = self.table.data, selector(self.table.places(columns))
        cells = data.iloc[rows].iloc[:, chosen] if isinstance(data, pd.DataFrame) else data[rows][:, chosen]
        return np.asarray(pd.isna(cells), bool)

    def _presence(self, term: Term) -> Reader:
        if self.table.sparse:
            raise TypeError('missing="evidence" needs a dense table, and this one is sparse.')
        return lambda rows: np.where(self.gaps(term.columns, rows), np.nan, 0.0)

    def _dates(self, term: Term) -> Reader:
        columns = [self._once(_calendar, j, term.family.zone, term.generative) for j in term.columns]
        return np.stack(columns, 1).__getitem__

    def _parts(self, term: Term) -> Reader:
        place = {column: j for j, column in enumerate(term.columns)}
        parts = [([place[j] for j in own.columns], self.reader(own)) for own in terms_of(term.first.parts)]

        def read(rows: slice | np.ndarray) -> np.ndarray:
            cells = [(places, read(rows)) for places, read in parts]
            x = np.empty((len(cells[0][1]), term.width))
            for places, own in cells:
                x[:, places] = as_floats(own)
            return x

        return read

    def _in_support(self, term: Term) -> Reader:
        numbers, support = self._numbers(term.columns), None
        if term.generative:  # a further view scores a cell outside its support as missing
            support = cell_support(term.family, term.width)

        def read(rows: slice | np.ndarray) -> Any:
            x = numbers(rows)
            if not term.sparse:
                x = x.toarray() if scipy.sparse.issparse(x) else x
            elif not scipy.sparse.issparse(x):
                x = scipy.sparse.csr_array(x)
            elif not x.has_canonical_format:
                x = x.copy()  # the user's matrix is never changed
                x.sum_duplicates()
            return self._checked(x, rows, term, support)

        return read

    def row_lengths(self, term: Term) -> np.ndarray:
        if term.family.reads == "text":
            self._words(term)
            return np.diff(self._matrices[term.first].indptr)
        return np.diff(self.table.data.indptr) if self.table.sparse else np.full(self.num_rows, term.width)

    def warn_of_gaps(self) -> None:
        for block in self._gaps:
            warn(
                f"{type(block.family).__name__} cannot marginalise one cell of its block, so a row with a "
                f"gap in any of {listing(self.table.names[list(block.columns)])} gives no evidence in all of "
                "them. Fill the gaps, or give the columns a family each."
            )

    def warn_of_ignored(self) -> None:
        """Of the cells that were there, and did not count."""
        self.warn_of_gaps()
        if unseen := [(j, rows) for j, rows in self.unseen.items() if j != self._strata]:
            places = []
            for j, rows in unseen[:5]:
                levels = self.table.column(j)[rows].unique().tolist()
                places.append(f"{listing(levels, 3)} in column {quote(self.table.names[j])}")
            more = "; ..." if len(unseen) > len(places) else ""
            warn(
                f"Levels unseen in training count as missing: {'; '.join(places)}{more}. "
                "To give them a probability, declare them with Categorical(levels=...)."
            )

    def num_unseen(self) -> np.ndarray:
        return sum(self.unseen.values(), np.zeros(self.num_rows, int))

    def num_missing(self) -> np.ndarray:
        data, columns = self.table.data, range(len(self.table.positions))
        if self.table.sparse:
            gaps = np.isnan(data.data) & np.isin(data.indices, self.table.positions)
            return np.bincount(entry_rows(data)[gaps], minlength=self.num_rows)
        chunks = row_chunks(self.num_rows, len(columns))
        return np.concatenate([self.gaps(columns, rows).sum(1) for rows in chunks])

    def _codes(self, term: Term) -> Reader:
        levels = [block.labels or () for block in term.blocks for _ in block.columns]
        size = len(levels[0])
        if self.largest_code(term.columns) < size and all(own == tuple(range(size)) for own in levels):
            columns = selector(self.table.places(term.columns))
            return lambda rows: self.table.data[rows][:, columns]  # the cells are their own codes
        if self.num_rows > 2**15:
            each_chunk(self.factors, term.columns)  # hashing is most of the work, and threads can share it
        codes = np.empty((term.width, self.num_rows), np.min_scalar_type(-size - 1))
        for out, j, own in zip(codes, term.columns, levels, strict=True):
            if self.table.is_short and (found := _known_codes(self.table, j, own)) is not None:
                out[:] = found
                continue
            seen_codes, seen = self.factors(j)
            place = match_levels(seen, own)
            recoded = np.append(np.where(place < 0, UNSEEN, place), MISSING).astype(out.dtype)
            recoded.take(seen_codes, out=out, mode="wrap")
            if (place < 0).any() and (unseen := out == UNSEEN).any():
                self.unseen[j] = unseen
        return codes.T.__getitem__

    def _tokens(self, column: int, text: Any) -> tuple[scipy.sparse.csr_array, tuple[str, ...]]:
        options = text.analyzer, text.ngram_range, text.num_features, text.binary, text.tokenizer
        return self._once(_tokens, column, *options)

    def _words(self, term: Term) -> Reader:
        if (block := term.first) not in self._matrices:
            counts, words = self._tokens(block.columns[0], block.family)
            if block.labels is not None:
                counts = into_vocabulary(counts, words, block.labels)
            self._matrices[block] = counts
        return self._matrices[block].__getitem__

    def _numbers(self, columns: Sequence[int]) -> Reader:
        data, positions = self.table.data, self.table.places(columns)
        chosen = selector(positions)
        if not isinstance(data, pd.DataFrame):
            if positions == range(data.shape[1]):
                return lambda rows: take_rows(data, rows, float)
            return lambda rows: data[rows][:, chosen].astype(float, copy=False)
        if self.table.is_short:
            cells = self.table.as_array[:, chosen]
            if set(map(type, cells.flat)) <= {float, int, bool}:
                return cells.astype(float).__getitem__
        if all(self.table.dtypes[j].kind in "biuf" for j in positions):
            if self.num_rows * len(self.table.positions) > HELD_CELLS:
                return lambda rows: data.iloc[rows].iloc[:, chosen].to_numpy(float, na_value=np.nan)
            cells, place = self._once(_all_numbers)
            return cells[:, selector(compact([place[j] for j in positions]))].__getitem__
        converted = [self._once(_as_numbers, j) for j in columns]
        return np.stack(converted, 1).__getitem__

    def _checked(self, x: Any, rows: slice | np.ndarray, term: Term, support: Support | None) -> Any:
        sparse = scipy.sparse.issparse(x)
        values = x.data if sparse else x
        finite = np.isfinite(values)
        if (finite if support is None else finite & support.holds(values)).all():
            return x
        bad = np.isinf(values) if support is None else np.isinf(values) | (finite & ~support.holds(values))
        if bad.any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            row, column = (entry_rows(x)[first], x.indices[first]) if sparse else first
            where = f"Column {quote(self.table.names[term.columns[column]])} holds {values[first]:.15g}"
            where += f" in row {quote(self.table.index[rows][row])}"
            if support is None or np.isinf(values[first]):
                raise ValueError(f"{where}, and infinity has no density. Use NaN for a missing cell.")
            raise ValueError(
                f"{where}, but {type(term.family).__name__} takes only {support.description}. "
                "Correct it, or choose another family."
            )
        if term.reads_counts:
            return scipy.sparse.csr_array((np.nan_to_num(x.data), x.indices, x.indptr), x.shape)
        return x


def _chosen(schema: Schema, table: Table) -> Table:
    names = schema.names.tolist()
    found = table.find(names, "which the model was fitted on")
    if not table.named and set(table.names) - set(names) - set(schema.unused):
        raise ValueError(
            f"The array has {len(table.names)} columns, but the model was fitted on {len(names)}."
        )
    return table.choose(found)


def dates_of_levels(schema: Schema, terms: Sequence[Term]) -> dict[int, tuple[np.ndarray | None, ...]]:
    """For each term that reads levels as dates, and each of its columns: the cell of each level."""
    dated = {k: term for k, term in enumerate(terms) if term.family.reads == "dates" and not term.generative}
    coded = (term for term in terms if dated and term.family.reads == "levels")
    levels = {block.columns[0]: pd.Series(block.labels, dtype=object) for t in coded for block in t.blocks}
    return {
        k: tuple(
            calendar_cells(levels[j], schema.names[j], term.family.zone, strict=False)
            if j in levels and j != term.stratum
            else None
            for j in term.cell_columns
        )
        for k, term in dated.items()
        if levels.keys() & set(term.columns)
    }


def _all_numbers(table: Table) -> tuple[np.ndarray, dict[int, int]]:
    """A DataFrame's columns of a numeric dtype, and the place among them of each one's position."""
    numeric = [j for j in table.positions if table.dtypes[j].kind in "biuf"]
    cells = table.data.iloc[:, selector(compact(numeric))].to_numpy(float, na_value=np.nan)
    return cells, {j: place for place, j in enumerate(numeric)}


def _known_codes(table: Table, j: int, levels: Sequence[Any]) -> list[int] | None:
    """A short column's codes, if each of its cells is missing or is a string among the levels."""
    cells = table.as_array[:, table.positions[j]]
    place = dict(zip(levels, range(len(levels)), strict=True))
    codes = [
        place.get(cell, UNSEEN) if type(cell) is str else MISSING if pd.isna(cell) is True else UNSEEN
        for cell in cells
    ]
    return None if UNSEEN in codes else codes


def _factors(table: Table, j: int) -> tuple[np.ndarray, tuple[Any, ...]]:
    codes, seen = factorize(table.column(j), table.names[j])
    return codes.astype(np.min_scalar_type(-len(seen) - 1)), seen


def _tokens(table: Table, j: int, *options: Any) -> tuple[scipy.sparse.csr_array, tuple[str, ...]]:
    return count_tokens(table.column(j), *options)


def _calendar(table: Table, j: int, *options: Any) -> np.ndarray:
    return calendar_cells(table.column(j), table.names[j], *options)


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


def _as_numbers(table: Table, j: int) -> np.ndarray:
    """Durations are in seconds."""
    values, name = table.column(j), table.names[j]
    if pd.api.types.infer_dtype(values) in ("timedelta", "timedelta64"):
        return pd.to_timedelta(values).dt.total_seconds().to_numpy(float, na_value=np.nan)
    if values.dtype.kind in "Mc" and values.notna().any():
        raise TypeError(
            f"Column {quote(name)} has dtype {values.dtype}. Turn it into real numbers"
            + (", or fit it as Timestamp()." if values.dtype.kind == "M" else ".")
        )
    numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := np.isnan(numbers) & values.notna().to_numpy()).any():
        raise ValueError(
            f"Column {quote(name)} must hold numbers, but row {quote(values.index[bad.argmax()])} has "
            f"{quote(values.iloc[bad.argmax()])}. "
            "Correct it, use NaN for missing, or fit the column as Categorical()."
        )
    return numbers
