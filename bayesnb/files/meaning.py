"""What a column is, when nobody has said: numbers, levels, dates, or nothing to learn from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice

from bayesnb.data.identifiers import ENOUGH, IDENTIFIER_NAME, hardly_repeat
from bayesnb.files.dates import dating_of
from bayesnb.files.numbers import stray_word_error
from bayesnb.files.options import MAX_LEVELS
from bayesnb.files.profile import Profile
from bayesnb.files.reading import Kind
from bayesnb.files.wording import flag
from bayesnb.messages import listing, quote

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
    return bool(only_words) and _mostly(_DATE, profile.words) and dating_of(tuple(profile.words)).is_clear


def _reason_to_leave_out(name: str, profile: Profile) -> str | None:
    if not profile.words:
        if profile.whole and _mostly(_PACKED_DATE, profile.first_numbers):
            return f"it looks like dates ({listing(profile.first_numbers[:2])})"
        return _numbered_rows(name, profile)
    if _has_stray_words(profile):
        raise stray_word_error(name, profile)
    examples = listing(islice(profile.words, 2))
    if _mostly(_DATE, profile.words):
        if fault := dating_of(tuple(profile.words)).fault:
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


def _mostly(pattern: re.Pattern[str], words: Iterable[str]) -> bool:
    matches = [bool(pattern.fullmatch(word)) for word in islice(words, 100)]
    return sum(matches) >= 0.8 * len(matches)


def _rarely_repeats(values: list[str]) -> bool:
    return len(values) >= ENOUGH and len(set(values)) >= 0.85 * len(values)
