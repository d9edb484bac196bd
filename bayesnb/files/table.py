"""A file as a stream of DataFrames, read the same way whatever the size of a chunk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.data.identifiers import hardly_repeat
from bayesnb.data.placeholders import names_totals
from bayesnb.files.cells import ColumnChunk, Marks, shown
from bayesnb.files.dates import ISO_LAYOUT, settled_dating
from bayesnb.files.levels import LevelRules, refuse_too_many
from bayesnb.files.meaning import infer_kind
from bayesnb.files.numbers import read_numbers
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Profile
from bayesnb.files.reading import Kind, Reading
from bayesnb.files.rows import units_notes
from bayesnb.files.source import RawTable
from bayesnb.files.wording import counted, folded
from bayesnb.messages import listing, quote
from bayesnb.notation import Notation
from bayesnb.numerics.chunks import num_threads

# Work is done once per column and chunk, so it is the rows in a chunk that make up for it.
CHUNK_ROWS = 20_000
CHUNK_BYTES = 2**26

Result = TypeVar("Result")
Chunk = dict[str, ColumnChunk]


class _Unsettled(Exception):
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
        self.readings: dict[str, Reading] = {}
        self.num_rows = 0
        self.num_missing = 0
        self._options = options
        self._marks = Marks.from_options(options, source.typed)
        self._levels = levels or {}
        self._on_progress = on_progress
        self._kinds = {
            name: kind or (Kind.DATE if name in source.layouts else None) for name, kind in kinds.items()
        }
        self._placeholders: dict[str, tuple[str, ...]] = {}
        self._profiles: dict[str, Profile] = {}
        self._column_notes: list[str] = []
        self._row_notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self.source.notes + self._row_notes + self._column_notes))

    @property
    def notation(self) -> Notation:
        """How the table was written, once it has been read."""
        marked = (name for name, own in self._profiles.items() if own.needs or own.ambiguous)
        readings = filter(None, map(self.readings.get, marked))
        decimals = {reading.decimal for reading in readings if reading.kind is Kind.NUMBER}
        return Notation(
            encoding=self.source.code_page,
            decimal=self._options.decimal or (decimals.pop() if len(decimals) == 1 else None),
            semicolons=self.source.semicolons,
            missing=self._options.missing,
            not_missing=self._options.not_missing,
            merge_spellings=self._options.merge_spellings,
            layouts={name: own.layout for name, own in self.readings.items() if own.layout},
            placeholders={name: words for name, words in self._placeholders.items() if words},
        )

    def read(self) -> pd.DataFrame:
        """The whole table."""
        return self.scan(pd.concat)

    def scan(self, consume: Callable[[Iterator[pd.DataFrame]], Result]) -> Result:
        """What `consume` makes of the chunks.

        One pass is enough when the first chunk shows what every column is. When a later one shows
        otherwise, `consume` is interrupted, and called afresh once the whole file has been seen.
        """
        survey = self._survey()
        try:
            return consume(self._while_settled(survey))
        except _Unsettled:
            self._finish(survey)
            return consume(frame for frame, _ in self.chunks())

    def settle(self) -> None:
        """Go through the file to decide how to read it, so that `chunks` meets no surprise."""
        self._finish(self._survey())

    def chunks(self) -> Iterator[tuple[pd.DataFrame, Chunk]]:
        """Each chunk of a settled table, with the cells of all the file's columns beside it."""
        self.num_missing = 0
        for chunk in self._chunks():
            yield self._frame(chunk), chunk

    def _finish(self, survey: Iterator[Chunk]) -> None:
        for _ in survey:
            pass
        self.readings = self._decide()

    def _while_settled(self, survey: Iterator[Chunk]) -> Iterator[pd.DataFrame]:
        for chunk in survey:
            try:
                readings = self._decide()
            except ValueError:
                raise _Unsettled from None
            if self.readings and readings != self.readings:
                raise _Unsettled
            self.readings = readings
            yield self._frame(chunk)

    def _frame(self, chunk: Chunk) -> pd.DataFrame:
        columns = {name: reading.read(name, chunk[name]) for name, reading in self.readings.items()}
        self.num_missing += sum(int(np.count_nonzero(pd.isna(column))) for column in columns.values())
        # Messages and the report name a row by its index, and people count from 1.
        first = self.num_rows - len(chunk[self.source.names[0]].raw) + 1
        return pd.DataFrame(columns, pd.RangeIndex(first, self.num_rows + 1), copy=False)

    def _survey(self) -> Iterator[Chunk]:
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

    def _decide(self) -> dict[str, Reading]:
        notes = self._column_notes = []
        rules = LevelRules(self._marks, self._options.merge_spellings, notes)
        readings: dict[str, Reading] = {}
        numeric = {}
        for name, given in self._kinds.items():
            if given is Kind.TEXT:
                readings[name] = Reading(Kind.TEXT, missing=self._marks.given | {""})
                continue
            profile = self._profiles[name]
            kind = given or self._infer(name, profile)
            if kind is Kind.NUMBER:
                numeric[name] = profile
            elif kind is Kind.DATE:
                readings[name] = self._dates(name, profile)
            elif kind is Kind.LABEL:
                levels = self.source.declared_levels.get(name)
                readings[name] = rules.labels(name, profile, levels, name in self.source.ordered)
                self._placeholders[name] = tuple(sorted(readings[name].missing - self._marks.among_levels))
            elif name in self._levels:
                known = self._usual(self._options.usual.placeholders, name) or ()
                matched = rules.match(name, profile, self._levels[name])
                readings[name] = replace(matched, missing=matched.missing.union(known))
            elif kind is Kind.LEVEL and name in self.source.declared_levels:
                readings[name] = rules.declared(
                    self.source.declared_levels[name], name in self.source.ordered
                )
            elif kind is Kind.LEVEL:
                readings[name] = rules.learn(name, profile)
        readings |= read_numbers(numeric, self._options, self.source.semicolons, self._marks, notes)
        if all(reading.kind is Kind.LABEL for reading in readings.values()):
            raise ValueError(" ".join(["No column is left to predict from.", *notes]))
        return {name: readings[name] for name in self._kinds if name in readings}

    def _infer(self, name: str, profile: Profile) -> Kind | None:
        """Declared levels are levels, unless they only name the rows."""
        repeats = name in self.source.ordered or not hardly_repeat(len(profile.words), profile.num_words)
        if name in self.source.declared_levels and repeats:
            return Kind.LEVEL
        return infer_kind(name, profile, name in self.source.unnamed, self._column_notes)

    def _dates(self, name: str, profile: Profile) -> Reading:
        known = self._usual(self._options.usual.placeholders, name) or ()
        usual = self._usual(self._options.usual.layouts, name)
        words = [word for word in profile.words if word not in known]
        dating = settled_dating(name, words, usual, self.source.layouts.get(name))
        (layout,), self._placeholders[name] = dating.layouts, dating.misfits
        if dating.misfits:
            self._column_notes.append(
                f"Column {quote(name)}: read {listing(dating.misfits)} as missing, not as a date."
            )
        if usual and ISO_LAYOUT != layout != usual:
            self._column_notes.append(f"Column {quote(name)}: its dates fit {layout}, and not {usual}.")
        missing = frozenset({*known, *dating.misfits})
        return Reading(Kind.DATE, missing=missing, layout=layout, zone=self.source.zones.get(name))

    @staticmethod
    def _usual(by_column: Mapping[str, Result], name: str) -> Result | None:
        """Names match a model's in any letter case."""
        return by_column.get(name) or {folded(own): value for own, value in by_column.items()}.get(
            folded(name)
        )

    def _chunks(self) -> Iterator[Chunk]:
        self.num_rows = 0
        batches: Iterator[tuple[Any, float]] = chain(_read_ahead(self._filled_batches()), [(None, 1.0)])
        for (batch, share), (following, _) in pairwise(batches):
            batch = self._without_totals(batch) if following is None else batch
            self.num_rows += len(batch)
            if len(batch):
                yield {
                    name: ColumnChunk(cells, self._marks)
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
