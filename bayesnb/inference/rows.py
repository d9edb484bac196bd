"""Rows as inference sees them, and their reduction to statistics."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np

from bayesnb.blocks import Group
from bayesnb.families import KernelDensity, StudentT
from bayesnb.families.statistics import Labelled
from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array

# Gives a group's cells in some rows, checked: level codes, float64 numbers, or CSR for a sparse block.
Reader = Callable[[slice | np.ndarray], Array]


class Source(Protocol):
    """A table whose columns are in schema order."""

    @property
    def num_rows(self) -> int: ...

    def reader(self, group: Group) -> Reader: ...

    def row_lengths(self, group: Group) -> np.ndarray:
        """For a sparse block, about how many entries each row stores."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Labelled rows. Every weight is positive, and None stands for all ones."""

    source: Source
    y: np.ndarray
    weight: np.ndarray | None
    num_classes: int

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.y, self.weight, self.num_classes).astype(float)

    def count(self, groups: Sequence[Group]) -> tuple[Group, ...]:
        """The groups, with the statistics of these rows."""
        return tuple(replace(group, statistics=self._statistics(group)) for group in groups)

    def _statistics(self, group: Group) -> Any:
        read = self.source.reader(group)

        def of_chunk(rows: slice) -> Any:
            weight = None if self.weight is None else self.weight[rows]
            return group.family._statistics(Labelled(read(rows), self.y[rows], weight, self.num_classes))

        if isinstance(group.family, StudentT | KernelDensity):  # medians and kernels do not add up
            return of_chunk(slice(None))
        # A chunk's cells must outnumber its statistics, or adding those up would take the time.
        size = self.num_classes * group.width * getattr(group.family, "_num_levels", 1)
        width = self.source.row_lengths(group).mean() if group.first.sparse else group.width
        return reduce(operator.add, map_chunks(of_chunk, row_chunks(len(self.y), width, max(2**20, size))))
