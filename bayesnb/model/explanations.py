"""The joint, taken apart into each block's evidence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.families.density import Density, MostlyZeros, Sparse
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.numerics.cells import entry_rows, plain, sum_entries
from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.functions import log, weigh
from bayesnb.terms.blocks import Block
from bayesnb.terms.rows import Source
from bayesnb.terms.strata.base import Stratified
from bayesnb.terms.term import Term

PRIOR, SHARED, OTHER = "(prior)", "(shared)", "(other)"
STRATUM = "(stratum)"  # what the row's stratum changes of a column's evidence
# Some lines: their blocks' places in the order, and their rows, names and values by class.
Lines = tuple[int | np.ndarray, np.ndarray, np.ndarray, Float[np.ndarray, "terms classes"]]
Evidence = tuple[Sequence[int], Float[np.ndarray, "rows blocks classes"]]  # with its blocks' places


def explain(fit: Fit, source: Source, top: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each term's row, block, name and value for each class, ordered by row and then by column."""
    names, readers = fit.schema.names, [source.reader(term) for term in fit.terms]
    own_densities, of_population = fit.predictor._densities, fit.population.predictor._densities
    triples = zip(fit.terms, own_densities, of_population, strict=True)
    densities = [own if term is fit.shares else usual for term, own, usual in triples]
    itemised = [_itemised(fit, *pair) for pair in zip(fit.terms, densities, strict=True)]
    joint = None if fit.user_program is None else score(fit, source, "joint")
    firsts = [[block.columns[0] for block in term.blocks] for term in fit.terms]

    def lines_of(chunk: slice) -> Iterator[Lines]:
        rows, cells = np.arange(chunk.start, chunk.stop), [read(chunk) for read in readers]
        explained, boost = (
            np.tile(log(fit.class_probs) + fit.offsets, (len(rows), 1)),
            np.ones((len(rows), 1)),
        )
        whole: list[Evidence] = [([-1], explained[:, None])]
        of_stratum: list[Evidence] = []
        if (stack := fit.stack) is not None:
            boost *= stack.boost(cells)
            if None in stack.sources:
                places = [_first_column(fit.terms[k], cell) for k, own in stack.places for cell in own]
                whole += [
                    ([place], own[:, None]) for place, own in zip(places, stack.by_column(cells), strict=True)
                ]
        for k, (term, density, by_entry) in enumerate(zip(fit.terms, densities, itemised, strict=True)):
            x = term.own_cells(cells[k])
            by_block = np.asarray(density.by_block(x if isinstance(density, Sparse) else plain(x)))
            explained = explained + by_block.sum(1)
            if isinstance(term, Stratified):
                is_known = term.slots(cells[k])[:, None, None] < term.num_strata
                change = np.where(is_known, _less(own_densities[k].by_block(cells[k]), by_block), 0)
                of_stratum.append((firsts[k], boost[..., None] * change))
            if by_entry is None:
                whole.append((firsts[k], boost[..., None] * by_block))
                continue
            complete = by_entry is density and term.reads_counts
            values = weigh(by_entry.weight, by_entry.by_entry(x))
            rest = 0 if complete else boost * _less(by_block[:, 0], sum_entries(x, values))
            values = boost[entry_rows(x)] * values + (stack.by_entry(k, x) if stack else 0)
            kept, others = _strongest(x, values, top)
            tokens = token_names(term.first, x.indices[kept], names)
            yield term.columns[0], rows[entry_rows(x)[kept]], tokens, values[kept]
            yield term.columns[0], rows, np.full(len(rows), OTHER, object), others + rest
        if joint is not None:
            whole.append(([len(names)], _less(joint[chunk], explained)[:, None]))
        yield _by_place(whole, rows, "")
        if of_stratum:
            yield _by_place(of_stratum, rows, STRATUM)

    dense = fit.num_classes * sum(term.width for term in fit.terms if fit.is_drawn(term))  # as draws read it
    chunks = map_chunks(
        lambda chunk: list(lines_of(chunk)),
        source.chunks(fit.terms, per_cell=fit.num_classes, per_row=dense, room=2**20),
    )
    parts = [(np.full(len(terms[1]), terms[0]), *terms[1:]) for chunk in chunks for terms in chunk]
    places, rows, labels, values = map(np.concatenate, zip(*parts, strict=True))
    order, blocks = np.lexsort((places, rows)), np.fromiter([*names, SHARED, PRIOR], object)
    return rows[order], blocks[places[order]], labels[order], values[order]


def _by_place(evidence: Sequence[Evidence], rows: np.ndarray, name: str) -> Lines:
    """All views of a column make one line for each row."""
    places = np.unique(np.concatenate([own for own, _ in evidence]))
    total = np.zeros((len(rows), len(places), evidence[0][1].shape[2]))
    for own, values in evidence:
        np.add.at(total.swapaxes(0, 1), places.searchsorted(own), values.swapaxes(0, 1))
    names = np.full(len(rows) * len(places), name, object)
    return (
        np.tile(places, len(rows)),
        rows.repeat(len(places)),
        names,
        total.reshape(len(names), total.shape[2]),
    )


def _itemised(fit: Fit, term: Term, density: Density) -> Sparse | None:
    """What gives each entry of a sparse block its share. Draws do not split, so their mean stands in."""
    if isinstance(density, Sparse):
        return density
    if not (term.sparse and term.conjugate and fit.is_drawn(term)):
        return None
    mean = {name: draws.mean(0) for name, draws in fit.drawn_parameters(term).items()}
    if not term.family.joint:
        return MostlyZeros.of(term.density_at(mean).scaled(term.informative))
    return at_mean if isinstance(at_mean := term.density_at(mean), Sparse) else None


def _first_column(term: Term, cell: int) -> int:
    """Of the block that holds this cell."""
    return next(block.columns[0] for block in term.blocks if term.columns[cell] in block.columns)


def _strongest(
    x: scipy.sparse.csr_array, values: Float[np.ndarray, "entries classes"], top: int
) -> tuple[np.ndarray, Float[np.ndarray, "rows classes"]]:
    """Each row's `top` entries on which the classes differ most, and the sum of its others."""
    rows = entry_rows(x)
    spread = np.where(x.data == 0, -1, np.ptp(np.maximum(values, -1e300), axis=1))
    order = np.lexsort((-spread, rows))
    kept = order[(np.arange(x.nnz) - x.indptr[rows] < top) & (spread[order] >= 0)]
    others = values.copy()
    others[kept] = 0
    return kept, sum_entries(x, others)


def _less(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """What `part` leaves of `total`: nothing, where it already rules a class out."""
    return np.subtract(total, part, out=np.zeros_like(total), where=np.isfinite(part))


def token_names(block: Block, columns: np.ndarray, names: Sequence[Any]) -> np.ndarray:
    """The words, hash buckets or column names at these positions of a wide block."""
    if block.family.reads != "text":
        return np.fromiter((names[block.columns[j]] for j in columns), object)
    words = block.labels
    return np.fromiter((words[j] if words else f"#{j}" for j in columns), object)
