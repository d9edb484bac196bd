"""One chunk of one column, seen as text, as missing, or as numbers in the ways that people write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesnb.data.labels import MISSING_CODES
from bayesnb.files.options import ReadOptions

_SPACES = " \u00a0\u202f\u2009'\u2019"

# The full-width signs, and Arabic's decimal mark and thousands separator.
_SIGNS = str.maketrans("\uff0e\uff0c\uff0d\uff0b\uff25\uff45\u066b\u066c", ".,-+Ee. ")
PLAIN_NA = frozenset({"", "?"})
_WORD_NA = frozenset(
    {"NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[-+\u2212]?{digits}(?:[eE][-+]?[0-9]+)?$".replace(r"\u2212", "\u2212")


NUMBER_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_ANY_NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))


def in_ascii_digits(text: str) -> str:
    """A number in the digits of any script, in 0 to 9. Other text, such as 10², is unchanged."""
    if text.isascii():
        return text
    plain = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text).translate(_SIGNS)
    return plain if _ANY_NUMBER.match(plain) else text


def is_number(text: str) -> bool:
    return bool(_ANY_NUMBER.match(in_ascii_digits(text)))


def as_printed(numbers: pa.StringArray, decimal: str) -> pa.StringArray:
    """Numbers with this decimal mark, as a program would print them."""
    thousands = "," if decimal == "." else "."
    digits = pc.replace_substring_regex(numbers, f"[{thousands}{_SPACES}]", "")
    return pc.replace_substring(pc.replace_substring(digits, decimal, "."), "\u2212", "-")


@dataclass(frozen=True)
class NaValues:
    """The cells that mean "missing". Among levels fewer do: '-' and 'None' are fine names for one."""

    among_levels: frozenset[str]
    among_numbers: frozenset[str]
    given: frozenset[str]

    @classmethod
    def from_options(cls, options: ReadOptions, typed: bool) -> "NaValues":
        """A `typed` format has gaps of its own, so there the string 'NA' is a level like any other."""
        given, kept = frozenset(options.missing), frozenset(options.not_missing)
        among_levels = (PLAIN_NA | given | (frozenset() if typed else _WORD_NA)) - kept
        return cls(among_levels, (among_levels | _WORD_NA | MISSING_CODES) - kept, given)


def mixed_cells(text: Sequence[str | None], is_number: Sequence[bool]) -> pa.StructArray:
    """A column in which the file stores some cells as numbers. Their text is as a program prints them."""
    fields = [pa.array(text, pa.string()), pa.array(is_number, pa.bool_())]
    return pa.StructArray.from_arrays(fields, ["text", "is_number"])


def shown(cells: pa.Array) -> pa.Array:
    """Strings or numbers, from a column of any kind."""
    return cells.field("text") if pa.types.is_struct(cells.type) else cells


class ColumnChunk:
    """Views of an Arrow array, each computed at most once and only if asked for."""

    def __init__(self, raw: pa.Array, na_values: NaValues) -> None:
        self.raw = shown(raw)
        self.is_numeric = not pa.types.is_string(self.raw.type)
        self._stored_as_number = raw.field("is_number") if pa.types.is_struct(raw.type) else None
        self._na_values = na_values

    @cached_property
    def text(self) -> pa.StringArray:
        """Each cell trimmed, with accents in one form."""
        if self._bare_numbers is not None and not self.is_numeric:
            return self.raw
        if pa.types.is_floating(self.raw.type):
            return pc.if_else(pc.is_nan(self.raw), None, self.raw).cast(pa.string())
        text = pc.utf8_trim(self.raw.cast(pa.string()), " \t\r\n\0\u00a0\u3000\ufeff")
        return _beyond_ascii(partial(unicodedata.normalize, "NFC"), text)

    @cached_property
    def values(self) -> pa.StringArray:
        """The text, null where it is a mark that means missing among numbers."""
        if self._bare_numbers is not None:
            return self.text
        return pc.if_else(is_in(self.text, self._na_values.among_numbers), None, self.text)

    @cached_property
    def digits(self) -> pa.StringArray:
        """The values, with each number in the digits 0 to 9."""
        return self.values if self._bare_numbers is not None else _beyond_ascii(in_ascii_digits, self.values)

    def written(self, numbers: pa.StringArray) -> pa.StringArray:
        """`numbers` where somebody wrote them out. One that is stored as a number has no decimal mark."""
        return (
            numbers if self._stored_as_number is None else pc.if_else(self._stored_as_number, None, numbers)
        )

    @cached_property
    def na_counts(self) -> Counter[str]:
        """How often each such mark occurs."""
        if self._bare_numbers is not None or self.values.null_count == self.text.null_count:
            return Counter()
        return tally(self.text.filter(pc.is_null(self.values)))

    @cached_property
    def plain_numbers(self) -> NDArray[np.float64] | None:
        """The cells as floats, if each is missing or a number as a program would print it."""
        return _cast(self.digits) if self._bare_numbers is None else self._bare_numbers

    @cached_property
    def _bare_numbers(self) -> NDArray[np.float64] | None:
        """The usual case in large files, and the fast one: nothing to trim and no marks."""
        return None if self._na_values.given else _cast(self.raw)

    def as_typed(self) -> pd.api.extensions.ExtensionArray:
        """The cells untouched, to be copied to an output."""
        return pd.arrays.ArrowExtensionArray(self.raw)

    def numbers(self, decimal: str) -> NDArray[np.float64]:
        """The cells, which must all be numbers with this decimal mark, as floats."""
        numbers = self.plain_numbers if decimal == "." or self.is_numeric else None
        if numbers is None:
            printed = pc.coalesce(as_printed(self.written(self.digits), decimal), self.digits)
            numbers = printed.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not self._na_values.given:
            return numbers
        # --missing -999 also means -999.0.
        given = pa.array(sorted(self._na_values.given), pa.string())
        codes = given.filter(pc.match_substring_regex(given, r"^-?[0-9]+(\.[0-9]*)?$")).cast(pa.float64())
        return np.where(np.isin(numbers, codes.to_numpy()), np.nan, numbers)


def _beyond_ascii(change: Callable[[str], str], text: pa.StringArray) -> pa.StringArray:
    """Apply to each distinct value a change that does nothing to ASCII."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    encoded = text.dictionary_encode()
    return pa.array(list(map(change, encoded.dictionary.to_pylist())), pa.string()).take(encoded.indices)


def _cast(cells: pa.Array) -> NDArray[np.float64] | None:
    try:
        # A cast that fails is slow, so try a few cells first.
        cells[:50].cast(pa.float64(), safe=False)
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    # Arrow reads 'nan' and 'inf' as numbers; here the first is a mark and the second a word.
    spelled_out = np.count_nonzero(np.isfinite(numbers)) + cells.null_count < len(cells)
    return None if spelled_out and pa.types.is_string(cells.type) else numbers


def is_in(text: pa.StringArray, values: frozenset[str]) -> pa.BooleanArray:
    return pc.is_in(text, pa.array(values, pa.string()))


def tally(text: pa.StringArray) -> Counter[str]:
    """Count the values that are not null, in order of appearance."""
    values, counts = pc.value_counts(text.drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
