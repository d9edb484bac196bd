"""The flags that say how `bayesnb compare` cuts a file into folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.evaluation.folds import forward
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Kind
from bayesnb.files.source import RawTable
from bayesnb.files.table import TableReader
from bayesnb.files.wording import counted, find_name
from bayesnb.messages import quote


@dataclass(frozen=True, kw_only=True)
class FoldFlags:
    folds: int
    repeats: int
    shuffle: bool
    seed: int
    group: str | None
    time: str | None
    forward: bool

    def __post_init__(self) -> None:
        if self.repeats > 1 and (self.in_time or not self.shuffle or self.folds == 1):
            raise ValueError("--repeats needs two or more shuffled folds: these would be the same each time.")

    @property
    def in_time(self) -> bool:
        return self.forward or self.time is not None

    @property
    def columns(self) -> list[str]:
        """Those that make the folds, and so are no evidence."""
        return [name for name in (self.group, self.time) if name is not None]

    def arguments(self, source: RawTable, options: ReadOptions, num_rows: int) -> dict[str, Any]:
        """What `compare` takes for these flags."""

        def column(typed: str) -> pd.Series:
            name = find_name(typed, source.names)
            return TableReader(source, options, {name: Kind.TEXT}).read()[name]

        groups = None if self.group is None else column(self.group)
        times = np.arange(num_rows) if self.time is None else _as_times(column(self.time))
        folds = forward(times, self.folds, groups) if self.in_time else self.folds
        drawing = {"repeats": self.repeats, "shuffle": self.shuffle, "seed": self.seed}
        return {"folds": folds, "groups": groups, **drawing}

    def describe(self) -> str:
        if self.folds == 1 and not self.in_time:
            return "Scored on the training rows, which flatters."
        folds = counted(self.folds, "fold")
        folds += " forward in time" * self.in_time + f" by {quote(self.group)}" * (self.group is not None)
        if self.folds == 1:
            return f"Scored on {folds}."
        repeats = f"{self.repeats} repeats of " * (self.repeats > 1)
        return (
            f"Means over {repeats}{folds}, with standard errors. "
            "'vs best' is the gap in log loss, fold by fold."
        )


def _as_times(cells: pd.Series) -> pd.Series:
    """Only forms whose order is beyond doubt: 03/04/2026 could be in March or in April."""
    numbers = pd.to_numeric(cells, errors="coerce")
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    times = max(numbers, dates, key=pd.Series.count)
    if times.isna().any():
        row = times.isna().idxmax()
        found = "none" if pd.isna(cells[row]) else quote(cells[row])
        raise ValueError(
            f"--time needs numbers or dates such as 2026-03-31, but row {row:,} of {quote(cells.name)} has "
            f"{found}. If the rows run from oldest to newest, use --forward instead."
        )
    return times
