"""Deciding how columns of levels and labels are read: marks for missing, spellings and limits."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from bayesnb.data.placeholders import codes_among
from bayesnb.data.spellings import match_levels
from bayesnb.files.cells import PLAIN_MARKS, ColumnChunk, Marks
from bayesnb.files.options import MAX_CLASSES, MAX_LEVELS
from bayesnb.files.profile import Profile
from bayesnb.files.reading import STRINGS, Kind, Reading
from bayesnb.files.wording import flag, folded
from bayesnb.messages import listing, quote

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TYPEWRITER = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_FRACTION = re.compile(r"[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class LevelRules:
    marks: Marks
    merge_spellings: bool
    notes: list[str]

    def learn(self, name: str, profile: Profile, declared: Sequence[str] = ()) -> Reading:
        """Read a column whose levels are whatever it holds."""
        refuse_too_many(name, profile, Kind.LEVEL)
        missing = self._missing(name, profile, declared)
        return Reading(Kind.LEVEL, missing=missing, replace=self._spellings(name, profile, missing))

    def labels(self, name: str, profile: Profile, levels: pa.Array | None, ordered: bool) -> Reading:
        """Read the target. Labels that are all plain integers stay integers, so that 10 sorts after 9."""
        refuse_too_many(name, profile, Kind.LABEL)
        _refuse_measurements(name, profile)
        if ordered and levels is not None:
            return replace(self.declared(levels, ordered), kind=Kind.LABEL)
        declared = () if levels is None else levels.cast(pa.string()).to_pylist()
        reading = replace(self.learn(name, profile, declared), kind=Kind.LABEL)
        found = (profile.words.keys() | profile.marks.keys()) - reading.missing
        if codes := sorted(set(codes_among(found)) & self.marks.among_numbers - set(declared)):
            self.notes.append(
                f"The target {quote(name)}: read {listing(codes)} as no label. "
                f"If it is a class, pass {flag('--not-missing', codes[0])}."
            )
            found = found - set(codes)
            reading = replace(reading, missing=reading.missing | set(codes))
        if not found:
            raise ValueError(f"The target {quote(name)} has no labels. Name another column with --target.")
        if name in found and len(found) > 2:
            self.notes.append(
                f"{quote(name)} is one of its own labels. If the header repeats, delete the copy."
            )
        if not reading.replace and all(map(_INTEGER.fullmatch, found)):
            return replace(reading, dtype=pd.Int64Dtype())
        return reading

    def declared(self, levels: pa.Array, ordered: bool = False) -> Reading:
        """Read a column whose levels the file lists. Those that are numbers stay numbers."""
        cells = ColumnChunk(levels, self.marks)
        spelled = cells.text.to_pylist()
        kept = dict(zip(spelled, levels.to_pylist() if cells.is_numeric else spelled, strict=True))
        kept = {text: level for text, level in kept.items() if text not in {None, *self.marks.given}}
        dtype = pd.CategoricalDtype(list(kept.values()), ordered)
        return Reading(Kind.LEVEL, missing=self.marks.given, replace=kept, dtype=dtype)

    def match(self, name: str, profile: Profile, levels: Sequence[Hashable]) -> Reading:
        """Read a column by a model's levels, which need not be strings."""
        words = [*profile.words, *profile.marks]
        matches = {
            word: levels[at] for word, at in zip(words, match_levels(words, levels), strict=True) if at >= 0
        }
        loose = defaultdict(list)
        for level in levels:
            loose[_spelling(str(level))].append(level)
        for word in words:
            if word in matches or len(near := loose[_spelling(word)]) != 1:
                continue
            if self.merge_spellings or word == str(near[0]):
                matches[word] = near[0]
            else:
                self.notes.append(
                    f"Column {quote(name)} has {quote(word)}, which is not the model's {quote(near[0])}. "
                    "--merge-spellings reads them as one."
                )
        missing = self._missing(name, profile, list(map(str, levels)))
        dtype = STRINGS if all(isinstance(level, str) for level in levels) else object
        return Reading(Kind.LEVEL, missing=missing, replace=matches, dtype=dtype)

    def _missing(self, name: str, profile: Profile, levels: Sequence[str]) -> frozenset[str]:
        missing = self.marks.among_levels - (set(levels) - self.marks.given)
        if doubtful := sorted((missing & profile.marks.keys()) - PLAIN_MARKS - self.marks.given):
            self.notes.append(
                f"Column {quote(name)}: read {listing(doubtful)} as missing. "
                f"If it is a real level, pass {flag('--not-missing', doubtful[0])}."
            )
        return missing

    def _spellings(self, name: str, profile: Profile, missing: frozenset[str]) -> dict[str, str]:
        """From each rarer spelling of a level to its commonest, if the user wants them merged."""
        groups = defaultdict(list)
        for word, _ in (profile.words + profile.marks).most_common():
            if word not in missing:
                groups[_spelling(word)].append(word)
        variants = [group for group in groups.values() if len(group) > 1]
        if self.merge_spellings:
            return {word: group[0] for group in variants for word in group[1:]}
        if variants:
            self.notes.append(
                f"Column {quote(name)} has levels that differ only by case or spelling, such as "
                f"{listing(variants[0])}. They are kept apart; --merge-spellings reads them as one."
            )
        return {}


def refuse_too_many(name: str, profile: Profile, kind: Kind | None) -> None:
    if kind is Kind.LABEL and len(profile.words) > MAX_CLASSES:
        raise ValueError(
            f"The target {quote(name)} has more than {MAX_CLASSES:,} distinct values, the limit on classes. "
            "Name a column of class labels with --target."
        )
    if kind is Kind.LEVEL and len(profile.words) > MAX_LEVELS:
        raise ValueError(
            f"Column {quote(name)} has more than {MAX_LEVELS:,} distinct values, the limit on levels. "
            f"Leave it out with {flag('--ignore', name)}, or read its words with {flag('--text', name)}."
        )


def _refuse_measurements(name: str, profile: Profile) -> None:
    distinct = len(profile.words)
    fractions = sum(map(bool, map(_FRACTION.fullmatch, profile.words)))
    if distinct > 20 and (2 * fractions > distinct or distinct > 0.6 * profile.num_words):
        raise ValueError(
            f"The target {quote(name)} has {distinct:,} distinct values in {profile.num_words:,} rows "
            f"({listing(profile.words, 3)}): measurements or identifiers, not classes. "
            "Name a column of class labels with --target, or group the values first."
        )


def _spelling(word: str) -> str:
    """What 'Red', 'red.' and '"RED"' have in common, and '1' and '1.0'."""
    bare = re.sub(r"""^(['"])(.+)\1$""", r"\2", folded(word).translate(_TYPEWRITER))
    return re.sub(r"(?<=[0-9])\.0+$|(?<=\w)\.$", "", bare)
