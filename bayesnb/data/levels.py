"""Move a block's statistics, by their named axes, from one list of columns, levels or words to another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.data.labels import positions_of, union
from bayesnb.data.spellings import as_known
from bayesnb.terms.blocks import Block, RareWords
from bayesnb.terms.term import Term


def take(array: np.ndarray, positions: np.ndarray, axis: int = 0) -> np.ndarray:
    """Position -1 is a new entry, of zeros."""
    padding = [(0, int(own == axis % array.ndim)) for own in range(array.ndim)]
    return np.pad(array, padding).take(positions, axis)


def relabelled(block: Block, labels: tuple[Any, ...]) -> Block:
    """The block with exactly these levels or words."""
    if labels == block.labels:
        return block
    family: Any = block.family
    # What the user gave for each level is for the levels of all rows, and the finished fit checks it.
    given = block.given._hyperparameters() if block.given else {}
    per_level = {name: value for name, value in given.items() if isinstance(value, tuple)}
    return replace(block, family=family._with_labels(labels)._with_options(**per_level))


def with_labels_of(block: Block, other: Block) -> Block:
    """The block with the other's levels or words too."""
    pairs = zip(block.parts, other.parts, strict=True)
    return block.of_parts(
        [a if a.labels is None else relabelled(a, union(a.labels, b.labels or ())) for a, b in pairs]
    )


def with_spellings_of(term: Term, other: Block) -> Term:
    """A term of one block, with the levels that the other has too spelled as they are there."""
    pairs = zip(term.first.parts, other.parts, strict=True)
    parts = [a if a.labels is None else relabelled(a, as_known(a.labels, b.labels or ())) for a, b in pairs]
    return term.with_blocks([term.first.of_parts(parts)])


def moved(term: Term, block: Block) -> Term:
    """A term of one block, laid out as this other block. A new level or word has no counts."""
    if block is term.first:
        return term
    family, statistics = term.family, dict(term.statistics)
    for axis in ("columns", "levels"):
        before, after = _entries(term.first, axis), _entries(block, axis)
        for name in statistics if before != after else ():
            axes = ("classes", *["columns"] * (not family.joint), *family.axes.get(name, ()))
            for position in (at for at, own in enumerate(axes) if own == axis):
                statistics[name] = take(statistics[name], positions_of(after, before), position)
    return term.with_blocks([block], statistics=statistics)


def _entries(block: Block, axis: str) -> Sequence[Any]:
    """What lies along an axis. Parts have their levels end to end, and no levels leave one blank."""
    if axis == "columns":
        return (block.labels or [None]) if block.family.reads == "text" else block.columns
    if block.parts == [block]:
        return block.level_labels or [None]
    discrete = (part for part in block.parts if part.family._level_labels is not None)
    return [(part.columns[0], label) for part in discrete for label in _entries(part, axis)]


def has_unseen(term: Term) -> bool:
    guessed = term.family.reads == "levels" and any(block.can_guess_levels for block in term.blocks)
    return guessed and not term.statistics["counts"].any(0).all()


def drop_unseen(term: Term) -> Term:
    """Keep only the levels that were counted, where they were guessed."""
    if not term.first.can_guess_levels:
        return term
    totals = term.statistics["counts"].sum((0, 1))
    return moved(
        term,
        relabelled(
            term.first, tuple(v for v, n in zip(term.first.labels or (), totals, strict=False) if n > 0)
        ),
    )


def set_rare_words_aside(term: Term) -> Term:
    """Move words below `min_count` out of the vocabulary, but keep their counts."""
    block = term.first
    if term.family.reads != "text" or term.family.min_count <= 1 or not block.learns_labels:
        return term
    words, counts = np.array(block.labels, object), term.statistics["counts"]
    # With fractional weights, the order in which rows were added must not decide.
    common = counts.sum(0)[: len(words)] >= term.family.min_count * (1 - 1e-12)
    rare = RareWords(tuple(words[~common]), counts[:, : len(words)][:, ~common])
    return moved(term, relabelled(replace(block, rare=rare), tuple(words[common])))


def bring_rare_words_back(term: Term) -> Term:
    if (rare := term.first.rare) is None:
        return term
    words = union(term.first.labels or (), rare.words)
    term = moved(term, relabelled(replace(term.first, rare=None), words))
    counts = term.statistics["counts"] + take(rare.counts, positions_of(words or [None], rare.words), 1)
    return replace(term, statistics=term.statistics | {"counts": counts})
