"""Counts and flags as they appear in messages, and the match between a typed name and a real one."""

import difflib
import shlex
import unicodedata
from collections.abc import Collection

from bayesnb.messages import listing, quote


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun.

    >>> counted(1, "row"), counted(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def flag(name: str, value: str) -> str:
    """A flag with its value, ready to paste into a shell."""
    return f"{name} {shlex.quote(value)}"


def folded(name: str) -> str:
    """The form in which names are compared when they do not match exactly."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def nearest(name: str, names: Collection[str]) -> str:
    """A sentence that offers the closest of `names`, or lists them if none is close."""
    by_fold = {folded(candidate): candidate for candidate in names}
    close = difflib.get_close_matches(folded(name), by_fold, n=1)
    if close and not name.isdigit():
        return f"Did you mean {quote(by_fold[close[0]])}?"
    return f"The choices are {listing(names, 15)}."


def find_name(name: str, names: Collection[str], what: str = "column") -> str:
    """The one of `names` that `name` means: itself, or the only match in another letter case."""
    if name in names:
        return name
    matches = [candidate for candidate in names if folded(candidate) == folded(name)]
    if len(matches) > 1:
        raise ValueError(f"{quote(name)} could be {what} {listing(matches)}. Give the exact letter case.")
    if not matches:
        raise ValueError(f"There is no {what} {quote(name)}. {nearest(name, names)}")
    return matches[0]
