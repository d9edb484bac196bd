"""Rows that may not be data: types, units or a survey's questions under the header."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from bayesnb.data.placeholders import SURVEY_MARK
from bayesnb.files.notation import is_number
from bayesnb.files.profile import Profile
from bayesnb.messages import listing

_TYPE = re.compile(
    r"<?(continuous|discrete|nominal|ordinal|categorical|category|factor|numeric|number|real|double|decimal"
    r"|u?int(eger|\d+)?|float\d*|bool(ean)?|logical|str(ing)?|text|(var)?char(acter)?(\(\d+\))?|object"
    r"|date|time|datetime|dbl|chr|fct|lgl)>?"
)
_ORANGE_TYPE = re.compile(rf"{_TYPE.pattern}|[cdst]?")
_ROLE = re.compile(r"class|meta|ignore|weight|[cmiw]?")


def count_rows_of_types(rows: Sequence[Sequence[str]]) -> int:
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


def count_rows_of_survey(rows: Sequence[Sequence[str]]) -> int:
    """How many of the rows under a header are Qualtrics' questions and import codes."""
    marked = (i + 1 for i, row in enumerate(rows[:2]) if any(cell.startswith(SURVEY_MARK) for cell in row))
    return next(marked, 0)


def units_notes(first_row: Mapping[str, object], profiles: Mapping[str, Profile]) -> list[str]:
    """A row of units has no number in it, and stands out in columns that otherwise repeat or hold numbers."""
    cells = {name: str(cell).strip() for name in profiles if (cell := first_row[name]) is not None}
    filled = {name: cell for name, cell in cells.items() if cell}
    numbers = ((profiles[name], cell) for name, cell in filled.items() if is_number(cell))
    if any(profile.num_numbers or profile.words[cell] > 1 for profile, cell in numbers):
        return []
    alone = [name for name, cell in filled.items() if _occurrences(cell, profiles[name]) == 1]
    if 2 * len(alone) <= len(filled) or not any(_is_regular(profiles[name]) for name in alone):
        return []
    return [
        f"The first row has {listing(filled.values())} in it. If it is a row of units or types, delete it."
    ]


def _is_regular(profile: Profile) -> bool:
    """Whether a value that occurs once is odd here: the others are numbers, or occur twice on average."""
    return profile.num_numbers >= 10 or 0 < 2 * (len(profile.words) - 1) < profile.num_words


def _occurrences(cell: str, profile: Profile) -> int:
    return profile.words[cell] + profile.marks[cell]
