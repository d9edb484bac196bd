"""What counts as one observation, and is left out as one: a row with its copies, or a group of rows."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int, UInt64

from bayesnb.families.belief import Moments
from bayesnb.inference import copies
from bayesnb.inference.fit import Fit
from bayesnb.inference.weights import Weights
from bayesnb.numerics.batch import index_type
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, in_jax
from bayesnb.terms.rows import Rows, Source
from bayesnb.terms.term import Term

SEARCHED_ROWS, NUM_ORDERS = 2**17, 2  # two, since copies may differ in the first column


class Distinct(NamedTuple):
    """A table's distinct rows."""

    key: UInt64[np.ndarray, " distinct"]
    first: Int[np.ndarray, " distinct"]  # where each first occurs
    y: Int[np.ndarray, " distinct"]
    weight: Float[np.ndarray, " distinct"]  # as the user gave it, of all its occurrences
    rows: Int[np.ndarray, " distinct"]  # how many those are
    uniform: Float[np.ndarray, " distinct"]  # on (0, 1], and the same in any order and any units

    @classmethod
    def of(cls, fit: Fit, batch: Rows, groups: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        """Also, for each row of the batch, which of them it is."""
        key, seed = _hashes(fit, fit.generative_terms, batch.x)
        for labels in (batch.y, 0 if groups is None else groups, getattr(fit.method, "seed", 0)):
            key, seed = (copies.scrambled(own + np.asarray(labels, np.uint64)) for own in (key, seed))
        key, first, row_of = _unique(key)
        uniform = (seed[first] + 1.0) / 2**64
        del seed  # millions of rows have no room to spare
        rows, weight = np.bincount(row_of).astype(first.dtype), np.bincount(row_of, batch.weights)
        return cls(key, first, batch.y[first], weight, rows, uniform), row_of

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(own[which] for own in self))

    def repeats(self, fit: Fit) -> Float[np.ndarray, " distinct"]:
        """How often each is said to have been seen."""
        return self.weight if fit.weights is not None and fit.weights.are_counts else 1.0 * self.rows


def _unique(key: UInt64[np.ndarray, " rows"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct keys, where each first occurs, and each row's. `np.unique` takes more memory."""
    order = np.argsort(key, kind="stable").astype(index_type(len(key)))
    ordered, is_new, row_of = key[order], np.ones(len(key), bool), np.empty_like(order)
    is_new[1:] = ordered[1:] != ordered[:-1]
    row_of[order] = is_new.cumsum(dtype=order.dtype) - 1
    return ordered[is_new], order[is_new], row_of


def _hashes(fit: Fit, terms: Sequence[Term], source: Source) -> UInt64[np.ndarray, "2 rows"]:
    """One of each row's very cells, and one that is blind to the units of measurements."""

    def of_term(term: Term) -> np.ndarray:
        read, factors = source.reader(term), _factors(fit, term)
        if term.sparse or not term.is_located or term.statistics.keys() != Moments.__annotations__.keys():
            exact = map_chunks(lambda rows: copies.row_hashes(read(rows), factors), source.chunks([term]))
            return np.tile(np.concatenate(list(exact)), (2, 1))
        moments = Moments(**term.statistics).pooled()
        slopes = 1e6 * factors / 2**64 / moments.variance**0.5

        def of_chunk(rows: slice) -> np.ndarray:
            centred = ((x := read(rows)) - moments.origin) - moments.offset
            gaps = np.isnan(centred)
            centred[gaps] = 0
            rough = (centred @ slopes + gaps @ (factors / 2**44)).round()
            return np.stack(
                [copies.row_hashes(x, factors), copies.scrambled(rough.astype(np.int64).view(np.uint64))]
            )

        return np.hstack(list(map_chunks(of_chunk, source.chunks([term], room=2**16))))

    return reduce(np.add, (of_term(term.population) for term in terms))


def _factors(fit: Fit, term: Term) -> UInt64[np.ndarray, " cells"]:
    """A random number for each cell, which goes with its column's name and not with its place."""
    if term.sparse or term.width != len(term.columns):
        return copies.factors(zlib.crc32(term.first.name.encode(errors="replace")) + np.arange(term.width))
    names = (str(name).encode(errors="replace") for name in fit.schema.names[list(term.columns)])
    return copies.factors(np.array([zlib.crc32(name) for name in names]))


def columns_of(fit: Fit, source: Source, rows: np.ndarray) -> tuple[list[copies.Column], bool]:
    """As many columns of these rows as are worth looking at for copies, and whether those are all."""
    columns, terms = list[copies.Column](), [term.population for term in fit.generative_terms]
    names = [str(name) for name in fit.schema.names]
    narrow = [term for term in terms if not term.sparse or term.width <= copies.most_columns(len(rows))]
    cells = [(t, j) for t in narrow for j in range(t.width)]
    cells.sort(key=lambda cell: names[cell[0].columns[min(cell[1], len(cell[0].columns) - 1)]])
    wanted: dict[Term, list[int]] = {}
    for term, j in cells[: copies.most_columns(len(rows))]:
        wanted.setdefault(term, []).append(j)
    for term, used in wanted.items():
        read, chunks = source.reader(term), row_chunks(len(rows), term.width, 2**22)
        x = np.concatenate([as_floats(plain(read(rows[chunk]))[:, used]) for chunk in chunks])
        for j, own in zip(used, x.T, strict=True):
            family = term.families[j] if len(term.families) == term.width else term.family
            columns.append(copies.Column.of(own, family.reads == "numbers"))
    return columns, len(columns) == sum(term.width for term in terms)


def with_units(fit: Fit, batch: Rows) -> Rows:
    """The training rows in the fit's own weights, such that leaving one out takes its copies too."""
    some = [term.column(0) for term in fit.generative_terms if not (term.sparse or term.family.joint)][:3]
    unit = batch.weights if fit.weights is None or not fit.weights.are_counts else None
    # In most tables a few columns tell all rows apart.
    if unit is None or not some or not np.diff(np.sort(_hashes(fit, some, batch.x)[0])).all():
        distinct, row_of = Distinct.of(fit, batch)
        repeats = distinct.repeats(fit)
        if repeats.max() > 1:
            columns, are_all = columns_of(fit, batch.x, distinct.first)
            repeats = copies.observations(columns if are_all else None, distinct.y, repeats)
        unit = (distinct.weight / repeats)[row_of]
    return fit.discounted(replace(batch, unit=unit))


@dataclass(frozen=True, eq=False)
class Units:
    """How many independent observations some distinct rows are, and which of them belong together."""

    draws: Float[np.ndarray, " distinct"]  # of each row's repeats, those that are no copies
    in_group: Float[np.ndarray, " distinct"]  # how many draws of its group say as much as one by itself
    groups: Int[np.ndarray, " rows"] | None  # for each row of the source

    @classmethod
    def of(cls, fit: Fit, source: Source, distinct: Distinct, groups: np.ndarray | None) -> Self:
        repeats, may_be_near = distinct.repeats(fit), _may_have_near_copies(fit, source, distinct)
        if groups is None and not may_be_near and repeats.max() <= 1:
            return cls(repeats, np.ones(len(repeats)), None)
        columns, are_all = columns_of(fit, source, distinct.first)
        draws = copies.observations(columns if are_all else None, distinct.y, repeats)
        pairs = distinct.first[copies.near_copies(columns if may_be_near else [], distinct.y)]
        given = np.arange(source.num_rows) if groups is None else groups
        joined = copies.joined(int(given.max()) + 1, given[pairs])[given]
        # Without the user's word for it, a row's repeats by chance do not belong together.
        sizes = np.ones(len(draws)) if groups is None else draws
        if np.ptp(joined) == 0 or (len(joined) == len(draws) and np.bincount(joined, sizes).max() == 1):
            return cls(draws, np.ones(len(draws)), None)
        return cls(draws, design_effect(distinct.y, sizes, joined[distinct.first]), joined)


def _may_have_near_copies(fit: Fit, source: Source, distinct: Distinct) -> bool:
    """Of very many rows, only some runs in the order of a column are searched, which keep copies together."""
    if len(distinct.y) <= 2 * SEARCHED_ROWS:
        return True
    terms = (t.population for t in fit.generative_terms if not (t.sparse or t.is_joint))
    numbers = [t.column(j) for t in terms if t.reads_numbers for j in range(min(t.width, 16))]
    numbers.sort(key=lambda term: -len(np.unique(source.reader(term)(distinct.first[:1000]))))
    for term in numbers[:NUM_ORDERS]:
        order = np.lexsort((source.cells(term)[distinct.first, 0], distinct.y))
        quarters = (
            quarter
            for members in np.split(order, np.bincount(distinct.y).cumsum()[:-1])
            for quarter in np.array_split(members, 4)
        )
        half = max(SEARCHED_ROWS // (8 * fit.num_classes), copies.FEW)
        rows = np.concatenate([own[max(len(own) // 2 - half, 0) :][: 2 * half] for own in quarters])
        if copies.near_copies(columns_of(fit, source, distinct.first[rows])[0], distinct.y[rows]).size:
            return True
    return not numbers


def copies_in(fit: Fit, batch: Rows) -> Int[np.ndarray, " rows"] | None:
    """A number for each row that it shares with its copies and near copies alone, or None if none has any."""
    distinct, row_of = Distinct.of(fit, batch)
    units = Units.of(fit, batch.x, distinct, None)
    if units.groups is None and len(distinct.y) == len(row_of):
        return None
    order, starts = np.argsort(row_of, kind="stable"), distinct.rows.cumsum() - distinct.rows
    # A row's occurrences are dealt in turn among its independent draws.
    place = np.arange(len(order)) - starts[row_of[order]]
    original = order[starts[row_of[order]] + (place % units.draws[row_of[order]]).astype(int)]
    unit = (np.arange(len(order)) if units.groups is None else units.groups)[original][order.argsort()]
    return None if np.bincount(unit).max() == 1 else unit


def design_effect(
    y: Int[np.ndarray, " rows"], draws: Float[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    """How many draws of its group say as much as an independent one: Kish's 1 + (size - 1) · agreement.

    The agreement is Fleiss's kappa over pairs of draws in one group: 1 if each group has a single label.
    """

    def pairs(codes: np.ndarray) -> float:
        return float((np.bincount(np.unique(codes, return_inverse=True)[1], draws) ** 2).sum() - draws.sum())

    within, chance = pairs(groups), pairs(y) / max(pairs(0 * y), 1)
    if not within or chance == 1:
        return np.ones(len(y))
    agreement = (pairs(groups * (y.max() + 1) + y) / within - chance) / (1 - chance)
    return 1 + (np.bincount(groups, draws)[groups] - 1) * np.clip(agreement, 0, 1)


def weights_in(fit: Fit) -> Weights:
    """Its weights, with what its columns say of any more: a few new rows show too little of that."""
    parts = [part for term in fit.generative_terms for block in term.blocks for part in block.parts]
    levels = sum(math.log(len(part.labels or "?")) for part in parts if not part.family._reads_counts)
    weights = fit.weights or Weights.of_ones(fit.class_counts)
    return replace(weights, log_possible=max(weights.log_possible, 1.0 * levels))


def with_discount(fit: Fit, discount: Array | None, batch: Rows | None = None) -> Fit:
    """The fit under another discount. Only terms with no closed form need its rows."""
    new, old = (0 * fit.class_counts + 1 if own is None else own for own in (discount, fit.discount))
    factor, fit = new / old, replace(fit, discount=discount)
    if not in_jax(factor) and (factor == 1).all():
        return fit

    def scaled(term: Term) -> Term:
        if not term.conjugate and batch is not None:
            return fit.discounted(batch).count([term])[0]
        if in_jax(factor):
            return replace(term, statistics=jax.vmap(term.reweight)(term.statistics, factor))
        by_class = [
            term.reweight({name: array[c] for name, array in term.statistics.items()}, own)
            for c, own in enumerate(factor)
        ]
        blocks = (
            replace(block, rare=replace(block.rare, counts=block.rare.counts * factor[:, None]))
            if block.rare
            else block
            for block in term.blocks
        )
        statistics = {name: np.stack([own[name] for own in by_class]) for name in term.statistics}
        return replace(term, blocks=tuple(blocks), statistics=statistics)

    return replace(fit, class_counts=fit.class_counts * factor, terms=tuple(map(scaled, fit.terms)))
