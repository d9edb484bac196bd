"""What every file format is reduced to: named columns of cells, in batches."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesnb.files.options import FORMAT_BY_SUFFIX
from bayesnb.messages import quote

_CELLS_PER_BATCH = 200_000

# Starts from the top at each call; gives each batch with the share of the file read so far.
Batches = Callable[[], Iterator[tuple[pa.RecordBatch, float]]]


@dataclass(kw_only=True)
class RawTable:
    """A table whose cells have no meaning yet. A column is strings, numbers or `mixed_cells`."""

    names: list[str]
    batches: Batches
    notes: list[str] = field(default_factory=list)
    # Columns with nothing in the header; `names` has their position.
    unnamed: frozenset[str] = frozenset()
    # Whether the format tells strings from numbers, so that a string of digits is not a number.
    typed: bool = False
    declared_levels: dict[str, pa.Array] = field(default_factory=dict)
    ordered: frozenset[str] = frozenset()  # the columns whose declared levels rise
    # The time zone of each column for which the format names one.
    zones: dict[str, str] = field(default_factory=dict)
    layouts: dict[str, str] = field(default_factory=dict)  # of the columns that are declared to hold dates
    # The column that holds the rows' weights, if the format has a place for them.
    weights: str | None = None
    # Semicolons are how spreadsheets save CSV where the comma is the decimal mark.
    semicolons: bool = False
    code_page: str | None = None  # the encoding of text that is not Unicode

    def weight_column(self, named: str | None) -> str | None:
        """The column of weights for a fit, given the one that the user named."""
        if self.weights and named not in (None, self.weights):
            raise ValueError(
                f"The rows have weights of their own, in braces, so {quote(named)} cannot weigh them too. "
                "Remove one or the other."
            )
        return named or self.weights


def rows_per_batch(num_columns: int) -> int:
    """Enough rows that work done once per column and batch does not show."""
    return max(_CELLS_PER_BATCH // num_columns, 200)


def _as_strings(cells: Sequence[str]) -> pa.Array:
    return pa.array([cell or None for cell in cells], pa.string())


def batches_of_rows(
    rows: Iterable[Sequence[Any]], names: list[str], as_column: Callable[[Any], pa.Array] = _as_strings
) -> Iterator[pa.RecordBatch]:
    """Turn rows, each as long as `names`, into columns."""
    remaining = iter(rows)
    while block := list(islice(remaining, rows_per_batch(len(names)))):
        yield pa.record_batch(list(map(as_column, zip(*block, strict=True))), names=names)


def in_memory(batches: Iterable[pa.RecordBatch]) -> Batches:
    """For a format that has to be read whole."""
    kept = list(batches)
    return lambda: ((batch, (i + 1) / len(kept)) for i, batch in enumerate(kept))


def parts_in(folder: Path) -> list[Path]:
    """The Parquet files that make a folder's table, in the order of their numbers: part.9, then part.10."""
    files = [
        file
        for file in folder.rglob("*")
        if FORMAT_BY_SUFFIX.get(file.suffix.lower()) == "parquet"
        and file.is_file()
        and not any(step.startswith((".", "_")) for step in file.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))
