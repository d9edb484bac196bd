"""What every file format is reduced to: named columns of cells, in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa

_CELLS_PER_BATCH = 200_000


@dataclass(kw_only=True)
class RawTable:
    """A table whose cells have no meaning yet. Cells are strings, or numbers where the format has them."""

    names: list[str]
    # Starts from the top at each call; gives each batch with the share of the file read so far.
    batches: Callable[[], Iterator[tuple[pa.RecordBatch, float]]]
    notes: list[str] = field(default_factory=list)
    # Columns with nothing in the header; `names` has their position.
    unnamed: frozenset[str] = frozenset()
    # Whether the format tells strings from numbers, so that a string of digits is not a number.
    typed: bool = False
    declared_levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Semicolons are how spreadsheets save CSV where the comma is the decimal mark.
    semicolons: bool = False


def rows_per_batch(num_columns: int) -> int:
    """Enough rows that work done once per column and batch does not show."""
    return max(_CELLS_PER_BATCH // num_columns, 200)


def batches_of_rows(rows: Iterable[Sequence[str]], names: list[str]) -> Iterator[pa.RecordBatch]:
    """Turn rows of text, each as long as `names`, into columns."""
    remaining = iter(rows)
    while block := list(islice(remaining, rows_per_batch(len(names)))):
        columns = [
            pa.array([cell or None for cell in column], pa.string()) for column in zip(*block, strict=True)
        ]
        yield pa.record_batch(columns, names=names)
