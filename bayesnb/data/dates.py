"""Columns of dates and times, as the cells that `Timestamp` takes."""

import datetime as dt
import re
from collections.abc import Iterable
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from bayesnb.families.levels.timestamp import FIELDS
from bayesnb.messages import quote

_TIME = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_OFFSET = r"Z|UTC|[-+]\d\d(?::?\d\d)?"
# ISO 8601: a date, a time, or both. A time may have an offset from UTC.
ISO = re.compile(
    rf"(?=\d)(?P<day>\d{{4}}-\d\d-\d\d)?(?:(?:^|[T ])(?P<time>{_TIME}) ?(?P<offset>{_OFFSET})?)?"
)
# What databases write for no date.
ZERO_DATE = re.compile(r"0+[-/.]0+[-/.]0+(?:[T ][0:.]+Z?)?|0{8}")
_UTC = ("Z", "UTC", "+00", "+0000", "+00:00")
_ANY_DAY = "2001-01-01"  # for a time that has no date


def are_iso_dates(texts: Iterable[Any]) -> bool:
    return all(isinstance(text, str) and ISO.fullmatch(text) for text in texts)


def standard_zone(zone: dt.tzinfo | None) -> dt.tzinfo | None:
    """The standard library's equal of any library's time zone, or None if it has neither name nor offset."""
    if zone is None or isinstance(zone, ZoneInfo):
        return zone
    # pytz keeps the name, and dateutil the file. A fixed offset's name, such as CET, does not count.
    name = getattr(zone, "zone", None) or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    if name in known_zones():
        return ZoneInfo(name)
    return None if (offset := zone.utcoffset(None)) is None else dt.timezone(offset)


@cache
def known_zones() -> set[str]:
    return available_timezones()


def zone_of(column: pd.Series) -> str | None:
    """The name of the column's time zone. Of cells' offsets, only UTC's tells one: others vary by season."""
    if column.dtype.kind == "M":
        return None if (zone := standard_zone(pd.DatetimeIndex(column[:1]).tz)) is None else str(zone)
    values = [value for value in column.dropna().unique() if not ZERO_DATE.fullmatch(str(value))]
    zones = {standard_zone(getattr(value, "tzinfo", None)) for value in values}
    if len(zones) == 1 and isinstance(zone := zones.pop(), ZoneInfo):
        return zone.key
    parts = (ISO.fullmatch(str(value)) for value in values)
    return "UTC" if values and all(own and own["offset"] in _UTC for own in parts) else None


def has_zone(column: pd.Series) -> bool:
    """Whether any cell knows its time zone, or its offset from UTC."""
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column[:1]).tz is not None and bool(column.notna().any())
    return any((own := ISO.fullmatch(str(value))) and own["offset"] for value in column.dropna().unique())


def calendar_cells(column: pd.Series, name: Any, zone: str | None, strict: bool) -> np.ndarray:
    """Unless `strict`, a cell that is no date counts as missing. A period is read by its start."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return _places(pd.PeriodIndex(column).asfreq("h", "start"))
    if column.dtype.kind == "M":
        times = pd.DatetimeIndex(column)
        try:
            return _places(times.tz_convert(zone) if zone and times.tz and zone != zone_of(column) else times)
        except (OverflowError, ValueError, NotImplementedError):
            raise ValueError(
                f"Column {quote(name)} has a time beyond the years that its zone's clocks cover, such as the "
                "end of 9999. If that stands for never, make it a missing cell."
            ) from None
    codes, values = pd.factorize(column)
    texts = pd.Series(values, dtype=object).map(str)
    places = _places(clock_times(texts, zone))
    for code in np.flatnonzero(np.isnan(places)) if strict else ():
        if not ZERO_DATE.fullmatch(texts[code]):
            row = column.index[np.argmax(codes == code)]
            raise ValueError(
                f"Column {quote(name)} must hold dates, but row {quote(row)} has {quote(values[code])}. "
                "Write them as 2026-03-31 or 2026-03-31 14:05, or convert the column with pandas.to_datetime."
            )
    return np.append(places, np.nan)[codes]


def clock_times(texts: pd.Series, zone: str | None) -> pd.DatetimeIndex:
    """What the clocks showed: those of `zone`, if there is one and the text has an offset."""
    parts = texts.astype(object).str.extract(f"^{ISO.pattern}$").astype(object)
    day, time = parts["day"], parts["time"].str.replace(",", ".")
    written = (day.where(day.notna(), _ANY_DAY) + " " + time.where(time.notna(), "00:00")).where(
        day.notna() | time.notna()
    )
    times = pd.to_datetime(written, format="ISO8601", errors="coerce")
    if zone and (aware := parts["offset"].notna()).any():
        moments = written[aware] + parts["offset"][aware].str.replace("UTC", "Z")
        in_utc = pd.to_datetime(moments, format="ISO8601", errors="coerce", utc=True)
        times = times.mask(aware, in_utc.dt.tz_convert(zone).dt.tz_localize(None))
    return pd.DatetimeIndex(times)


def _places(times: pd.DatetimeIndex | pd.PeriodIndex) -> np.ndarray:
    fields = {"hour": times.hour, "weekday": times.day_of_week, "month": times.month - 1}
    return np.sum([step * fields[name].to_numpy(float) for name, (_, step) in FIELDS.items()], axis=0)
