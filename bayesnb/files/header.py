"""Where the table starts in a sheet or text file, and what its columns are called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_high

from bayesnb.data.labels import SURVEY_MARK
from bayesnb.files.cells import is_number
from bayesnb.files.options import MAX_COLUMNS, ReadOptions
from bayesnb.files.wording import counted, folded
from bayesnb.messages import listing, quote

HEAD_ROWS = 100

Row = Sequence[str]

_TYPE = re.compile(
    r"<?(continuous|discrete|nominal|ordinal|categorical|category|factor|numeric|number|real|double|decimal"
    r"|u?int(eger|\d+)?|float\d*|bool(ean)?|logical|str(ing)?|text|(var)?char(acter)?(\(\d+\))?|object"
    r"|date|time|datetime|dbl|chr|fct|lgl)>?"
)
_ORANGE_TYPE = re.compile(rf"{_TYPE.pattern}|[cdst]?")
_ROLE = re.compile(r"class|meta|ignore|weight|[cmiw]?")


@dataclass(frozen=True)
class Header:
    names: list[str]
    unnamed: frozenset[str]
    first_data_row: int
    notes: list[str]


def find_header(head: Sequence[Row], options: ReadOptions, expected: Collection[str]) -> Header:
    """Lay out a table from its first rows. `expected` are names that the header should hold."""
    rows = {i: [cell.strip() for cell in row] for i, row in enumerate(head) if i >= (options.skip or 0)}
    rows = {i: row for i, row in rows.items() if any(row)}
    if not rows:
        raise ValueError("The file is empty." if not options.skip else "--skip leaves no rows.")
    wanted = {folded(name) for name in expected if not is_number(name)}
    top = min(rows) if options.skip is not None else _top_row(rows, wanted, options.header is not False)
    notes = _title_notes([row for i, row in rows.items() if i < top])
    below = [row for i, row in rows.items() if i > top]

    if options.header is False or (options.names and options.header is None):
        header = [str(position + 1) for position in range(_usual_length([rows[top], *below]))]
        notes += _unused_header_notes(rows[top], below)
        first_data_row = top
    else:
        num_survey_rows = _count_rows_of_survey(head[top + 1 :])
        if options.header is None and not num_survey_rows:
            _refuse_data_as_header(rows[top], below, wanted)
        num_described = _count_rows_of_types(head[top + 1 :]) if options.skip is None else 0
        if num_described:
            notes.append(
                f"Skipped the row of types under the header ({listing(rows[top + 1])}); to set types, use "
                f"--categorical, --numeric and --ignore. If it is data, pass --skip {top}."
            )
        if num_survey_rows:
            notes.append(f"Skipped {counted(num_survey_rows, 'row')} of a survey's headings under the names.")
        first_data_row = top + 1 + (num_described or num_survey_rows)
        below = [row for i, row in rows.items() if i >= first_data_row]
        if not below:
            raise ValueError("The file has a header but no rows.")
        header = _fit_header(rows[top], below)
    names, unnamed = name_columns(header, options)
    return Header(names, unnamed, first_data_row, notes)


def check_width(num_columns: int, qualifier: str = "") -> None:
    if num_columns > MAX_COLUMNS:
        raise ValueError(f"The file has {qualifier}{num_columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def name_columns(header: Row, options: ReadOptions) -> tuple[list[str], frozenset[str]]:
    """The columns' names, and those among them that stand in for an empty one."""
    check_width(len(header))
    if options.names and len(options.names) != len(header):
        raise ValueError(f"--names gives {counted(len(options.names), 'name')} for {len(header)} columns.")
    given = [unicodedata.normalize("NFC", name).strip() for name in options.names or header]
    taken = set(given)
    stand_ins = {
        i: f"unnamed {i + 1}" if str(i + 1) in taken else str(i + 1)
        for i, name in enumerate(given)
        if not name
    }
    names = [stand_ins.get(i, name) for i, name in enumerate(given)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"Duplicate column names: {listing(repeated)}. Rename them in the file or with --header --names "
            "A,B,...; if the first row is data, pass --no-header."
        )
    return names, frozenset(stand_ins.values())


def _top_row(rows: dict[int, list[str]], wanted: set[str], has_header: bool) -> int:
    """The first row of the table proper. Titles and export details fill far fewer cells than it does."""
    filled = {i: sum(map(bool, row)) for i, row in rows.items()}
    typical = median_high(filled.values())
    if not has_header:
        return next(i for i in rows if filled[i] > 1 or typical <= 2)
    full = [i for i in rows if filled[i] > typical / 2]
    named = [i for i in rows if i <= full[:10][-1] and wanted & set(map(folded, rows[i]))]
    # A name that turns up in several rows is a value, or a header that repeats.
    return named[0] if len(named) == 1 else full[0]


def _title_notes(titles: list[list[str]]) -> list[str]:
    if not titles:
        return []
    first = quote(" ".join(filter(None, titles[0])))
    return [
        f"Skipped {counted(len(titles), 'row')} above the table, starting with {first}. "
        "--skip N sets how many rows to skip."
    ]


def _usual_length(rows: Sequence[Row]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _fit_header(header: list[str], below: list[list[str]]) -> list[str]:
    """Allow for separators that end the header but not the rows, or the rows but not the header."""
    width = _usual_length(below)
    if width < len(header) and not any(header[width:]):
        return header[:width]
    if width > len(header) and not any(any(row[len(header) :]) for row in below):
        return header + [""] * (width - len(header))
    return header


def _column(rows: Sequence[Row], position: int) -> list[str]:
    return [row[position] for row in rows if position < len(row) and row[position]]


def _looks_like_data(cell: str, column: list[str]) -> bool:
    return is_number(cell) or cell in column


def _refuse_data_as_header(first: Row, below: Sequence[Row], wanted: set[str]) -> None:
    cells = {i: cell for i, cell in enumerate(first[:1000]) if cell}
    if wanted:  # Files joined end to end repeat their header.
        below = [row for row in below if row != first]
    data = [cell for i, cell in cells.items() if _looks_like_data(cell, _column(below, i))]
    if wanted & {folded(cell) for cell in cells.values() if cell not in data}:
        return
    if data and 2 * len(data) >= len(cells):
        raise ValueError(
            f"The first row looks like data, not column names: {listing(first)}. Pass --no-header "
            "(columns are then named 1, 2, ...), or --header if these are the names."
        )


def _unused_header_notes(first: Row, below: Sequence[Row]) -> list[str]:
    """Notice a row of names that --no-header would turn into a level of every column."""
    columns = [_column(below, i) for i in range(min(len(first), 1000))]
    repetitive = [column for column in columns if 4 * len(set(column)) <= len(column)]
    if len(below) < 10 or not repetitive or any(map(_looks_like_data, first, columns)):
        return []
    return [f"The first row looks like column names ({listing(first)}). If it is, drop --no-header."]


def _count_rows_of_types(rows: Sequence[Row]) -> int:
    """How many of the rows under a header say what its columns are: 0, 1, or 2 with Orange's row of roles."""
    if len(rows) < 2:
        return 0
    types, roles, *rest = ([cell.strip().lower() for cell in row] for row in rows)
    # Orange's one-letter codes, and its lists of levels, could be data. The mostly empty row below tells.
    has_roles = not (roles and all(roles)) and all(map(_ROLE.fullmatch, roles))
    known = _ORANGE_TYPE if has_roles else _TYPE
    named = {i: cell for i, cell in enumerate(types) if not ("class" in roles and " " in cell)}
    if not any(types) or not all(map(known.fullmatch, named.values())):
        return 0
    data = rest if has_roles else [roles, *rest]
    recurring = sum(any(row[i : i + 1] == [cell] for row in data) for i, cell in enumerate(types))
    return 1 + has_roles if 2 * recurring < len(types) else 0


def _count_rows_of_survey(rows: Sequence[Row]) -> int:
    """How many of the rows under a header are Qualtrics' questions and import codes."""
    marked = (i + 1 for i, row in enumerate(rows[:2]) if any(cell.startswith(SURVEY_MARK) for cell in row))
    return next(marked, 0)
