"""Blocks, the model's units of evidence, and groups, in which alike blocks are computed together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from bayesnb.families import Bernoulli, Family, Gaussian, Multinomial, Text
from bayesnb.families.base import Builtin
from bayesnb.families.conjugate import Conjugate
from bayesnb.families.tokens import TokenFamily
from bayesnb.messages import no_such_column, quote
from bayesnb.numerics.functions import Array, namespace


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
    weight: float = 1.0
    generative: bool = True  # False for a further view of a column, which only the calibrated score uses
    rare: RareWords | None = None
    damping: float = 0.0  # a calibrated score divides a block of tokens by the row's length to this power

    @property
    def width(self) -> int:
        return self.family._width if isinstance(self.family, Text) else len(self.columns)

    @property
    def learns_vocabulary(self) -> bool:
        """Whether a word that no training row has is unknown, and so ignored."""
        return (
            isinstance(self.given, Text) and self.given.vocabulary is None and self.given.num_features is None
        )

    @property
    def wide(self) -> bool:
        """Whether its sites have a column axis."""
        return self.sparse or len(self.columns) > 1 or not isinstance(self.family, Builtin)


@dataclass(frozen=True, eq=False)
class Group:
    """One wide block, or any number of alike single columns, with the statistics of their rows."""

    blocks: tuple[Block, ...]
    statistics: Any = None

    @property
    def first(self) -> Block:
        return self.blocks[0]

    @cached_property
    def family(self) -> Any:
        """One family whose options have a column axis wherever the blocks' differ."""
        family = self.first.family
        return family._serving([b.family for b in self.blocks]) if isinstance(family, Builtin) else family  # type: ignore[misc]

    @cached_property
    def columns(self) -> Sequence[int]:
        return compact([column for block in self.blocks for column in block.columns])

    @property
    def width(self) -> int:
        return self.first.width * len(self.blocks)

    @property
    def conjugate(self) -> bool:
        return isinstance(self.family, Conjugate)

    @cached_property
    def weights(self) -> Float[np.ndarray, " blocks"]:
        return np.array([block.weight for block in self.blocks])

    @cached_property
    def informative(self) -> Float[Array, " columns"]:
        """0 for a masked column: one that is constant or empty, where the family takes its scale from it."""
        informative = self.family._informative(self.statistics)
        return namespace(informative).broadcast_to(informative, (1, self.width))[0]

    @cached_property
    def evidence(self) -> Any:
        """The statistics, less those of masked columns."""
        if self.family._informative(self.statistics) is True:
            return self.statistics
        return self.statistics.map(lambda array: array * self.informative)

    @cached_property
    def prior(self) -> Any:
        return self.family._prior(self.statistics)

    @cached_property
    def posterior(self) -> Any:
        return self.prior._update(self.evidence)

    def by_block(self) -> list[tuple[Block, Any]]:
        """Each block with its own statistics."""
        if self.first.wide:
            return [(self.first, self.statistics)]
        return [(block, self.statistics.column(j)) for j, block in enumerate(self.blocks)]


def compact(columns: Sequence[int]) -> Sequence[int]:
    """Positions as a range if they are one, so that they can be sliced and are cheap to hash."""
    run = range(columns[0], columns[0] + len(columns))
    return run if list(columns) == list(run) else tuple(columns)


def selector(columns: Sequence[int]) -> slice | np.ndarray:
    return slice(columns.start, columns.stop) if isinstance(columns, range) else np.array(columns)


def group_blocks(blocks: Iterable[Block]) -> list[Group]:
    """Gather alike blocks, in order of first appearance."""
    alike: dict[Any, list[Block]] = {}
    for block in blocks:
        family: Any = block.family
        key = id(block) if block.wide else (type(family), family._likeness(), block.generative)
        alike.setdefault(key, []).append(block)
    return [Group(tuple(members)) for members in alike.values()]


def regroup(counted: Iterable[tuple[Block, Any]]) -> tuple[Group, ...]:
    """Groups from blocks that each have their statistics."""
    statistics = dict(counted)
    groups = group_blocks(statistics)
    parts = [[statistics[block] for block in group.blocks] for group in groups]
    return tuple(
        replace(g, statistics=type(p[0]).side_by_side(p)) for g, p in zip(groups, parts, strict=True)
    )


def blocks_of(groups: Iterable[Group]) -> list[tuple[Block, Any]]:
    """All blocks with their statistics: the generative ones first, in the order of their columns."""
    counted = [pair for group in groups for pair in group.by_block()]
    return sorted(counted, key=lambda pair: (not pair[0].generative, pair[0].columns[0]))


def assign_families(
    names: Sequence[Any], families: Any, sparse: bool = False
) -> tuple[list[int], list[tuple[Sequence[int], Family | None]]]:
    """Read the `families` argument.

    Gives the positions of the columns that are used, and for each block its positions among those and
    its family, with None where the dtype decides.
    """
    if isinstance(families, Mapping):
        wishes = _read_mapping(names, families)
    else:
        wishes = [] if families is None else [(list(range(len(names))), _checked(families), False)]
    named = {position for positions, _, _ in wishes for position in positions}
    rest = [position for position in range(len(names)) if position not in named]
    blocks: list[tuple[list[int], Family | None]] = [(rest, Gaussian())] if sparse and rest else []
    blocks += [] if sparse else [([position], None) for position in rest]
    for positions, family, together in wishes:
        if family is not None and positions:
            whole = _makes_one_block(family, len(positions), together, sparse)
            blocks += [(positions, family)] if whole else [([position], family) for position in positions]
    used = sorted(position for positions, _ in blocks for position in positions)
    if not used:
        raise ValueError("There are no columns to learn from. Give at least one besides the target.")
    place = {position: j for j, position in enumerate(used)}
    blocks.sort(key=lambda block: block[0][0])
    return used, [(compact([place[p] for p in positions]), family) for positions, family in blocks]


def is_sparse_block(family: Family, sparse_input: bool) -> bool:
    return isinstance(family, TokenFamily) or (sparse_input and isinstance(family, Gaussian | Bernoulli))


def _makes_one_block(family: Family, num_columns: int, together: bool, sparse: bool) -> bool:
    if isinstance(family, Builtin):
        return isinstance(family, Multinomial) or (
            is_sparse_block(family, sparse) and not isinstance(family, Text)
        )
    return together or family._is_joint(num_columns)


def _read_mapping(names: Sequence[Any], families: Mapping[Any, Any]) -> list[tuple[list[int], Any, bool]]:
    place = {name: position for position, name in enumerate(names)}
    taken: set[int] = set()
    wishes = []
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
    return family
