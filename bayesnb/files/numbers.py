"""Deciding how columns of numbers are read: the decimal mark, stray words and marks for missing."""

from __future__ import annotations

from collections.abc import Mapping

from bayesnb.files.cells import PLAIN_MARKS, Marks
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Profile
from bayesnb.files.reading import Kind, Reading
from bayesnb.files.wording import flag
from bayesnb.messages import listing, quote

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SENTINELS = (-999, -9999, -99999)


def read_numbers(
    profiles: Mapping[str, Profile], options: ReadOptions, semicolons: bool, marks: Marks, notes: list[str]
) -> dict[str, Reading]:
    """A reading for each numeric column. They are decided together, as one may show another's notation."""
    shown = {mark for profile in profiles.values() for mark in profile.needs}
    readings = {}
    for name, profile in profiles.items():
        if profile.infinite:
            raise ValueError(
                f"Column {quote(name)} has {profile.infinite}, and infinity has no density. Correct it, or "
                f"pass {flag('--missing', profile.infinite.text)} if it means no value."
            )
        if not profile.words:
            readings[name] = Reading(
                Kind.NUMBER, _decimal_mark(name, profile, options, shown, semicolons, notes)
            )
        elif not profile.num_numbers and all(word.lower() in _TRUTH for word in profile.words):
            truth = {word: _TRUTH[word.lower()] for word in profile.words}
            readings[name] = Reading(Kind.NUMBER, missing=marks.among_numbers, replace=truth, dtype="float64")
        else:
            raise ValueError(f"Column {quote(name)} must hold numbers, but has {_stray_word(name, profile)}.")
    if odd := [name for name, profile in profiles.items() if _has_sentinel(profile, marks)]:
        mark = f"{profiles[odd[0]].low:.0f}"
        notes.append(
            f"Read {mark} in {listing(odd)} as a number. If it means no value, pass --missing {mark}."
        )
    unusual = {mark for profile in profiles.values() for mark in profile.marks} - PLAIN_MARKS - marks.given
    if unusual:
        notes.append(f"Read {listing(sorted(unusual))} among numbers as missing.")
    return readings


def _has_sentinel(profile: Profile, marks: Marks) -> bool:
    return profile.low in _SENTINELS and f"{profile.low:.0f}" not in marks.given


def stray_word_error(name: str, profile: Profile) -> ValueError:
    return ValueError(
        f"Column {quote(name)} is mostly numbers, but has {_stray_word(name, profile)}; or read it "
        f"as levels with {flag('--categorical', name)}, or leave it out with {flag('--ignore', name)}."
    )


def _stray_word(name: str, profile: Profile) -> str:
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


def _decimal_mark(
    name: str, profile: Profile, options: ReadOptions, shown: set[str], semicolons: bool, notes: list[str]
) -> str:
    given, usual = options.decimal, options.usual
    column, levels = f"Column {quote(name)}", flag("--categorical", name)
    if len(profile.needs) == 2:
        raise ValueError(
            f"{column} mixes a decimal point ({profile.needs['.']}) with a decimal comma "
            f"({profile.needs[',']}). Correct one of them, or pass {levels}."
        )
    for mark, example in profile.needs.items():
        if given not in (None, mark):
            raise ValueError(f"{column} has {example}, which is not a number with --decimal {given!r}.")
        if mark == "," and not (given or semicolons or usual.decimal == mark):
            notes.append(f"{column}: read {example} with a decimal comma. For levels, pass {levels}.")
        return mark
    if given or not profile.ambiguous:
        return given or "."

    # That leaves numbers like 1,234 and 1.234, which the two notations put a thousand times apart.
    # A file with another separator than in training is from another program, whose thousands may differ too.
    as_usual = semicolons == usual.semicolons or str(usual.decimal) in profile.ambiguous.text
    if usual.decimal and as_usual and len(shown) != 1:
        return usual.decimal
    has_point = "." in profile.ambiguous.text
    if has_point and "," not in shown and ("." in shown or not semicolons):
        return "."
    # Semicolons speak for a decimal comma, unless numbers like 747 beside 1,787 speak for thousands.
    if semicolons and not shown and all("," in number for number in profile.first_numbers):
        shown = {","}
    if len(shown) != 1:
        raise ValueError(
            f"{column} has {profile.ambiguous}, where the mark may be decimal or separate thousands. "
            "Name the file's decimal mark: --decimal . or --decimal ,"
        )
    (mark,) = shown
    role = "a decimal mark" if mark in profile.ambiguous.text else "a thousands separator"
    other = "," if mark == "." else "."
    notes.append(f"{column}: read the mark in {profile.ambiguous} as {role}. If not, pass --decimal {other}")
    return mark
