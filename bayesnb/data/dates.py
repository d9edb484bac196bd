"""Columns of dates and times, as the cells that `Timestamp` takes."""

import re
from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from bayesnb.families.timestamp import DIALS
from bayesnb.messages import quote

_TIME = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_OFFSET = r"Z|UTC|[-+]\d\d(?::?\d\d)?"
# ISO 8601: a date, a time, or both. A time may have an offset from UTC.
ISO = re.compile(
    rf"(?=\d)(?P<day>\d{{4}}-\d\d-\d\d)?(?:(?:^|[T ])(?P<time>{_TIME}) ?(?P<offset>{_OFFSET})?)?"
)
_UTC = ("Z", "UTC", "+00", "+0000", "+00:00")
_ANY_DAY = "2001-01-01"  # for a time that has no date


def are_iso_dates(texts: Iterable[Any]) -> bool:
    return all(isinstance(text, str) and ISO.fullmatch(text) for text in texts)


def zone_of(column: pd.Series) -> str | None:
    """The name of the column's time zone. Of offsets in text, only UTC's tells one: others vary by season."""
    if column.dtype.kind == "M":
        return None if (zone := pd.DatetimeIndex(column[:1]).tz) is None else str(zone)
    values = column.dropna().unique()
    zones = {getattr(value, "tzinfo", None) for value in values}
    if len(zones) == 1 and isinstance(zone := zones.pop(), ZoneInfo):
        return zone.key
    parts = (ISO.fullmatch(str(value)) for value in values)
    return "UTC" if column.notna().any() and all(own and own["offset"] in _UTC for own in parts) else None


def calendar_cells(column: pd.Series, name: Any, zone: str | None, strict: bool) -> np.ndarray:
    """Unless `strict`, a cell that is no date counts as missing."""
    if column.dtype.kind == "M":
        times = pd.DatetimeIndex(column)
        return _places(times.tz_convert(zone) if zone and times.tz else times)
    codes, values = pd.factorize(column)
    cells = np.append(_places(clock_times(pd.Series(values, dtype=object).map(str), zone)), np.nan)[codes]
    if strict and (bad := np.isnan(cells) & (codes >= 0)).any():
        raise ValueError(
            f"Column {quote(name)} must hold dates, but row {quote(column.index[bad.argmax()])} has "
            f"{quote(column.iloc[bad.argmax()])}. Write them as 2026-03-31 or 2026-03-31 14:05, or convert "
            "the column with pandas.to_datetime."
        )
    return cells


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


def _places(times: pd.DatetimeIndex) -> np.ndarray:
    dials = {"hour": times.hour, "weekday": times.day_of_week, "month": times.month - 1}
    return np.sum([step * dials[name].to_numpy(float) for name, (_, step) in DIALS.items()], axis=0)
