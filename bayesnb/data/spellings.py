"""A level is the same level by whichever door it comes.

One reader keeps a file's `TRUE` and `1.010` as text, and another makes them `True` and `1.01`. A value that
is not itself a level is matched to the one level that it could be. If it could be several, it is none.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

_TRUTH = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]*")


def match_levels(values: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """Where each value is among the levels, or -1. Leading zeros tell two strings apart: they mark codes.

    >>> match_levels([True, "1.01", 7, "7", "red"], ["TRUE", "1.010", "07", "Red"]).tolist()
    [0, 1, 2, -1, -1]
    """
    place = dict(zip(levels, range(len(levels)), strict=True))
    found = np.array([place.get(value, -1) for value in values], np.intp)
    if len(unknown := np.flatnonzero(found < 0)):
        index = _index(tuple(levels))
        found[unknown] = [_other_spelling(values[k], index) for k in unknown.tolist()]
    return found


def as_known(values: Sequence[Any], levels: Sequence[Any]) -> tuple[Any, ...]:
    """Distinct values that are to join the levels, with those that are already there spelled as they are.

    Two strings stay two, as they would in one fit on all the rows. The result is as distinct as `values`.

    >>> as_known([False, True, "2.0"], ["TRUE", "2"])
    (False, 'TRUE', '2.0')
    """
    if len({isinstance(value, str) for value in (*values, *levels)}) < 2:
        return tuple(values)
    places = match_levels(values, levels).tolist()
    claims = Counter(places)
    return tuple(
        levels[at]
        if at >= 0 and claims[at] == 1 and isinstance(levels[at], str) != isinstance(value, str)
        else value
        for value, at in zip(values, places, strict=True)
    )


def _other_spelling(value: Any, index: dict[Hashable, list[int]]) -> int:
    keys = (
        [("text", _spelling(value)), ("value", _parsed(value))]
        if isinstance(value, str)
        else [("parsed", value)]
    )
    candidates = [at for key in keys if key[1] is not None for at in index.get(key, ())]
    return candidates[0] if len(candidates) == 1 else -1


@lru_cache(maxsize=64)
def _index(levels: tuple[Any, ...]) -> dict[Hashable, list[int]]:
    """Where the strings are, by spelling and by what they parse to, and the other levels, by value."""
    index: dict[Hashable, list[int]] = defaultdict(list)
    for at, level in enumerate(levels):
        if isinstance(level, str):
            index["text", _spelling(level)].append(at)
            index["parsed", _parsed(level)].append(at)
        else:
            index["value", level].append(at)
    return index


def _spelling(text: str) -> str:
    """What is left of a cell once one program has read it and another has written it."""
    text = unicodedata.normalize("NFC", text).strip()
    if _DECIMAL.fullmatch(text):
        return text.rstrip("0").rstrip(".")
    return text.lower() if text.lower() in _TRUTH else text


def _parsed(text: str) -> bool | int | float | None:
    text = text.strip().lower()
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _TRUTH.get(text)
