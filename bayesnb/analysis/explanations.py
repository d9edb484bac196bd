"""The joint, taken apart into each block's evidence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.blocks import Block
from bayesnb.densities.sparse import Sparse
from bayesnb.families import Text
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Source
from bayesnb.inference.scoring import host_chunks, score
from bayesnb.numerics.cells import entry_rows, plain
from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.functions import log

PRIOR, SHARED, OTHER = "(prior)", "(shared)", "(other)"
# Some terms of one block: its place in the order, and the terms' rows, names and values by class.
Terms = tuple[int, np.ndarray, np.ndarray, Float[np.ndarray, "terms classes"]]


def explain(
    fit: Fit, source: Source, names: Sequence[Any], top: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each term's row, block, name and value for each class, ordered by row and then by column."""
    readers = [source.reader(group) for group in fit.groups]
    joint = None if fit.user_program is None else score(fit, source, "joint")

    def terms_of(chunk: slice) -> Iterator[Terms]:
        rows, blank = np.arange(chunk.start, chunk.stop), np.full(chunk.stop - chunk.start, "", object)
        whole = {-1: np.tile(log(fit.class_probs) + fit.offsets, (len(rows), 1))}
        for group, density, read in zip(fit.groups, fit.predictor._densities, readers, strict=True):
            x = read(chunk)
            by_block = np.asarray(density.by_block(x if isinstance(density, Sparse) else plain(x)))
            if isinstance(density, Sparse):
                entries, labels, values = _entries(group.first, density, x, by_block[:, 0], names, top)
                yield group.columns[0], rows[entries], labels, values
                continue
            for j, block in enumerate(group.blocks):  # all views of a column make one term
                whole[block.columns[0]] = whole.get(block.columns[0], 0) + by_block[:, j]
        if joint is not None:
            whole[len(names)] = joint[chunk] - sum(whole.values())
        yield from ((place, rows, blank, values) for place, values in whole.items())

    chunks = map_chunks(lambda chunk: list(terms_of(chunk)), host_chunks(fit, source, fit.num_classes))
    parts = [(np.full(len(terms[1]), terms[0]), *terms[1:]) for chunk in chunks for terms in chunk]
    places, rows, labels, values = map(np.concatenate, zip(*parts, strict=True))
    order, blocks = np.lexsort((places, rows)), np.fromiter([*names, SHARED, PRIOR], object)
    return rows[order], blocks[places[order]], labels[order], values[order]


def _entries(
    block: Block,
    density: Sparse,
    x: scipy.sparse.csr_array,
    total: np.ndarray,
    names: Sequence[Any],
    top: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's `top` entries on which the classes differ most, and then one term for all the rest."""
    rows, values = entry_rows(x), density.weight * density.by_entry(x)
    order = np.lexsort((-np.ptp(np.maximum(values, -1e300), axis=1), rows))
    kept = order[np.arange(x.nnz) - x.indptr[rows] < top]
    shown = np.zeros_like(total)
    np.add.at(shown, rows[kept], values[kept])
    rest = total - np.where(np.isfinite(shown), shown, 0)
    labels = np.append(token_names(block, x.indices[kept], names), np.full(len(total), OTHER, object))
    return np.append(rows[kept], np.arange(len(total))), labels, np.vstack([values[kept], rest])


def token_names(block: Block, columns: np.ndarray, names: Sequence[Any]) -> np.ndarray:
    """The words, hash buckets or column names at these positions of a wide block."""
    if not isinstance(block.family, Text):
        return np.fromiter((names[block.columns[j]] for j in columns), object)
    words = block.family.vocabulary
    return np.fromiter((words[j] if words else f"#{j}" for j in columns), object)
