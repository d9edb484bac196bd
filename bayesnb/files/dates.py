"""Dates in a file: how a column writes them, and reading them so."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import compress, product
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from bayesnb.data.dates import ISO, ZERO_DATE, clock_times, zone_of
from bayesnb.files.wording import flag
from bayesnb.messages import quote

ISO_LAYOUT = "ISO 8601"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_LAYOUTS = (ISO_LAYOUT, *map("".join, product(_DAYS, _TIMES)))


class DateLayouts(NamedTuple):
    """The layouts that read the most of a column's words, and the words that they leave."""

    layouts: tuple[str, ...]  # of those that give the same dates, only one
    unparsed: tuple[str, ...]
    # An unparsed word that is not to be taken for a missing cell: one of many, or a date in another layout.
    fault: str | None

    @property
    def is_clear(self) -> bool:
        return len(self.layouts) == 1 and self.fault is None


@lru_cache(32)  # each chunk of a file asks again
def infer_layouts(
    words: tuple[str, ...], usual: str | None = None, declared: str | None = None
) -> DateLayouts:
    """A layout that the file has `declared` is the only one. The `usual` one, from training, wins any tie."""
    zeros = tuple(filter(ZERO_DATE.fullmatch, words))
    words = tuple(word for word in words if word not in zeros)
    fitting = [own for own in _LAYOUTS if any(_fits(word, own) for word in words[:3])]
    tried = [declared] if declared else [*filter(None, [usual]), *(fitting or [ISO_LAYOUT])]
    dates = {layout: _parsed(words, layout) for layout in tried}
    fewest = min(own.isna().sum() for own in dates.values())
    best: dict[bytes, str] = {}
    for layout, own in dates.items():
        if own.isna().sum() == fewest:
            best.setdefault(own.to_numpy().tobytes(), layout)
    layouts = tuple(best.values())
    if usual and usual != ISO_LAYOUT:
        layouts = tuple(own for own in layouts if _order(own) == _order(usual))[:1] or layouts
    unparsed = tuple(compress(words, dates[layouts[0]].isna()))
    if 10 * len(unparsed) > len(words):
        return DateLayouts(layouts, zeros + unparsed, unparsed[0])
    # In some versions of pandas a date can fit the layout and still be out of range.
    strays = (word for word in unparsed[:20] if not _fits(word, layouts[0]))
    fault = next((word for word in strays if any(_fits(word, own) for own in _LAYOUTS)), None)
    return DateLayouts(layouts, zeros + unparsed, fault)


def single_layout(name: str, words: Sequence[str], usual: str | None, declared: str | None) -> DateLayouts:
    """That of a column which must hold dates."""
    found = infer_layouts(tuple(words), usual, declared)
    if found.fault is not None:
        raise _unparsed_error(name, found.fault)
    if len(found.layouts) > 1:
        raise ValueError(
            f"In column {quote(name)}, dates such as {quote(words[0])} could be day first or month first. "
            "Write them as 2026-03-31."
        )
    return found


def _unparsed_error(name: str, word: str) -> ValueError:
    return ValueError(
        f"Column {quote(name)} holds dates, but {quote(word)} is not written as the others are. "
        f"Correct it, name it with --missing, or pass {flag('--ignore', name)}."
    )


def read_dates(name: str, text: pa.StringArray, layout: str, zone: str | None) -> Any:
    """A column for a DataFrame. Times keep their offsets from UTC, unless the file names their `zone`."""
    encoded = text.dictionary_encode()
    words = encoded.dictionary.to_pylist()
    dates = _parsed(words, layout)
    for word in compress(words, dates.isna()):
        if not ZERO_DATE.fullmatch(word):
            raise _unparsed_error(name, word)
    written = pd.Series(words, dtype=object).mask(dates.isna())
    if layout == ISO_LAYOUT and (zone := zone or zone_of(written)):
        dates = _parsed(words, layout, "UTC").tz_localize("UTC").tz_convert(zone)
    elif layout == ISO_LAYOUT and any(parts and parts["offset"] for parts in map(ISO.fullmatch, words)):
        dates = pd.Index(map(pd.Timestamp, written), object)
    return dates.array.take(encoded.indices.fill_null(-1).to_numpy(), allow_fill=True)


def _parsed(words: Sequence[str], layout: str, zone: str | None = None) -> Any:
    texts = pd.Series(words, dtype=object)
    if layout == ISO_LAYOUT:
        return clock_times(texts, zone)
    return pd.DatetimeIndex(pd.to_datetime(texts, format=layout, errors="coerce"))


def _order(layout: str) -> list[str]:
    """Of day, month and year."""
    return re.findall("%[dmy]", layout.replace("%Y", "%y"))


def _fits(word: str, layout: str) -> bool:
    if layout == ISO_LAYOUT:
        parts = ISO.fullmatch(word)
        return bool(parts and (not parts["day"] or _fits(parts["day"], "%Y-%m-%d")))
    try:
        datetime.strptime(word, layout)
    except ValueError:
        return False
    return layout != "%Y%m%d" or len(word) == 8
