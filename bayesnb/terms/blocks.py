"""Blocks, the model's units of evidence: which columns make one, and its family with names filled in."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle
from typing import Any

import numpy as np
from jaxtyping import Float

from bayesnb.families import Family, Gaussian
from bayesnb.messages import no_such_column, quote
from bayesnb.methods import Method
from bayesnb.numerics.functions import in_jax, is_traced


@dataclass(frozen=True, eq=False)
class RareWords:
    """Words below `Text.min_count`. They carry no evidence, but later rows may bring them in."""

    words: tuple[str, ...]
    counts: Float[np.ndarray, "classes words"]


@dataclass(frozen=True, eq=False)
class Block:
    """A column, or several that one likelihood describes together."""

    name: str
    columns: Sequence[int]  # positions in the schema
    family: Family  # with its levels, edges or vocabulary filled in
    given: Family | None = None  # as the user wrote it; None if it went by dtype
    sparse: bool = False  # read as a CSR array
    rare: RareWords | None = None
    suggested: Family | None = None  # a family for its levels that the calibrated method may try too
    strata: Any = None  # the `Strata` between which its parameters differ

    @property
    def width(self) -> int:
        return self.family._num_cells(len(self.columns))

    @property
    def wide(self) -> bool:
        """Whether its sites have a column axis."""
        return self.sparse or len(self.columns) > 1 or self.family._has_column_axis

    @property
    def likeness(self) -> Hashable:
        """Blocks that agree on this are computed together."""
        alike = None if self.sparse or len(self.columns) > 1 else self.family._batch_key()
        within = self.strata and self.strata.is_own
        return id(self) if alike is None else (type(self.family), alike, within)

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """The levels or words by which its cells are read, if they are."""
        return getattr(self.family, self.family._option_from_data) if self.family._reads_labels else None

    @property
    def level_labels(self) -> Sequence[Any] | None:
        """Its levels or bins, as a person would name them."""
        return self.family._level_labels

    def check_options(self, method: Method) -> None:
        """Refuse options that do not suit the block, or the method."""
        self.family._check_options(self.name, self.width, method)

    @property
    def undeclared_option(self) -> str | None:
        """The option, such as `levels` or `edges`, that its family still leaves to the rows."""
        return self.family._option_from_data if self.family._is_undeclared else None

    @property
    def learns_labels(self) -> bool:
        """Whether its levels or words are those that rows bring, and not the user's."""
        return self.family._reads_labels and (self.given is None or self.given._is_undeclared)

    @property
    def is_cut(self) -> bool:
        """Whether it reads numbers into bins, which the first rows settle for good."""
        return self.family._option_from_data == "edges"

    @property
    def has_parts(self) -> bool:
        return self.family._readers[0] is not self.family

    @property
    def parts(self) -> list["Block"]:
        """A block for each column if its family has parts, or else itself."""
        if not self.has_parts:
            return [self]
        families: Any = self.family._readers
        triples = zip(self.columns, families, cycle(self.given._readers if self.given else [None]))
        return [Block(self.name, range(j, j + 1), family, own) for j, family, own in triples]

    def with_parts(self, default: Callable[[int], Family]) -> "Block":
        """A family that has parts gets one for each column, from the column's `default` family."""
        if not self.has_parts:
            return self
        family: Any = self.family
        return replace(self, family=family._with_readers(self.name, self.columns, default))


def compact(columns: Sequence[int]) -> Sequence[int]:
    """Positions as a range if they are one, so that they can be sliced and are cheap to hash."""
    run = range(columns[0], columns[0] + len(columns))
    return run if columns == run or list(columns) == list(run) else tuple(columns)


def selector(columns: Sequence[int]) -> slice | np.ndarray:
    return slice(columns.start, columns.stop) if isinstance(columns, range) else np.array(columns, np.intp)


def assign_families(
    names: Sequence[Any], families: Any, sparse: bool = False
) -> tuple[Sequence[int], list[tuple[Sequence[int], Family | None]]]:
    """Read the `families` argument.

    Gives the positions of the columns that are used, and for each block its positions among those and
    its family, with None where the dtype decides.
    """
    if isinstance(families, Mapping):
        wishes = _read_mapping(names, families)
    else:
        wishes = [] if families is None else [(range(len(names)), _checked(families), False)]
    is_left = np.ones(len(names), bool)
    for positions, _, _ in wishes:
        is_left[selector(positions)] = False
    rest = np.flatnonzero(is_left).tolist()
    blocks: list[tuple[Sequence[int], Family | None]] = [(rest, Gaussian())] if sparse and rest else []
    blocks += [] if sparse else [([position], None) for position in rest]
    for positions, family, together in wishes:
        if family is not None and positions:
            whole = (sparse and family._takes_sparse) or family._spans_columns(len(positions), together)
            blocks += [(positions, family)] if whole else [([position], family) for position in positions]
    used = sorted(chain.from_iterable(positions for positions, _ in blocks))
    if not used:
        raise ValueError("There are no columns to learn from. Give at least one besides the target.")
    blocks.sort(key=lambda block: block[0][0])
    if len(used) < len(names):
        place = {position: j for j, position in enumerate(used)}
        blocks = [([place[p] for p in positions], family) for positions, family in blocks]
    return compact(used), [(compact(positions), family) for positions, family in blocks]


def is_sparse_block(family: Family, sparse_input: bool) -> bool:
    return family._reads_counts or (sparse_input and family._takes_sparse)


def _read_mapping(names: Sequence[Any], families: Mapping[Any, Any]) -> list[tuple[Sequence[int], Any, bool]]:
    place = {name: position for position, name in enumerate(names)}
    taken: set[int] = set()
    wishes: list[tuple[Sequence[int], Any, bool]] = []
    for key, family in families.items():
        together = isinstance(key, tuple | range) and key not in place
        columns = key if together else [key]
        for name in columns:
            if name not in place:
                raise no_such_column(name, names, "named in `families`; the target and weights take none")
            if place[name] in taken:
                raise ValueError(f"Column {quote(name)} is given two families. Name it once in `families`.")
            taken.add(place[name])
        wishes.append(
            ([place[name] for name in columns], None if family is None else _checked(family), together)
        )
    return wishes


def _checked(family: Any) -> Family:
    if isinstance(family, type) and issubclass(family, Family):
        raise TypeError(f"A family is an instance: write {family.__name__}(), not {family.__name__}.")
    if not isinstance(family, Family):
        raise TypeError(
            f"{quote(family)} is not a family. Use one such as bayesnb.Gaussian(), or a dict of them."
        )
    # A number that JAX has worked out, such as a tuned strength, is from here on a number like any other.
    numbers = family._hyperparameters().items()
    worked_out = {k: a.item() for k, a in numbers if in_jax(a) and not is_traced(a) and not a.ndim}
    return family._with_options(**worked_out) if worked_out else family
