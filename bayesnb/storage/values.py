"""Values as JSON: labels that keep their types, and arrays whose numbers lie end to end."""

import datetime as dt
import math
import zoneinfo
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

from bayesnb.data.dates import known_zones, standard_zone
from bayesnb.messages import quote

DTYPES = {name: np.dtype(name) for name in ("float64", "float32", "int64", "int32", "bool")}


class Refused(Exception):
    """What is wrong with a file that need not be damaged, to follow its name."""


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


class Numbers:
    """Collects the arrays of a file that is being written, or hands out those of one that was read."""

    def __init__(self, stored: np.ndarray | None = None) -> None:
        self._stored = np.empty(0) if stored is None else stored
        self._parts: list[np.ndarray] = []
        self._used = 0

    def __len__(self) -> int:
        return len(self._stored)

    def put(self, array: Any) -> dict[str, Any]:
        array = np.asarray(array)
        place: dict[str, Any] = {"start": self._used, "shape": list(array.shape)}
        if array.dtype != float:
            require(array.dtype.name in DTYPES, f"it holds an array of {array.dtype}. Use float64.")
            place["dtype"] = array.dtype.name
        self._parts.append(array.ravel())
        self._used += array.size
        return place

    def joined(self) -> np.ndarray:
        return np.concatenate(self._parts, dtype="<f8")

    def get(self, place: dict[str, Any]) -> np.ndarray:
        start, shape = place["start"], place["shape"]
        require(all(type(n) is int and n >= 0 for n in (start, *shape)), "an array has no proper place")
        size, dtype = math.prod(shape), DTYPES[place.get("dtype", "float64")]
        self._used += size  # arrays that overlap could fill any memory from a small file
        require(
            max(start + size, self._used) <= len(self._stored), "its arrays need more numbers than it has"
        )
        with np.errstate(invalid="raise", over="raise"):
            return self._stored[start : start + size].reshape(shape).astype(dtype)

    def checked(
        self, name: str, place: dict[str, Any], shape: tuple[int, ...], signed: bool = False
    ) -> np.ndarray:
        """A float64 array that must have this shape and be finite."""
        array = self.get(place)
        require(array.shape == shape, f"{name} has shape {array.shape}, not {shape}")
        require(array.dtype == float and np.isfinite(array).all(), f"{name} is not all finite float64")
        require(signed or (array >= 0).all(), f"{name} is negative")
        return array


class _Kind(NamedTuple):
    type: type
    parts: Callable[[Any], Iterable[Any]]  # simpler values
    build: Callable[..., Any]  # the value again, from those


def _zone(key: str) -> zoneinfo.ZoneInfo:
    require(key in known_zones(), f"this machine does not know the time zone {quote(key)}")
    return zoneinfo.ZoneInfo(key)


def _timestamp(ticks: int, unit: str, zone: dt.tzinfo | None) -> pd.Timestamp:
    require(zone is None or isinstance(zone, dt.tzinfo), "a timestamp has no proper time zone")
    stamp = pd.Timestamp(np.datetime64(ticks, unit))  # type: ignore[call-overload]
    return stamp if zone is None else stamp.tz_localize(dt.UTC).tz_convert(zone)


def _ticks(value: Any) -> tuple[int, str]:
    return int(value.astype(np.int64)), np.datetime_data(value.dtype)[0]


def _clock(value: Any) -> tuple[Any, ...]:
    return value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold


def _from_clock(kind: Any) -> Callable[..., Any]:
    return lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


_NUMPY = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 str"
KINDS = {
    "tuple": _Kind(tuple, tuple, lambda *items: items),
    "float": _Kind(float, lambda v: [repr(v)], float),
    "complex": _Kind(complex, lambda v: [v.real, v.imag], complex),
    "bytes": _Kind(bytes, lambda v: [v.hex()], bytes.fromhex),
    "decimal": _Kind(Decimal, lambda v: [str(v)], Decimal),
    "fraction": _Kind(Fraction, Fraction.as_integer_ratio, lambda above, below: Fraction(above, below)),
    "uuid": _Kind(UUID, lambda v: [str(v)], UUID),
    "date": _Kind(dt.date, lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": _Kind(dt.time, _clock, _from_clock(dt.time)),
    "datetime": _Kind(dt.datetime, _clock, _from_clock(dt.datetime)),
    "timedelta": _Kind(dt.timedelta, lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "utc_offset": _Kind(dt.timezone, lambda v: [v.utcoffset(None)], dt.timezone),
    "zone": _Kind(zoneinfo.ZoneInfo, lambda v: [v.key], _zone),
    "pandas.timestamp": _Kind(pd.Timestamp, lambda v: [*_ticks(v.asm8), v.tzinfo], _timestamp),
    "pandas.timedelta": _Kind(
        pd.Timedelta, lambda v: _ticks(v.asm8), lambda *t: pd.Timedelta(np.timedelta64(*t))
    ),
    "pandas.period": _Kind(
        pd.Period, lambda v: [v.ordinal, v.freqstr], lambda n, f: pd.Period(ordinal=n, freq=f)
    ),
    "pandas.interval": _Kind(pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "numpy.datetime64": _Kind(np.datetime64, _ticks, np.datetime64),
    "numpy.timedelta64": _Kind(np.timedelta64, _ticks, np.timedelta64),
    **{f"numpy.{n}": _Kind(np.dtype(n).type, lambda v: [v.item()], np.dtype(n).type) for n in _NUMPY.split()},
}
_NAME_OF = {kind.type: name for name, kind in KINDS.items()}
_PLAIN = (str, int, bool, type(None))


def write_value(value: Any) -> Any:
    """JSON's own value where it has one, and otherwise `{kind: [parts]}`."""
    if isinstance(value, dt.tzinfo):
        value = standard_zone(value) or value
    if type(value) in _PLAIN or (type(value) is float and math.isfinite(value)):
        return value
    if name := _NAME_OF.get(type(value)):
        written = {name: [write_value(part) for part in KINDS[name].parts(value)]}
        if (back := read_value(written)) == value or repr(back) == repr(value):  # NaN equals nothing
            return written
    raise ValueError(
        f"{quote(value)} is of type {type(value).__name__}, which a model file cannot hold without code. "
        "Turn such labels, levels and names into strings or numbers, and fit again."
    )


def read_value(written: Any) -> Any:
    if not isinstance(written, dict | list):
        return written
    require(isinstance(written, dict) and len(written) == 1, f"{quote(written)} is no value")
    ((name, parts),) = written.items()  # type: ignore[union-attr]
    return KINDS[name].build(*read_values(parts))


def write_values(values: Iterable[Any]) -> list[Any]:
    return [write_value(value) for value in values]


def read_values(written: Any) -> tuple[Any, ...]:
    require(isinstance(written, list), f"{quote(written)} is no list")
    return tuple(map(read_value, written))
