"""Dates in a file: how a column writes them, and reading them so."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import product
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesnb.data.dates import ISO, are_iso_dates, clock_times, zone_of
from bayesnb.files.wording import flag
from bayesnb.messages import quote

ISO_LAYOUT = "ISO 8601"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@lru_cache(32)  # each chunk of a file asks again
def layouts_of(words: tuple[str, ...]) -> list[str]:
    """The layouts that fit all the words. Of those that give the same dates, only one."""
    if are_iso_dates(words) and _parsed(words, ISO_LAYOUT).notna().all():
        return [ISO_LAYOUT]
    found: dict[bytes, str] = {}
    for layout in filter(lambda own: _fits(words[0], own), map("".join, product(_DAYS, _TIMES))):
        if (dates := _parsed(words, layout)).notna().all():
            found.setdefault(dates.to_numpy().tobytes(), layout)
    return list(found.values())


def layout_of(name: str, words: Sequence[str]) -> str:
    """The one layout of a column that must hold dates."""
    layouts = layouts_of(tuple(words))
    if len(layouts) > 1:
        raise ValueError(
            f"In column {quote(name)}, dates such as {quote(words[0])} could be day first or month first. "
            "Write them as 2026-03-31."
        )
    # With none, reading by the first word's layout finds the cell to name.
    return (layouts or layouts_of((words[0],)) or [ISO_LAYOUT])[0]


def read_dates(name: str, text: pa.StringArray, layout: str, zone: str | None) -> Any:
    """A column for a DataFrame. Times keep their offsets from UTC, unless the file names their `zone`."""
    encoded = text.dictionary_encode()
    words = encoded.dictionary.to_pylist()
    dates = _parsed(words, layout)
    if dates.hasnans:
        raise ValueError(
            f"Column {quote(name)} holds dates, but {quote(words[dates.isna().argmax()])} is not written as "
            f"the others are. Correct it, name it with --missing, or pass {flag('--ignore', name)}."
        )
    if layout == ISO_LAYOUT and (zone := zone or zone_of(pd.Series(words, dtype=object))):
        dates = _parsed(words, layout, "UTC").tz_localize("UTC").tz_convert(zone)
    elif layout == ISO_LAYOUT and any(parts and parts["offset"] for parts in map(ISO.fullmatch, words)):
        dates = pd.Index(map(pd.Timestamp, words), object)
    return dates.array.take(encoded.indices.fill_null(-1).to_numpy(), allow_fill=True)


def _parsed(words: Sequence[str], layout: str, zone: str | None = None) -> Any:
    texts = pd.Series(words, dtype=object)
    if layout == ISO_LAYOUT:
        return clock_times(texts, zone)
    return pd.DatetimeIndex(pd.to_datetime(texts, format=layout, errors="coerce"))


def _fits(word: str, layout: str) -> bool:
    try:
        datetime.strptime(word, layout)
    except ValueError:
        return False
    return layout != "%Y%m%d" or len(word) == 8
