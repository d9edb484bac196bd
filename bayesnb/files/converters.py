"""How each column's cells become values: decimal marks, missing values, levels, labels and dates."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.data.identifiers import hardly_repeat
from bayesnb.data.labels import codes_among
from bayesnb.data.spellings import match_levels
from bayesnb.files.cells import PLAIN_NA, ColumnChunk, NaValues, is_in
from bayesnb.files.dates import ISO_LAYOUT, read_dates, single_layout
from bayesnb.files.options import MAX_CLASSES, MAX_LEVELS, ReadOptions
from bayesnb.files.profile import Kind, Profile, describe_stray_word, infer_kind
from bayesnb.files.source import RawTable
from bayesnb.files.wording import flag, folded
from bayesnb.messages import listing, quote

# This pandas' own dtype for text. Before pandas 3, asking for "str" would spell out each missing cell.
STRINGS = pd.Series([""]).dtype
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SENTINELS = (-999, -9999, -99999)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TYPEWRITER = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_FRACTION = re.compile(r"[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Converter:
    """How one column is read."""

    kind: Kind
    decimal: str = "."
    # The rest is for columns that are not parsed as numbers.
    missing: frozenset[str] = frozenset({""})
    replace: Mapping[str, Hashable] = field(default_factory=dict)
    dtype: Any = STRINGS
    placeholders: tuple[str, ...] = ()  # what is missing in this column alone, for a model to remember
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


@dataclass(frozen=True)
class ConverterRules:
    """Chooses each column's converter from its profile. Every doubt goes into `notes`."""

    source: RawTable
    options: ReadOptions
    na_values: NaValues
    known_levels: Mapping[str, Sequence[Hashable]]  # a fitted model's
    notes: list[str] = field(default_factory=list)

    def choose(
        self, kinds: Mapping[str, Kind | None], profiles: Mapping[str, Profile]
    ) -> dict[str, Converter]:
        """A converter for each column that is not left out. A kind that is `None` is inferred."""
        converters, numeric = {}, {}
        for name, given in kinds.items():
            match given or self._infer(name, profiles[name]):
                case Kind.TEXT:
                    converters[name] = Converter(Kind.TEXT, missing=self.na_values.given | {""})
                case Kind.NUMBER:
                    numeric[name] = profiles[name]
                case Kind.DATE:
                    converters[name] = self._dates(name, profiles[name])
                case Kind.LABEL:
                    converters[name] = self._labels(name, profiles[name])
                case Kind.LEVEL:
                    converters[name] = self._levels(name, profiles[name])
        converters |= self._numbers(numeric)
        if all(converter.kind is Kind.LABEL for converter in converters.values()):
            raise ValueError(" ".join(["No column is left to predict from.", *self.notes]))
        return {name: converters[name] for name in kinds if name in converters}

    def _infer(self, name: str, profile: Profile) -> Kind | None:
        """Declared levels are levels, unless they only name the rows."""
        repeats = name in self.source.ordered or not hardly_repeat(len(profile.words), profile.num_words)
        if name in self.source.declared_levels and repeats:
            return Kind.LEVEL
        return infer_kind(name, profile, name in self.source.unnamed, self.notes)

    def _dates(self, name: str, profile: Profile) -> Converter:
        known = _entry(self.options.usual.placeholders, name) or ()
        usual = _entry(self.options.usual.layouts, name)
        words = [word for word in profile.words if word not in known]
        (layout,), unparsed, _ = single_layout(name, words, usual, self.source.layouts.get(name))
        if unparsed:
            self.notes.append(f"Column {quote(name)}: read {listing(unparsed)} as missing, not as a date.")
        if usual and ISO_LAYOUT != layout != usual:
            self.notes.append(f"Column {quote(name)}: its dates fit {layout}, and not {usual}.")
        missing, zone = frozenset({*known, *unparsed}), self.source.zones.get(name)
        return Converter(Kind.DATE, missing=missing, placeholders=unparsed, layout=layout, zone=zone)

    def _numbers(self, profiles: Mapping[str, Profile]) -> dict[str, Converter]:
        """These are decided together, as one column may show another's notation."""
        shown = {mark for profile in profiles.values() for mark in profile.needs}
        converters = {name: self._number(name, profile, shown) for name, profile in profiles.items()}
        lows = {name: f"{own.low:.0f}" for name, own in profiles.items() if own.low in _SENTINELS}
        if odd := [name for name, low in lows.items() if low not in self.na_values.given]:
            low = lows[odd[0]]
            self.notes.append(
                f"Read {low} in {listing(odd)} as a number. If it means no value, pass --missing {low}."
            )
        found = {mark for profile in profiles.values() for mark in profile.na_counts}
        if unusual := found - PLAIN_NA - self.na_values.given:
            self.notes.append(f"Read {listing(sorted(unusual))} among numbers as missing.")
        return converters

    def _number(self, name: str, profile: Profile, shown: set[str]) -> Converter:
        if profile.infinite:
            raise ValueError(
                f"Column {quote(name)} has {profile.infinite}, and infinity has no density. Correct it, or "
                f"pass {flag('--missing', profile.infinite.text)} if it means no value."
            )
        if not profile.words:
            return Converter(Kind.NUMBER, self._decimal_mark(name, profile, shown))
        if not profile.num_numbers and all(word.lower() in _TRUTH for word in profile.words):
            truth = {word: _TRUTH[word.lower()] for word in profile.words}
            return Converter(
                Kind.NUMBER, missing=self.na_values.among_numbers, replace=truth, dtype="float64"
            )
        raise ValueError(
            f"Column {quote(name)} must hold numbers, but has {describe_stray_word(name, profile)}."
        )

    def _decimal_mark(self, name: str, profile: Profile, shown: set[str]) -> str:
        """`shown` are the decimal marks that the file's columns leave in no doubt."""
        given, usual, semicolons = self.options.decimal, self.options.usual, self.source.semicolons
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
                self.notes.append(
                    f"{column}: read {example} with a decimal comma. For levels, pass {levels}."
                )
            return mark
        if given or not profile.ambiguous:
            return given or "."

        # That leaves numbers like 1,234 and 1.234, which the two notations put a thousand times apart.
        # Another separator than in training means another program, whose thousands may differ too.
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
        self.notes.append(
            f"{column}: read the mark in {profile.ambiguous} as {role}. If not, pass --decimal {other}"
        )
        return mark

    def _labels(self, name: str, profile: Profile) -> Converter:
        """Labels that are all plain integers stay integers, so that 10 sorts after 9."""
        _refuse_measurements(name, profile)
        levels = self.source.declared_levels.get(name)
        if levels is not None and name in self.source.ordered:
            return replace(self._declared(name), kind=Kind.LABEL)
        declared = () if levels is None else levels.cast(pa.string()).to_pylist()
        converter = replace(self._learned(name, profile, declared), kind=Kind.LABEL)
        found = (profile.words.keys() | profile.na_counts.keys()) - converter.missing
        if codes := sorted(set(codes_among(found)) & self.na_values.among_numbers - set(declared)):
            self.notes.append(
                f"The target {quote(name)}: read {listing(codes)} as no label. "
                f"If it is a class, pass {flag('--not-missing', codes[0])}."
            )
            found = found - set(codes)
            converter = replace(converter, missing=converter.missing | set(codes), placeholders=tuple(codes))
        if not found:
            raise ValueError(f"The target {quote(name)} has no labels. Name another column with --target.")
        if name in found and len(found) > 2:
            self.notes.append(
                f"{quote(name)} is one of its own labels. If the header repeats, delete the copy."
            )
        if not converter.replace and all(map(_INTEGER.fullmatch, found)):
            return replace(converter, dtype=pd.Int64Dtype())
        return converter

    def _levels(self, name: str, profile: Profile) -> Converter:
        if name in self.known_levels:
            return self._matched(name, profile, self.known_levels[name])
        return self._declared(name) if name in self.source.declared_levels else self._learned(name, profile)

    def _learned(self, name: str, profile: Profile, declared: Sequence[str] = ()) -> Converter:
        """For a column whose levels are whatever it holds."""
        refuse_too_many(name, profile, Kind.LEVEL)
        missing = self._missing(name, profile, declared)
        return Converter(Kind.LEVEL, missing=missing, replace=self._spellings(name, profile, missing))

    def _declared(self, name: str) -> Converter:
        """For a column whose levels the file lists. Those that are numbers stay numbers."""
        levels = self.source.declared_levels[name]
        cells = ColumnChunk(levels, self.na_values)
        spelled = cells.text.to_pylist()
        kept = dict(zip(spelled, levels.to_pylist() if cells.is_numeric else spelled, strict=True))
        kept = {text: level for text, level in kept.items() if text not in {None, *self.na_values.given}}
        dtype = pd.CategoricalDtype(list(kept.values()), name in self.source.ordered)
        return Converter(Kind.LEVEL, missing=self.na_values.given, replace=kept, dtype=dtype)

    def _matched(self, name: str, profile: Profile, levels: Sequence[Hashable]) -> Converter:
        """For a column that is read by a model's levels, which need not be strings."""
        words = [*profile.words, *profile.na_counts]
        matches = {
            word: levels[at] for word, at in zip(words, match_levels(words, levels), strict=True) if at >= 0
        }
        loose = defaultdict(list)
        for level in levels:
            loose[_spelling(str(level))].append(level)
        for word in words:
            if word in matches or len(near := loose[_spelling(word)]) != 1:
                continue
            if self.options.merge_spellings or word == str(near[0]):
                matches[word] = near[0]
            else:
                self.notes.append(
                    f"Column {quote(name)} has {quote(word)}, which is not the model's {quote(near[0])}. "
                    "--merge-spellings reads them as one."
                )
        placeholders = _entry(self.options.usual.placeholders, name) or ()
        missing = self._missing(name, profile, list(map(str, levels))).union(placeholders)
        dtype = STRINGS if all(isinstance(level, str) for level in levels) else object
        return Converter(Kind.LEVEL, missing=missing, replace=matches, dtype=dtype)

    def _missing(self, name: str, profile: Profile, levels: Sequence[str]) -> frozenset[str]:
        missing = self.na_values.among_levels - (set(levels) - self.na_values.given)
        if doubtful := sorted((missing & profile.na_counts.keys()) - PLAIN_NA - self.na_values.given):
            self.notes.append(
                f"Column {quote(name)}: read {listing(doubtful)} as missing. "
                f"If it is a real level, pass {flag('--not-missing', doubtful[0])}."
            )
        return missing

    def _spellings(self, name: str, profile: Profile, missing: frozenset[str]) -> dict[str, str]:
        """From each rarer spelling of a level to its commonest, if the user wants them merged."""
        groups = defaultdict(list)
        for word, _ in (profile.words + profile.na_counts).most_common():
            if word not in missing:
                groups[_spelling(word)].append(word)
        variants = [group for group in groups.values() if len(group) > 1]
        if self.options.merge_spellings:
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


def _entry(by_column: Mapping[str, Any], name: str) -> Any:
    """Names match a model's in any letter case."""
    return by_column.get(name) or {folded(own): value for own, value in by_column.items()}.get(folded(name))
