"""Weka's ARFF, read as Weka reads it: commas and blanks separate alike, and % starts a comment anywhere.

The Python libraries refuse much of that, and row weights too.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path

import pyarrow as pa

from bayesnb.files.header import check_width, name_columns
from bayesnb.files.options import ReadOptions
from bayesnb.files.source import RawTable, detect_encoding, in_memory, rows_per_batch
from bayesnb.files.wording import counted
from bayesnb.messages import listing, quote

_BARE = re.compile(r"""[^\x00- ,{}%'"]+""")
_TOKEN = re.compile(rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|{_BARE.pattern}|%.*|[,{{}}'"]""")
_SPECIAL = re.compile(r"""[{}%'"?]""")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|u[0-9a-fA-F]{4}|.)")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_TYPES = {
    **dict.fromkeys(("numeric", "real", "integer"), pa.float64()),  # Weka's "integer" is any number
    **dict.fromkeys(("string", "date", "relational"), pa.string()),
}
_DAY_FIELDS = {
    "y": "%Y",
    "yy": "%y",
    "M": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%d",
    "E": "%a",
    "EEEE": "%A",
}
_DATE_FIELDS = _DAY_FIELDS | {"H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "S": "%f"}


class _Sign(Enum):
    """What these characters mean outside quotes."""

    OPEN, CLOSE, COMMA, MISSING = "{", "}", ",", "?"

    def __str__(self) -> str:
        return self.value


_SIGNS = {sign.value: sign for sign in _Sign}
Token = str | _Sign
Cell = float | str | None


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str  # a key of _TYPES
    levels: tuple[str, ...] = ()
    layout: str | None = None

    @cached_property
    def zero(self) -> Cell:
        """What a sparse row holds where it says nothing."""
        return 0.0 if _TYPES[self.kind] == pa.float64() else next(iter(self.levels), None)

    @cached_property
    def _declared(self) -> frozenset[str]:
        return frozenset(self.levels)

    def read(self, token: Token) -> Cell:
        if token is _Sign.MISSING:
            return None
        if isinstance(token, _Sign):
            raise ValueError(f"{token} stands where the value of {quote(self.name)} should")
        if self.zero == 0.0:
            return _number(token, self.name)
        if self.levels and token not in self._declared:
            raise ValueError(
                f"{quote(token)} is not among the levels of {quote(self.name)}, {listing(self.levels)}. "
                "Declare it, and put a value in quotes if it holds a space, a comma or %"
            )
        return token


class _Lines:
    """The tokens of each line that has any, and the number of the last line read."""

    def __init__(self, text: Iterable[str]) -> None:
        self.number = 0
        self.text = ""
        self._remaining = enumerate(text, 1)

    def __iter__(self) -> Iterator[list[Token]]:
        for self.number, self.text in self._remaining:  # noqa: B020
            if tokens := self.tokens():
                yield tokens

    def tokens(self, commas: bool = False) -> list[Token]:
        if not commas and not _SPECIAL.search(self.text):
            return _BARE.findall(self.text)
        found = _TOKEN.findall(self.text)
        return [_token(text) for text in found if text[0] != "%" and (commas or text != ",")]

    def between_commas(self) -> list[Token]:
        """The line's tokens, with a gap for each empty cell. Weka allows none, but other programs do."""
        tokens = [_Sign.COMMA, *self.tokens(commas=True), _Sign.COMMA]
        return [
            _Sign.MISSING if token is _Sign.COMMA else token
            for before, token in pairwise(tokens)
            if token is not _Sign.COMMA or before is _Sign.COMMA
        ]


def open_table(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    file, notes = detect_encoding(path, options)
    with file.open() as (text, _):
        lines = _Lines(text)
        try:
            attributes, rest = _read_header(lines)
            rows = _read_rows(lines, rest, attributes, notes)
            types = [_TYPES[attribute.kind] for attribute in attributes] + [pa.float64()]
            blocks = []
            while block := list(islice(rows, rows_per_batch(len(types)))):
                blocks.append(list(map(pa.array, zip(*block, strict=True), types)))
        except UnicodeError:
            raise
        except ValueError as error:
            raise ValueError(f"Line {max(lines.number, 1)} is not readable ARFF: {error}.") from None

    kept = [i for i, attribute in enumerate(attributes) if attribute.kind != "relational"]
    if nested := [attribute.name for attribute in attributes if attribute.kind == "relational"]:
        notes.append(f"Left out {listing(nested)}: cells that hold tables.")
    if not kept:
        raise ValueError("The file has no column of numbers or text.")
    names, _ = name_columns([attributes[i].name for i in kept], options)
    levels = {name: attributes[i].levels for name, i in zip(names, kept, strict=True)}
    weights = None
    if any(set(columns[-1].to_pylist()) != {1} for columns in blocks):
        weights = "row weight"
        while weights in names:
            weights += "_"
        names, kept = [*names, weights], [*kept, -1]
        notes.append(f"Read the weights in braces as the column {quote(weights)}.")
    return RawTable(
        names=names,
        batches=in_memory(pa.record_batch([columns[i] for i in kept], names=names) for columns in blocks),
        notes=notes,
        typed=True,
        declared_levels={name: pa.array(declared) for name, declared in levels.items() if declared},
        layouts={name: own for name, i in zip(levels, kept, strict=False) if (own := attributes[i].layout)},
        weights=weights,
        code_page=file.code_page,
    )


def _read_header(lines: _Lines) -> tuple[list[_Attribute], list[Token]]:
    """The attributes, and whatever follows @data on its line."""
    attributes: list[_Attribute] = []
    depth = 0  # of relational attributes, whose own attributes are no columns
    for first, *rest in lines:
        keyword = str(first).lower()
        if keyword == "@data" and attributes:
            return attributes, rest
        if keyword == "@attribute":
            attribute = _read_attribute(rest, lines)
            attributes += [] if depth else [attribute]
            depth += attribute.kind == "relational"
            check_width(len(attributes), "at least ")
        elif keyword == "@end" and depth:
            depth -= 1
        elif keyword != "@relation":
            remedy = "" if attributes else ". For CSV pass --format csv"
            raise ValueError(f"{quote(str(first))} stands where @attribute should{remedy}")
    raise ValueError("the file ends before @data")


def _read_attribute(tokens: list[Token], lines: _Lines) -> _Attribute:
    start = lines.number
    while len(tokens) < 2 or (tokens[1] is _Sign.OPEN and _Sign.CLOSE not in tokens):
        more = next(iter(lines), ["@"])
        if str(more[0]).startswith("@"):
            lines.number = start
            raise ValueError(
                "an attribute needs a name, then a type or {levels}. Put a level in quotes if it holds %"
            )
        tokens = tokens + more
    name, kind = str(tokens[0]), str(tokens[1]).lower()
    if tokens[1] is not _Sign.OPEN:
        if kind not in _TYPES:
            raise ValueError(f"{quote(name)} has the unknown type {quote(kind)}. Use numeric or {{levels}}")
        is_laid_out = kind == "date" and len(tokens) > 2  # a number may be followed by its range
        return _Attribute(name, kind, layout=_as_strftime(str(tokens[2])) if is_laid_out else None)
    if not (levels := tuple(map(str, tokens[2 : tokens.index(_Sign.CLOSE)]))):
        raise ValueError(f"{quote(name)} has no levels. List them in the braces, or declare it a string")
    return _Attribute(name, "string", levels)


def _as_strftime(pattern: str) -> str | None:
    """Java's layout of a date as Python's. None if it has a field that Python's lacks, or a time zone."""
    parts = []
    for match in re.finditer(r"'([^']*)'|([a-zA-Z])\2*|.", pattern):
        if match[2] is None:
            parts.append((match[0] if match[1] is None else match[1] or "'").replace("%", "%%"))
        elif field := _DATE_FIELDS.get(match[0][:4]) or _DATE_FIELDS.get(match[2]):
            parts.append(field)
        else:
            return None
    return None if "Z" in pattern else "".join(parts)


def _read_rows(
    lines: _Lines, first: list[Token], attributes: Sequence[_Attribute], notes: list[str]
) -> Iterator[list[Cell]]:
    """Each row's cells, then its weight."""
    width, too_long = len(attributes), []
    for tokens in chain([first] if first else [], lines):
        weight = 1.0
        if len(tokens) > 3 and tokens[-1] is _Sign.CLOSE and tokens[-3] is _Sign.OPEN:
            tokens, weight = tokens[:-3], _number(str(tokens[-2]), "weight")
            if not 0 <= weight < math.inf:
                raise ValueError(f"the weight is {weight:g}, but must be finite and not negative")
        if tokens[0] is _Sign.OPEN:
            yield [*_sparse_row(tokens, attributes), weight]
            continue
        if len(tokens) < width and len(spread := lines.between_commas()) == width and weight == 1:
            tokens = spread
        if len(tokens) < width or _Sign.OPEN in tokens[width:]:
            raise ValueError(
                f"it has {counted(len(tokens), 'value')} for {width} attributes. Write ? for a missing one, "
                "and put a value in quotes if it holds %"
            )
        if len(tokens) > width:
            too_long.append(lines.number)
        yield [*map(_Attribute.read, attributes, tokens), weight]
    if too_long:
        notes.append(
            f"Dropped the values past the last attribute, as Weka does, in line {listing(too_long)}. "
            "Put a value in quotes if it holds a space or a comma."
        )


def _sparse_row(tokens: list[Token], attributes: Sequence[_Attribute]) -> list[Cell]:
    if tokens[-1] is not _Sign.CLOSE or len(tokens) % 2:
        raise ValueError("a sparse row is pairs of an index and a value, in braces")
    row = [attribute.zero for attribute in attributes]
    for index, token in zip(map(str, tokens[1:-1:2]), tokens[2:-1:2], strict=True):
        if not (index.isdecimal() and int(index) < len(row)):
            raise ValueError(f"{quote(index)} is not an index from 0 to {len(row) - 1}")
        row[int(index)] = attributes[int(index)].read(token)
    return row


def _token(text: str) -> Token:
    if text[0] not in "'\"":
        return _SIGNS.get(text, text)
    if len(text) == 1:
        raise ValueError(f"the quote {text} is not closed. Within a value, write \\{text} and quote it all")
    return _ESCAPE.sub(_unescaped, text[1:-1])


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)


def _number(text: str, owner: str) -> float:
    try:
        return float(text[:-1] if text[-1:] in "dDfF" and text[-2:-1].isdigit() else text)  # Java's 1.5f
    except ValueError:
        raise ValueError(f"{quote(owner)} must be a number, not {quote(text)}") from None
