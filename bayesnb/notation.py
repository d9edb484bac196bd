"""How a training table wrote its cells, so that later ones are read alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Notation:
    """All but `naive` come from a file. What is None or empty, the training table did not show."""

    encoding: str | None = None  # unless it was Unicode, which a file shows by itself
    decimal: str | None = None
    semicolons: bool = False  # between cells, which goes with the decimal mark
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    merge_spellings: bool = False
    layouts: Mapping[str, str] = field(default_factory=dict)  # of each column of dates
    placeholders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # missing in that column alone
    naive: tuple[Any, ...] = ()  # the columns of dates that had no time zone
