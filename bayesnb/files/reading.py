"""How one column is read, and reading it so."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.files.cells import ColumnChunk, is_in
from bayesnb.files.dates import read_dates

# This pandas' own dtype for text. Before pandas 3, asking for "str" would spell out each missing cell.
STRINGS = pd.Series([""]).dtype


class Kind(Enum):
    NUMBER = "number"
    LEVEL = "level"
    LABEL = "label"
    TEXT = "text"
    DATE = "date"


@dataclass(frozen=True)
class Reading:
    kind: Kind
    decimal: str = "."
    # The rest is for columns that are not parsed as numbers.
    missing: frozenset[str] = frozenset({""})
    replace: Mapping[str, Hashable] = field(default_factory=dict)
    dtype: Any = STRINGS
    # For dates:
    layout: str = ""
    zone: str | None = None

    def read(self, name: str, cells: ColumnChunk) -> Any:
        """The cells as an array for a DataFrame."""
        if self.kind is Kind.DATE:
            text = pc.if_else(is_in(cells.values, self.missing), None, cells.values)
            return read_dates(name, text, self.layout, self.zone)
        if self.kind is Kind.NUMBER and not self.replace:
            return cells.numbers(self.decimal)
        encoded = pc.if_else(is_in(cells.text, self.missing), None, cells.text).dictionary_encode()
        distinct = (
            encoded.dictionary.cast(pa.int64())
            if isinstance(self.dtype, pd.Int64Dtype)
            else encoded.dictionary
        )
        values = [self.replace.get(value, value) for value in distinct.to_pylist()]
        return pd.array(values, dtype=self.dtype).take(
            encoded.indices.fill_null(-1).to_numpy(), allow_fill=True
        )
