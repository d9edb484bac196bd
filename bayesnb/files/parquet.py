"""Parquet: one file, or a folder of parts as Dask and Spark write it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from bayesnb.files.header import name_columns
from bayesnb.files.options import MAX_LEVELS, ReadOptions
from bayesnb.files.source import RawTable, parts_in, rows_per_batch
from bayesnb.messages import listing, quote

_OPAQUE = re.compile(r"(large_|fixed_size_)?(list|binary)|struct|map|extension")
# How pandas and Dask store an index that has no name.
_INDEX = re.compile(r"^__(index_level_\d+|null_dask_index)__$")


@dataclass(frozen=True)
class _Part:
    path: Path
    schema: pa.Schema
    num_rows: int
    keys: dict[str, Any]  # the columns that folders such as year=2024 give to all rows below them
    periods: dict[str, Any]  # the dtype of each column of pandas' periods, which are stored as their ordinals

    @classmethod
    def at(cls, path: Path, keys: dict[str, Any]) -> "_Part":
        with pyarrow.parquet.ParquetFile(path) as file:
            stored = file.schema_arrow
            keys = {name: value for name, value in keys.items() if name not in stored.names}
            described = _described(stored)
            periods = {
                name: pd.PeriodDtype(own["numpy_type"])
                for name, own in described.items()
                if str(own.get("numpy_type")).startswith("period[") and name in stored.names
            }
            for name in periods:
                stored = stored.set(stored.get_field_index(name), pa.field(name, pa.timestamp("s")))
            return cls(path, stored, file.metadata.num_rows, keys, periods)

    def columns(self, names: list[str]) -> Iterator[list[pa.Array]]:
        stored = [name for name in names if name not in self.keys]
        # Spark's INT96 times would come as nanoseconds, which wrap round after the year 2262.
        with pyarrow.parquet.ParquetFile(
            self.path, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            # Asked for 's.x', Arrow also brings the field x of a record s, so each is then picked by name.
            for batch in file.iter_batches(rows_per_batch(len(names)), columns=stored or None):
                yield [self._column(batch, name) for name in names]

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name in self.keys:
            return pa.repeat(self.keys[name], len(batch))
        if name in self.periods:
            return pa.array(self.periods[name].__from_arrow__(batch.column(name)).to_timestamp())
        return batch.column(name)


def open_table(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    try:
        parts = _open_folder(path) if path.is_dir() else [_Part.at(path, {})]
    except pa.ArrowInvalid as error:
        raise ValueError(f"The file is not readable Parquet ({error}). For text pass --format csv.") from None
    first = parts[0]
    opaque = [column.name for column in first.schema if _OPAQUE.match(str(_values(column.type)))]
    stored = [name for name in [*first.schema.names, *first.keys] if name not in opaque]
    notes = [f"Left out {listing(opaque)}: cells that hold lists, records or bytes."] if opaque else []
    if not stored:
        raise ValueError(" ".join(["The file has no column of numbers or text.", *notes]))
    if len(set(first.schema.names)) < len(first.schema.names):
        twice = [name for name, count in Counter(first.schema.names).items() if count > 1]
        raise ValueError(f"Duplicate column names: {listing(twice)}. Write the file with a name for each.")
    names, unnamed = name_columns([_INDEX.sub("", name) for name in stored], options)
    types = {name: _common_type(name, parts) for name in stored}

    def batches() -> Iterator[tuple[pa.RecordBatch, float]]:
        done, total = 0, sum(part.num_rows for part in parts)
        for part in parts:
            for columns in part.columns(stored):
                done += len(columns[0])
                yield pa.record_batch(list(map(_cast, columns, types.values())), names=names), done / total

    categorical = _categorical(first)
    levels = _levels(parts, {name: kind for name, kind in types.items() if name in categorical})
    zones = {own.name: own.type.tz for own in first.schema if getattr(own.type, "tz", None)}
    name_of = dict(zip(stored, names, strict=True))
    return RawTable(
        names=names,
        batches=batches,
        notes=notes,
        unnamed=unnamed,
        typed=True,
        declared_levels={name_of[column]: own for column, own in levels.items()},
        ordered=frozenset(name_of[column] for column in stored if categorical.get(column)),
        zones={name_of[column]: zone for column, zone in zones.items()},
    )


def _open_folder(folder: Path) -> list[_Part]:
    if not (files := parts_in(folder)):
        raise ValueError("This is a folder, and holds no .parquet files. Name a table's file.")
    dataset = pyarrow.dataset.dataset(
        [str(file.absolute()) for file in files],
        partitioning="hive",
        partition_base_dir=str(folder.absolute()),
    )
    parts = []
    for piece in dataset.get_fragments():
        keys = pyarrow.dataset.get_partition_keys(piece.partition_expression)
        parts.append(
            _Part.at(Path(piece.path), {name: keys[name] for name in dataset.schema.names if name in keys})
        )
    first = parts[0]
    for part in parts:
        if odd := {*part.schema.names, *part.keys} ^ {*first.schema.names, *first.keys}:
            raise ValueError(
                f"{first.path.name} and {part.path.name} are not parts of one table: only one of them has "
                f"{listing(sorted(odd))}. Name one file, or a folder that holds one table."
            )
    return parts


def _values(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _common_type(name: str, parts: list[_Part]) -> pa.DataType:
    """A type of numbers, or string, that holds the column in every part. A part of gaps may have none."""
    stored = {
        pa.scalar(part.keys[name]).type if name in part.keys else part.schema.field(name).type
        for part in parts
    }
    kinds = {_plain(_values(kind)) for kind in stored if not pa.types.is_null(_values(kind))}
    if len(kinds) <= 1:
        return kinds.pop() if kinds else pa.string()
    if pa.string() in kinds:
        raise ValueError(f"Column {quote(name)} holds numbers in some parts and text in others.")
    return pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind) or pa.types.is_duration(kind):
        return pa.float64()
    return kind if pa.types.is_integer(kind) or pa.types.is_floating(kind) else pa.string()


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_duration(cells.type):
        return pa.array(cells.to_pandas().dt.total_seconds(), kind)
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # Arrow's direct cast can miss the nearest float
    return cells.cast(kind, safe=not pa.types.is_floating(kind))


def _described(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What pandas has recorded of each column, if it wrote the file."""
    return {own.get("field_name"): own for own in (schema.pandas_metadata or {}).get("columns", [])}


def _categorical(part: _Part) -> dict[str, bool]:
    """Whether each column of categories is ordered. Arrow restores them only if they are strings."""
    described = {
        n: own for n, own in _described(part.schema).items() if own.get("pandas_type") == "categorical"
    }
    return (
        {name: bool((own.get("metadata") or {}).get("ordered")) for name, own in described.items()}
        | {own.name: own.type.ordered for own in part.schema if pa.types.is_dictionary(own.type)}
        | dict.fromkeys(part.keys, False)
    )


def _levels(parts: list[_Part], types: dict[str, pa.DataType]) -> dict[str, pa.Array]:
    """Each of these columns' categories in their order, or where the file has none, its values sorted."""
    levels = {name: pa.array([], kind) for name, kind in types.items()}
    for part in parts if types else ():
        for columns in part.columns(list(types)):
            for name, cells in zip(types, columns, strict=True):
                if len(levels[name]) > MAX_LEVELS:
                    continue
                listed = pa.types.is_dictionary(cells.type)
                found = _cast(cells.dictionary if listed else cells, types[name])
                known = pc.unique(pa.concat_arrays([levels[name], found.drop_null()]))
                levels[name] = known if listed else known.sort()
    # More are identifiers, stored as categories to save space.
    return {name: found for name, found in levels.items() if 0 < len(found) <= MAX_LEVELS}
