"""One chunk of one column, seen as numbers, as text or as missing."""

from __future__ import annotations

import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesnb.files.options import ReadOptions

_SPACES = " \u00a0\u202f\u2009'\u2019"


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[-+\u2212]?{digits}(?:[eE][-+]?[0-9]+)?$".replace(r"\u2212", "\u2212")


POINT_NUMBER = _number_pattern(".", ",")
COMMA_NUMBER = _number_pattern(",", ".")
NUMBER_PATTERNS = {".": POINT_NUMBER, ",": COMMA_NUMBER}

PLAIN_MARKS = frozenset({"", "?"})
_WORD_MARKS = frozenset(
    {"NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
_NUMBER_MARKS = frozenset(
    spell(word)
    for word in ("na", "n/a", "n.a.", "nan", "-nan", "null", "none", "missing")
    for spell in (str.lower, str.upper, str.capitalize)
) | {"-", "--", "\u2013", "\u2014", ".", ".."}


@dataclass(frozen=True)
class Marks:
    """The cells that mean "missing". Among levels fewer do: '-' and 'None' are fine names for one."""

    among_levels: frozenset[str]
    among_numbers: frozenset[str]
    given: frozenset[str]

    @classmethod
    def from_options(cls, options: ReadOptions) -> Marks:
        given, kept = frozenset(options.missing), frozenset(options.not_missing)
        among_levels = (PLAIN_MARKS | _WORD_MARKS | given) - kept
        return cls(among_levels, (among_levels | _NUMBER_MARKS) - kept, given)


class ColumnChunk:
    """Views of an Arrow array, each computed at most once and only if asked for."""

    def __init__(self, raw: pa.Array, marks: Marks) -> None:
        self.raw = raw
        self.is_numeric = not pa.types.is_string(raw.type)
        self._marks = marks

    @cached_property
    def text(self) -> pa.StringArray:
        """Each cell trimmed, with accents in one form."""
        if self._bare_numbers is not None and not self.is_numeric:
            return self.raw
        if pa.types.is_floating(self.raw.type):
            return pc.if_else(pc.is_nan(self.raw), None, self.raw).cast(pa.string())
        text = pc.utf8_trim(self.raw.cast(pa.string()), " \t\r\n\0\u00a0\u3000\ufeff")
        if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            return text
        encoded = text.dictionary_encode()
        normal = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
        return pa.array(normal, pa.string()).take(encoded.indices)

    @cached_property
    def values(self) -> pa.StringArray:
        """The text, null where it is a mark that means missing among numbers."""
        if self._bare_numbers is not None:
            return self.text
        return pc.if_else(is_in(self.text, self._marks.among_numbers), None, self.text)

    @cached_property
    def marks(self) -> Counter[str]:
        """How often each such mark occurs."""
        if self._bare_numbers is not None or self.values.null_count == self.text.null_count:
            return Counter()
        return tally(self.text.filter(pc.is_null(self.values)))

    @cached_property
    def plain_numbers(self) -> NDArray[np.float64] | None:
        """The cells as floats, if each is missing or a number as a program would print it."""
        return _cast(self.values) if self._bare_numbers is None else self._bare_numbers

    @cached_property
    def _bare_numbers(self) -> NDArray[np.float64] | None:
        """The usual case in large files, and the fast one: nothing to trim and no marks."""
        return None if self._marks.given else _cast(self.raw)

    def as_typed(self) -> pd.api.extensions.ExtensionArray:
        """The cells untouched, to be copied to an output."""
        return pd.arrays.ArrowExtensionArray(self.raw)

    def numbers(self, decimal: str) -> NDArray[np.float64]:
        """The cells, which must all be numbers with this decimal mark, as floats."""
        numbers = self.plain_numbers if decimal == "." or self.is_numeric else None
        if numbers is None:
            thousands = "," if decimal == "." else "."
            digits = pc.replace_substring_regex(self.values, f"[{thousands}{_SPACES}]", "")
            digits = pc.replace_substring(pc.replace_substring(digits, decimal, "."), "\u2212", "-")
            numbers = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not self._marks.given:
            return numbers
        # --missing -999 also means -999.0.
        given = pa.array(sorted(self._marks.given), pa.string())
        codes = given.filter(pc.match_substring_regex(given, r"^-?[0-9]+(\.[0-9]*)?$")).cast(pa.float64())
        return np.where(np.isin(numbers, codes.to_numpy()), np.nan, numbers)


def _cast(cells: pa.Array) -> NDArray[np.float64] | None:
    try:
        # A cast that fails is slow, so try a few cells first.
        cells[:50].cast(pa.float64(), safe=False)
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    # Arrow reads 'nan' and 'inf' as numbers; here the first is a mark and the second a word.
    spelled_out = np.isfinite(numbers).sum() + cells.null_count < len(cells)
    return None if spelled_out and pa.types.is_string(cells.type) else numbers


def is_in(text: pa.StringArray, values: frozenset[str]) -> pa.BooleanArray:
    return pc.is_in(text, pa.array(values, pa.string()))


def tally(text: pa.StringArray) -> Counter[str]:
    """Count the values that are not null, in order of appearance."""
    values, counts = pc.value_counts(text.drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
