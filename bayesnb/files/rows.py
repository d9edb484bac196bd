"""Notes on rows that may not be data: units under the header, and totals at the foot."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import islice

from bayesnb.files.profile import Profile
from bayesnb.messages import listing, quote

_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def units_notes(first_row: Mapping[str, object], profiles: Mapping[str, Profile]) -> list[str]:
    """A row of units has no number in it, and nothing that its columns hold elsewhere."""
    cells = {name: str(first_row[name] or "").strip() for name in profiles}
    filled = {name: cell for name, cell in cells.items() if cell}
    numeric = [name for name in filled if profiles[name].num_numbers >= 10]
    if (
        not numeric
        or any(filled[name] not in profiles[name].marks for name in numeric)
        or any(_occurrences(cell, profiles[name]) > 1 for name, cell in filled.items())
    ):
        return []
    return [f"The first row has {listing(filled.values())} in it. If it is a row of units, delete it."]


def totals_notes(last_row: Mapping[str, object], profiles: Mapping[str, Profile]) -> list[str]:
    for name, value in islice(last_row.items(), 3):
        cell = str(value).strip()
        if _TOTALS.fullmatch(cell) and (name not in profiles or _occurrences(cell, profiles[name]) <= 1):
            return [f"The last row has {quote(cell)} in it. If it is a row of totals, delete it."]
    return []


def _occurrences(cell: str, profile: Profile) -> int:
    return profile.words[cell] + profile.marks[cell]
