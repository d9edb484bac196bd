"""Partial pooling: each stratum is fitted to its own rows, and to the other strata's at a lower weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bayesnb.families import Conjugate, OneDependence
from bayesnb.families.levels.categorical import is_monotone
from bayesnb.messages import quote
from bayesnb.terms.blocks import Block
from bayesnb.terms.strata.columns import StratifiedColumns
from bayesnb.terms.strata.joint import StratifiedBlock
from bayesnb.terms.strata.shares import Shares
from bayesnb.terms.term import Term


@dataclass(frozen=True, eq=False)
class Strata:
    """The column that names each row's stratum, as a block knows it."""

    column: int
    labels: tuple[Any, ...]
    is_own: bool = False  # whether the block is that of this very column

    def term(self, family: Conjugate, **options: Any) -> Term:
        kind = Shares if self.is_own else StratifiedBlock if family.joint else StratifiedColumns
        return kind(family=family, stratum=self.column, num_strata=max(len(self.labels), 1), **options)

    def around(self, block: Block) -> Block:
        """The block within these strata. Whether cells are missing stays the population's evidence."""
        if cause := _why_not(block):
            raise ValueError(
                f"Column {quote(block.name)}, {type(block.family).__name__}, {cause}, or fit without strata."
            )
        is_own = tuple(block.columns) == (self.column,)
        return block if block.family.reads == "gaps" else replace(block, strata=replace(self, is_own=is_own))


def in_strata(blocks: Sequence[Block], column: int) -> list[Block]:
    """The blocks, each within the levels of the one that reads this column."""
    labels = next(block.labels for block in blocks if block.columns[0] == column)
    return list(map(Strata(column, labels or ()).around, blocks))


def _why_not(block: Block) -> str:
    family = block.family
    if not isinstance(family, Conjugate):
        return "has no sufficient statistics for strata to share. Give it a conjugate family"
    if block.sparse and not family.joint:
        return "is sparse, and every stratum needs dense statistics of it. Give a dense table"
    no_evidence = "no evidence from which to learn how much strata differ"
    if is_monotone(family):
        return f"has monotone log odds, which leave {no_evidence}. Drop `monotone`"
    if isinstance(family, OneDependence):
        return f"is a mean of models, which has {no_evidence}. Use TreeAugmented()"
    if getattr(family, "min_count", 1) > 1:
        return "sets rare words aside for all strata together, so updates would not be exact. Drop min_count"
    return ""
