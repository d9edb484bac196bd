"""The names that go with a fit's numbers."""

from dataclasses import dataclass, field
from typing import Any

from bayesnb.notation import Notation


@dataclass(frozen=True, eq=False)
class Schema:
    """Labels only. What reads a table by them is `data.cells.Cells`."""

    names: Any  # an index of the columns
    classes: tuple[Any, ...]
    target: Any
    unused: tuple[Any, ...]  # the training table's other columns
    notation: Notation = field(default_factory=Notation)
