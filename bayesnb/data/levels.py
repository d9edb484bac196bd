"""Move a block's counts from one list of levels or words to another."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.blocks import Block, RareWords
from bayesnb.data.labels import positions_of, union
from bayesnb.families import Categorical, Text


def labels_of(family: Any) -> tuple[Any, ...] | None:
    """A family's levels or vocabulary, if it has either."""
    if isinstance(family, Categorical):
        return family.levels
    return family.vocabulary if isinstance(family, Text) else None


def declared_labels(block: Block) -> bool:
    """Whether the user fixed the levels or the vocabulary."""
    return labels_of(block.given) is not None


def with_labels(family: Any, labels: tuple[Any, ...]) -> Any:
    """The family with these levels or words. If each has a concentration, a new one gets the least."""
    concentration, before = family.concentration, labels_of(family)
    if isinstance(concentration, tuple) and before is not None:
        own, least = dict(zip(before, concentration, strict=False)), min(concentration)
        concentration = tuple(own.get(label, least) for label in labels) or concentration[:1]
    return family._with(
        concentration=concentration, **{"vocabulary" if isinstance(family, Text) else "levels": labels}
    )


def _moved(counts: np.ndarray, before: tuple[Any, ...], after: tuple[Any, ...]) -> np.ndarray:
    with_blank = np.concatenate([counts, np.zeros((*counts.shape[:-1], 1))], -1)
    return with_blank[..., positions_of(after, before) if after else [-1]]


def relabel(block: Block, statistics: Any, labels: tuple[Any, ...]) -> tuple[Block, Any]:
    """The block with exactly these levels or words; a new one has no counts."""
    before = labels_of(block.family) or ()
    if labels == before:
        return block, statistics
    family, given = with_labels(block.family, labels), getattr(block.given, "concentration", None)
    if isinstance(given, tuple):  # the user's own, for the levels of all rows: the finished fit checks it
        family = family._with(concentration=given)
    counts = _moved(statistics.counts, before, labels)
    return replace(block, family=family), replace(statistics, counts=counts)


def drop_unseen(block: Block, statistics: Any) -> tuple[Block, Any]:
    """Keep only the levels that were counted, unless they were declared."""
    if not isinstance(block.family, Categorical) or declared_labels(block):
        return block, statistics
    totals = statistics.counts.sum((0, 1))
    return relabel(
        block, statistics, tuple(v for v, n in zip(block.family.levels, totals, strict=False) if n > 0)
    )


def set_rare_words_aside(block: Block, statistics: Any) -> tuple[Block, Any]:
    """Move words below `Text.min_count` out of the vocabulary, but keep their counts."""
    text = block.family
    if not isinstance(text, Text) or text.min_count <= 1 or declared_labels(block):
        return block, statistics
    words = np.array(text.vocabulary, object)
    # With fractional weights, the order in which rows were added must not decide.
    common = statistics.counts.sum(0)[: len(words)] >= text.min_count * (1 - 1e-12)
    rare = RareWords(tuple(words[~common]), statistics.counts[:, : len(words)][:, ~common])
    return relabel(replace(block, rare=rare), statistics, tuple(words[common]))


def bring_rare_words_back(block: Block, statistics: Any) -> tuple[Block, Any]:
    if (rare := block.rare) is None:
        return block, statistics
    words = union(labels_of(block.family) or (), rare.words)
    block, statistics = relabel(replace(block, rare=None), statistics, words)
    return block, replace(statistics, counts=statistics.counts + _moved(rare.counts, rare.words, words))
