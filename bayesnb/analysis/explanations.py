"""The joint, taken apart into each block's evidence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.blocks import Block, Group
from bayesnb.densities.base import Density
from bayesnb.densities.sparse import MostlyZeros, Sparse
from bayesnb.families import Text
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Source
from bayesnb.inference.scoring import host_chunks, score
from bayesnb.numerics.cells import entry_rows, plain, sum_entries
from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.functions import log, weigh

PRIOR, SHARED, OTHER = "(prior)", "(shared)", "(other)"
# Some terms of one block: its place in the order, and the terms' rows, names and values by class.
Terms = tuple[int, np.ndarray, np.ndarray, Float[np.ndarray, "terms classes"]]


def explain(
    fit: Fit, source: Source, names: Sequence[Any], top: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each term's row, block, name and value for each class, ordered by row and then by column."""
    readers = [source.reader(group) for group in fit.groups]
    itemised = [_itemised(fit, *pair) for pair in zip(fit.groups, fit.predictor._densities, strict=True)]
    joint = None if fit.user_program is None else score(fit, source, "joint")

    def terms_of(chunk: slice) -> Iterator[Terms]:
        rows, blank = np.arange(chunk.start, chunk.stop), np.full(chunk.stop - chunk.start, "", object)
        whole = {-1: np.tile(log(fit.class_probs) + fit.offsets, (len(rows), 1))}
        explained = whole[-1]
        for group, density, by_entry, read in zip(
            fit.groups, fit.predictor._densities, itemised, readers, strict=True
        ):
            x = read(chunk)
            by_block = np.asarray(density.by_block(x if isinstance(density, Sparse) else plain(x)))
            explained = explained + by_block.sum(1)
            if by_entry is not None:
                complete = by_entry is density and isinstance(group.family, TokenFamily)
                at, columns, values, rest = _entries(by_entry, x, None if complete else by_block[:, 0], top)
                yield group.columns[0], rows[at], token_names(group.first, columns, names), values
                yield group.columns[0], rows, np.full(len(rows), OTHER, object), rest
                continue
            for j, block in enumerate(group.blocks):  # all views of a column make one term
                whole[block.columns[0]] = whole.get(block.columns[0], 0) + by_block[:, j]
        if joint is not None:
            whole[len(names)] = _less(joint[chunk], explained)
        yield from ((place, rows, blank, values) for place, values in whole.items())

    chunks = map_chunks(lambda chunk: list(terms_of(chunk)), host_chunks(fit, source))
    parts = [(np.full(len(terms[1]), terms[0]), *terms[1:]) for chunk in chunks for terms in chunk]
    places, rows, labels, values = map(np.concatenate, zip(*parts, strict=True))
    order, blocks = np.lexsort((places, rows)), np.fromiter([*names, SHARED, PRIOR], object)
    return rows[order], blocks[places[order]], labels[order], values[order]


def _itemised(fit: Fit, group: Group, density: Density) -> Sparse | None:
    """What gives each entry of a sparse block its share. Draws do not split, so their mean stands in."""
    if isinstance(density, Sparse):
        return density
    if not group.first.sparse:
        return None
    at_mean = group.prior._density({k: draws.mean(0) for k, draws in fit.drawn_parameters(group).items()})
    return at_mean if isinstance(at_mean, Sparse) else MostlyZeros.of(at_mean.scaled(group.informative))


def _entries(
    density: Sparse, x: scipy.sparse.csr_array, total: np.ndarray | None, top: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Float[np.ndarray, "rows classes"]]:
    """The rows, columns and values of each row's `top` entries on which the classes differ most; the rest.

    The rest is the other entries, and whatever else there is in `total`.
    """
    rows, values = entry_rows(x), weigh(density.weight, density.by_entry(x))
    spread = np.where(x.data == 0, -1, np.ptp(np.maximum(values, -1e300), axis=1))
    order = np.lexsort((-spread, rows))
    kept = order[(np.arange(x.nnz) - x.indptr[rows] < top) & (spread[order] >= 0)]
    others = values.copy()
    others[kept] = 0
    rest = sum_entries(x, others) + (0 if total is None else _less(total, sum_entries(x, values)))
    return rows[kept], x.indices[kept], values[kept], rest


def _less(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """What `part` leaves of `total`: nothing, where it already rules a class out."""
    return np.subtract(total, part, out=np.zeros_like(total), where=np.isfinite(part))


def token_names(block: Block, columns: np.ndarray, names: Sequence[Any]) -> np.ndarray:
    """The words, hash buckets or column names at these positions of a wide block."""
    if not isinstance(block.family, Text):
        return np.fromiter((names[block.columns[j]] for j in columns), object)
    words = block.family.vocabulary
    return np.fromiter((words[j] if words else f"#{j}" for j in columns), object)
