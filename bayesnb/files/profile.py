"""Facts about a column, gathered chunk by chunk in bounded memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesnb.data.identifiers import Tally
from bayesnb.files.cells import ColumnChunk, tally
from bayesnb.files.notation import NUMBER_PATTERNS, as_printed
from bayesnb.files.options import MAX_LEVELS
from bayesnb.messages import quote

_SAMPLE_SIZE = 200


class Example(NamedTuple):
    row: int
    text: str

    def __str__(self) -> str:
        return f"{quote(self.text)} in data row {self.row:,}"


@dataclass
class Profile:
    """What is known of a column. Past `MAX_LEVELS` distinct words, new ones are no longer recorded."""

    # False where digits are text like any other, so that every value counts as a word.
    seeks_numbers: bool
    num_rows: int = 0
    marks: Counter[str] = field(default_factory=Counter)

    words: Counter[str] = field(default_factory=Counter)
    num_words: int = 0
    first_word: Example | None = None

    num_numbers: int = 0
    first_numbers: list[str] = field(default_factory=list)
    low: float = np.inf  # of the numbers that are written without a comma
    whole: bool = True  # and written as a program prints it
    tally: Tally = field(default_factory=Tally)  # up to the first fraction
    leading_zero: Example | None = None
    infinite: Example | None = None
    # By decimal mark, a number that can be read only with it; and one whose value depends on it.
    needs: dict[str, Example] = field(default_factory=dict)
    ambiguous: Example | None = None

    def add(self, cells: ColumnChunk) -> None:
        self.marks += cells.marks
        if not self.seeks_numbers:
            self._add_words(cells.values)
        elif cells.plain_numbers is None:
            self._add_mixture(cells)
        else:
            self._add_plain_numbers(cells, cells.plain_numbers)
        self.num_rows += len(cells.raw)

    def _add_words(self, words: pa.StringArray) -> None:
        self.num_words += len(words) - words.null_count
        self.first_word = self.first_word or self._first(words, pc.is_valid(words))
        if len(self.words) <= MAX_LEVELS:
            self.words.update(tally(words))

    def _add_mixture(self, cells: ColumnChunk) -> None:
        values = cells.digits
        encoded = values.dictionary_encode()
        fits = [pc.match_substring_regex(encoded.dictionary, pattern) for pattern in NUMBER_PATTERNS.values()]
        is_number = pc.or_(*fits).take(encoded.indices)
        self._add_words(pc.if_else(is_number, None, values))
        numbers = pc.if_else(is_number, values, None)
        if numbers.null_count < len(numbers):
            self.num_numbers += len(numbers) - numbers.null_count
            self.whole = False
            integers = encoded.dictionary.filter(pc.match_substring_regex(encoded.dictionary, "^-?[0-9]+$"))
            self.low = integers.cast(pa.float64()).to_numpy().min(initial=self.low)
            self._sample(numbers)
            self._add_notation(cells.written(numbers))
            if self.tally.whole:
                mark = "," if "," in self.needs else "."
                legible = numbers.filter(pc.match_substring_regex(numbers, NUMBER_PATTERNS[mark]))
                self.tally += Tally.of_numbers(as_printed(legible, mark).cast(pa.float64()).to_numpy())

    def _add_plain_numbers(self, cells: ColumnChunk, numbers: NDArray[np.float64]) -> None:
        is_missing = np.isnan(numbers)
        present = numbers[~is_missing] if is_missing.any() else numbers
        if not present.size:
            return
        self.num_numbers += present.size
        if len(self.first_numbers) < _SAMPLE_SIZE:
            self._sample(cells.digits)
        self.whole = self.whole and bool((present == np.rint(present)).all() and np.isfinite(present).all())
        self.low = min(self.low, present.min())
        if self.tally.whole:
            self.tally += Tally.of_numbers(present)
        if cells.is_numeric:
            if np.isinf(present).any():
                self.infinite = self.infinite or self._first(cells.text, pa.array(np.isinf(numbers)))
            return
        if self.whole and not self.leading_zero:
            padded = pc.and_(pc.starts_with(cells.digits, "0"), pc.greater(pc.binary_length(cells.digits), 1))
            if pc.any(padded).as_py():
                self.leading_zero = self._first(
                    cells.digits, pc.match_substring_regex(cells.digits, "^0[0-9]+$")
                )
        if "." not in self.needs and b"." in cells.digits.buffers()[2].to_pybytes():
            # One of the first few numbers nearly always settles the matter.
            written = cells.written(cells.digits)
            self._add_notation(written[:_SAMPLE_SIZE])
            if "." not in self.needs:
                self._add_notation(written)

    def _sample(self, numbers: pa.StringArray) -> None:
        self.first_numbers += numbers.drop_null()[: _SAMPLE_SIZE - len(self.first_numbers)].to_pylist()

    def _add_notation(self, numbers: pa.StringArray) -> None:
        point, comma = (pc.match_substring_regex(numbers, NUMBER_PATTERNS[mark]) for mark in ".,")
        for mark, only in ((".", pc.and_not(point, comma)), (",", pc.and_not(comma, point))):
            if example := self._first(numbers, only):
                self.needs.setdefault(mark, example)
        either = pc.and_(pc.and_(point, comma), pc.match_substring_regex(numbers, "[.,]"))
        self.ambiguous = self.ambiguous or self._first(numbers, either)

    def _first(self, text: pa.StringArray, where: pa.BooleanArray) -> Example | None:
        position = pc.index(where, True).as_py()
        return None if position < 0 else Example(self.num_rows + position + 1, text[position].as_py())
