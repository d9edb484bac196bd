"""Facts about a column, gathered chunk by chunk in bounded memory, and the kind of column that they show."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesnb.data.identifiers import ENOUGH, IDENTIFIER_NAME, Tally, hardly_repeat
from bayesnb.files.cells import NUMBER_PATTERNS, ColumnChunk, as_printed, is_number, tally
from bayesnb.files.dates import infer_layouts
from bayesnb.files.options import MAX_LEVELS
from bayesnb.files.wording import flag
from bayesnb.messages import listing, quote

_SAMPLE_SIZE = 200

# Zero-padded numbers with more distinct values than this are more often amounts than codes.
_FEW_CODES = 50
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m|z|utc|[-+]\d\d(?::?\d\d)?)?"
_DAY = (
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
    rf"|\d\d?\.?[- ]{_MONTH}[-, ]+\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
)
_DATE = re.compile(rf"(?:{_DAY})(?:[t ]{_TIME})?|{_TIME}", re.IGNORECASE)
_PACKED_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_AMOUNT = re.compile(
    r"[-(]?[$€£¥] ?-?[\d.,]+\)?|\([\d.,]+\)|[\d.,]+-|-?\d[\d.,]*(?: ?[%$€£¥°]| [^\W\d]{1,4})"
)
_CODE_NAME = re.compile(rf"{IDENTIFIER_NAME.pattern}|(?i:(^|[\W_])(zip|(zip|post)?code))$")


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
    na_counts: Counter[str] = field(default_factory=Counter)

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
        self.na_counts += cells.na_counts
        if not self.seeks_numbers:
            self._add_words(cells.values)
        elif cells.plain_numbers is None:
            self._add_mixture(cells)
        else:
            self._add_plain_numbers(cells, cells.plain_numbers)
        self.num_rows += len(cells.raw)

    def occurrences(self, word: str) -> int:
        return self.words[word] + self.na_counts[word]

    def _add_words(self, words: pa.StringArray) -> None:
        self.num_words += len(words) - words.null_count
        self.first_word = self.first_word or self._first(words, pc.is_valid(words))
        if len(self.words) <= MAX_LEVELS:
            self.words.update(tally(words))

    def _add_mixture(self, cells: ColumnChunk) -> None:
        values = cells.digits
        encoded = values.dictionary_encode()
        fits = [pc.match_substring_regex(encoded.dictionary, pattern) for pattern in NUMBER_PATTERNS.values()]
        numeric = pc.or_(*fits).take(encoded.indices)
        self._add_words(pc.if_else(numeric, None, values))
        numbers = pc.if_else(numeric, values, None)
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


class Kind(Enum):
    NUMBER = "number"
    LEVEL = "level"
    LABEL = "label"
    TEXT = "text"
    DATE = "date"


def infer_kind(name: str, profile: Profile, unnamed: bool, notes: list[str]) -> Kind | None:
    """The kind of a column, or `None` to leave it out. Every doubt goes into `notes`."""
    column = f"column {quote(name)}"
    keep = flag("--categorical" if profile.words else "--numeric", name)
    if not (profile.num_numbers or profile.num_words):
        notes += [] if unnamed else [f"Left out {column}: it has no values."]
        return None
    if not unnamed and _holds_dates(profile):
        notes.append(
            f"Read {column} as dates, by hour, weekday and month. {flag('--ignore', name)} leaves it out."
        )
        return Kind.DATE
    if reason := "it has no name" if unnamed else _reason_to_leave_out(name, profile):
        prose = any(" " in word for word in islice(profile.words, ENOUGH)) and "text" in reason
        words = f", {flag('--text', name)} reads its words" if prose else ""
        words += f", {flag('--date', name)} reads them" * reason.startswith("it looks like dates")
        notes.append(f"Left out {column}: {reason}. {keep} keeps it{words}.")
        return None
    if profile.words:
        if profile.num_numbers or _mostly(_AMOUNT, profile.words):
            examples = listing([*profile.first_numbers[:1], *islice(profile.words, 2)])
            notes.append(
                f"Read {column} as levels, as not all its values are bare numbers ({examples}). Remove any "
                f"units, or name a word that means no value with --missing; {keep} silences this note."
            )
        return Kind.LEVEL
    if profile.whole and profile.leading_zero:
        zero = f"the leading zero of {profile.leading_zero}"
        if len(set(profile.first_numbers)) <= _FEW_CODES:
            notes.append(f"Read {column} as codes because of {zero}. For numbers, pass {keep}.")
            return Kind.LEVEL
        notes.append(
            f"Read {column} as numbers despite {zero}. For codes, pass {flag('--categorical', name)}."
        )
    elif profile.whole and profile.low >= 10_000 and _rarely_repeats(profile.first_numbers):
        notes.append(
            f"Read {column} as numbers. If values like {listing(profile.first_numbers[:2])} are "
            f"identifiers or dates, pass {flag('--ignore', name)}."
        )
    elif profile.whole and _CODE_NAME.search(name):
        notes.append(f"Read {column} as numbers. If they are codes, pass {flag('--categorical', name)}.")
    return Kind.NUMBER


def _holds_dates(profile: Profile) -> bool:
    only_words = profile.words and not profile.num_numbers
    return bool(only_words) and _mostly(_DATE, profile.words) and infer_layouts(tuple(profile.words)).is_clear


def _reason_to_leave_out(name: str, profile: Profile) -> str | None:
    if not profile.words:
        if profile.whole and _mostly(_PACKED_DATE, profile.first_numbers):
            return f"it looks like dates ({listing(profile.first_numbers[:2])})"
        return _numbered_rows(name, profile)
    if _has_stray_words(profile):
        raise ValueError(
            f"Column {quote(name)} is mostly numbers, but has {describe_stray_word(name, profile)}; or read "
            f"it as levels with {flag('--categorical', name)}, or leave it out with {flag('--ignore', name)}."
        )
    examples = listing(islice(profile.words, 2))
    if _mostly(_DATE, profile.words):
        if fault := infer_layouts(tuple(profile.words)).fault:
            examples = listing(dict.fromkeys([next(iter(profile.words)), fault]))
        return f"its dates or times ({examples}) do not all have one clear layout, such as 2026-03-31"
    distinct = len(profile.words)
    if distinct > MAX_LEVELS or hardly_repeat(distinct, profile.num_words):
        if _mostly(_AMOUNT, profile.words):
            return f"its numbers carry units or signs ({examples}), which have to be removed in the file"
        return f"its values rarely repeat ({examples}), like identifiers or free text"
    return None


def _numbered_rows(name: str, profile: Profile) -> str | None:
    tally = profile.tally
    padded = profile.whole and profile.leading_zero and hardly_repeat(tally.distinct, tally.count)
    if padded or tally.identifies(name):
        return f"it looks like row numbers or identifiers ({listing(profile.first_numbers[:2])})"
    return None


def _has_stray_words(profile: Profile) -> bool:
    """Whether the words are slips in a column of numbers, rather than levels such as 2, 4 and 'more'."""
    numbers = profile.first_numbers
    fractions = any("." in number or "," in number for number in numbers)
    if fractions and _mostly(_AMOUNT, profile.words):
        return True
    if profile.num_numbers <= profile.num_words:
        return False
    few_words = len(profile.words) <= 5 or 10 * profile.num_words <= profile.num_numbers
    return profile.num_words == 1 or (few_words and (fractions or len(set(numbers)) > 12))


def describe_stray_word(name: str, profile: Profile) -> str:
    word = profile.first_word
    assert word is not None
    others = f" (also {listing(list(profile.words)[1:], 3)})" if len(profile.words) > 1 else ""
    remedy = "Correct it"
    if word.text == name:
        remedy = "If the header repeats there, delete the copy. Otherwise correct the cell"
    elif profile.num_words == 1 and word.row in (1, profile.num_rows):
        top = "names, drop --no-header" if name.isdigit() else "units, delete it"
        cause = top if word.row == 1 else "totals, delete it"
        remedy = f"If that row holds {cause}. Otherwise correct the cell"
    return f"{word}{others}. {remedy}, or pass {flag('--missing', word.text)} if it means no value"


def _mostly(pattern: re.Pattern[str], words: Iterable[str]) -> bool:
    matches = [bool(pattern.fullmatch(word)) for word in islice(words, 100)]
    return sum(matches) >= 0.8 * len(matches)


def _rarely_repeats(values: list[str]) -> bool:
    return len(values) >= ENOUGH and len(set(values)) >= 0.85 * len(values)


def units_notes(first_row: Mapping[str, object], profiles: Mapping[str, Profile]) -> list[str]:
    """A row of units has no number in it, and stands out in columns that otherwise repeat or hold numbers."""
    cells = {name: str(cell).strip() for name in profiles if (cell := first_row[name]) is not None}
    filled = {name: cell for name, cell in cells.items() if cell}
    numbers = ((profiles[name], cell) for name, cell in filled.items() if is_number(cell))
    if any(profile.num_numbers or profile.words[cell] > 1 for profile, cell in numbers):
        return []
    alone = [name for name, cell in filled.items() if profiles[name].occurrences(cell) == 1]
    if 2 * len(alone) <= len(filled) or not any(_is_regular(profiles[name]) for name in alone):
        return []
    return [
        f"The first row has {listing(filled.values())} in it. If it is a row of units or types, delete it."
    ]


def _is_regular(profile: Profile) -> bool:
    """Whether a value that occurs once is odd here: the others are numbers, or occur twice on average."""
    return profile.num_numbers >= 10 or 0 < 2 * (len(profile.words) - 1) < profile.num_words
