"""A file as a stream of DataFrames, read the same way whatever the size of a chunk."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.data.labels import names_totals
from bayesnb.files.cells import ColumnChunk, NaValues, shown
from bayesnb.files.converters import Converter, ConverterRules, refuse_too_many
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Kind, Profile, units_notes
from bayesnb.files.source import RawTable
from bayesnb.files.wording import counted
from bayesnb.messages import quote
from bayesnb.notation import Notation
from bayesnb.numerics.chunks import num_threads

# Work is done once per column and chunk, so it is the rows in a chunk that make up for it.
CHUNK_ROWS = 20_000
CHUNK_BYTES = 2**26

Result = TypeVar("Result")
Chunk = dict[str, ColumnChunk]


class _TypesChanged(Exception):
    """The chunks so far were read in a way that the rest of the file may not bear out."""


class TableReader:
    """The columns of `source` that `kinds` names, each of the kind given or, for `None`, inferred.

    `levels` are a fitted model's, to read a column by. `on_progress` gets the share of the file read.
    """

    def __init__(
        self,
        source: RawTable,
        options: ReadOptions,
        kinds: Mapping[str, Kind | None],
        levels: Mapping[str, Sequence[Hashable]] | None = None,
        on_progress: Callable[[float], object] = lambda share: None,
    ) -> None:
        self.source = source
        self.converters: dict[str, Converter] = {}
        self.num_rows = 0
        self.num_missing = 0
        self._options = options
        self._na_values = NaValues.from_options(options, source.typed)
        self._levels = levels or {}
        self._on_progress = on_progress
        self._kinds = {
            name: kind or (Kind.DATE if name in source.layouts else None) for name, kind in kinds.items()
        }
        self._profiles: dict[str, Profile] = {}
        self._column_notes: list[str] = []
        self._row_notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self.source.notes + self._row_notes + self._column_notes))

    @property
    def notation(self) -> Notation:
        """How the table was written, once it has been read."""
        marked = {name for name, own in self._profiles.items() if own.needs or own.ambiguous}
        decimals = {
            own.decimal for name, own in self.converters.items() if name in marked and own.kind is Kind.NUMBER
        }
        return Notation(
            encoding=self.source.code_page,
            decimal=self._options.decimal or (decimals.pop() if len(decimals) == 1 else None),
            semicolons=self.source.semicolons,
            missing=self._options.missing,
            not_missing=self._options.not_missing,
            merge_spellings=self._options.merge_spellings,
            layouts={name: own.layout for name, own in self.converters.items() if own.layout},
            placeholders={
                name: own.placeholders for name, own in self.converters.items() if own.placeholders
            },
        )

    def read(self) -> pd.DataFrame:
        """The whole table."""
        return self.scan(pd.concat)

    def scan(self, consume: Callable[[Iterator[pd.DataFrame]], Result]) -> Result:
        """What `consume` makes of the chunks.

        One pass is enough when the first chunk shows what every column is. When a later one shows
        otherwise, `consume` is interrupted, and called afresh once the whole file has been seen.
        """
        profiled = self._profiled_chunks()
        try:
            return consume(self._while_types_hold(profiled))
        except _TypesChanged:
            self._finish(profiled)
            return consume(frame for frame, _ in self.chunks())

    def infer_types(self) -> None:
        """Go through the file to decide how to read it, so that `chunks` meets no surprise."""
        self._finish(self._profiled_chunks())

    def chunks(self) -> Iterator[tuple[pd.DataFrame, Chunk]]:
        """After `infer_types`, each chunk, with the cells of all the file's columns beside it."""
        self.num_missing = 0
        for chunk in self._chunks():
            yield self._frame(chunk), chunk

    def _finish(self, profiled: Iterator[Chunk]) -> None:
        for _ in profiled:
            pass
        self.converters = self._decide()

    def _while_types_hold(self, profiled: Iterator[Chunk]) -> Iterator[pd.DataFrame]:
        for chunk in profiled:
            try:
                converters = self._decide()
            except ValueError:
                raise _TypesChanged from None
            if self.converters and converters != self.converters:
                raise _TypesChanged
            self.converters = converters
            yield self._frame(chunk)

    def _frame(self, chunk: Chunk) -> pd.DataFrame:
        columns = {name: converter.read(name, chunk[name]) for name, converter in self.converters.items()}
        self.num_missing += sum(int(np.count_nonzero(pd.isna(column))) for column in columns.values())
        # Messages and the report name a row by its index, and people count from 1.
        first = self.num_rows - len(chunk[self.source.names[0]].raw) + 1
        return pd.DataFrame(columns, pd.RangeIndex(first, self.num_rows + 1), copy=False)

    def _profiled_chunks(self) -> Iterator[Chunk]:
        """Each chunk, after adding it to the profiles."""
        chunk: Chunk = {}
        first_row: dict[str, object] = {}
        with ThreadPoolExecutor(num_threads()) as pool:
            for chunk in self._chunks():
                if not first_row:
                    first_row = {name: cells.raw[0].as_py() for name, cells in chunk.items()}
                    self._profiles = self._new_profiles(chunk)
                list(pool.map(Profile.add, self._profiles.values(), map(chunk.get, self._profiles)))
                for name, profile in self._profiles.items():
                    refuse_too_many(name, profile, self._kinds[name])
                yield chunk
        if not chunk:
            raise ValueError("The file has no rows.")
        self._row_notes += units_notes(first_row, self._profiles)

    def _new_profiles(self, chunk: Chunk) -> dict[str, Profile]:
        def seeks_numbers(name: str, kind: Kind | None) -> bool:
            is_open = kind is None and name not in self.source.declared_levels
            return kind is Kind.NUMBER or (is_open and (chunk[name].is_numeric or not self.source.typed))

        return {
            name: Profile(seeks_numbers(name, kind))
            for name, kind in self._kinds.items()
            if kind is not Kind.TEXT
        }

    def _decide(self) -> dict[str, Converter]:
        rules = ConverterRules(self.source, self._options, self._na_values, self._levels)
        self._column_notes = rules.notes
        return rules.choose(self._kinds, self._profiles)

    def _chunks(self) -> Iterator[Chunk]:
        self.num_rows = 0
        batches: Iterator[tuple[Any, float]] = chain(_read_ahead(self._filled_batches()), [(None, 1.0)])
        for (batch, share), (following, _) in pairwise(batches):
            batch = self._without_totals(batch) if following is None else batch
            self.num_rows += len(batch)
            if len(batch):
                yield {
                    name: ColumnChunk(cells, self._na_values)
                    for name, cells in zip(self.source.names, batch.columns, strict=True)
                }
            self._on_progress(share)

    def _filled_batches(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        num_blank = 0
        for batch, share in _gathered(self.source.batches()):
            filled = _without_blank_rows(batch)
            num_blank += len(batch) - len(filled)
            if len(filled):
                yield filled, share
        if num_blank:
            self._row_notes.append(f"Skipped {counted(num_blank, 'row')} with nothing in any cell.")

    def _without_totals(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The file's last batch, less any rows at its foot that sum the others up."""
        while len(batch):
            last = zip(self.source.names, (shown(cells)[-1].as_py() for cells in batch.columns), strict=True)
            num_rows = self.num_rows + len(batch)
            named = [(name, cell) for name, cell in last if names_totals(str(cell).strip(), num_rows)]
            if not named or self._is_a_level(*named[0]):
                break
            self._row_notes.append(
                f"Skipped the row of totals at the foot, which has {quote(named[0][1])} in column "
                f"{quote(named[0][0])}. If it is data, move it up."
            )
            batch = batch[:-1]
        return batch

    def _is_a_level(self, name: str, cell: str) -> bool:
        """Whether a model, the file's own declarations or another row has it."""
        declared = self.source.declared_levels.get(name, pa.array([])).to_pylist()
        if cell.strip() in (*self._levels.get(name, ()), *declared):
            return True
        columns = (shown(batch.column(name)) for batch, _ in self.source.batches())
        counts = accumulate(pc.sum(pc.equal(cells, cell), min_count=0).as_py() for cells in columns)
        return any(count > 1 for count in counts)


def _gathered(batches: Iterator[tuple[pa.RecordBatch, float]]) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Join batches into chunks large enough that the work per chunk does not show."""
    pending: list[pa.RecordBatch] = []
    num_bytes = 0
    for batch, share in batches:
        pending.append(batch)
        num_bytes += batch.get_total_buffer_size()
        if num_bytes >= CHUNK_BYTES or sum(map(len, pending)) >= CHUNK_ROWS:
            yield _joined(pending), share
            pending, num_bytes = [], 0
    if pending:
        yield _joined(pending), 1.0


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.record_batch([pa.concat_arrays(parts) for parts in columns], schema=batches[0].schema)


def _read_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """Parse the next chunk in a second thread while this one is being used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = pa.repeat(True, len(batch))
    for cells in map(shown, batch.columns):
        is_text = pa.types.is_string(cells.type)
        empty = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True) if is_text else pc.is_null(cells)
        blank = pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return batch
    return batch.filter(pc.invert(blank))
