"""A fit taken a column at a time: what all its views make of a value, and where its values lay."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.data.cells import dates_of_levels
from bayesnb.families import Binned, Hurdle
from bayesnb.families.density import Density
from bayesnb.families.levels.timestamp import NUM_CELLS
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.numerics.functions import divide
from bayesnb.terms.term import Term, singles_of

MOST_COLUMNS = 2000
NUM_CUTS = 64  # in each of the ways in which a column of numbers is cut


class Grid(NamedTuple):
    """A column's levels, or narrow intervals of its numbers."""

    cells: Float[np.ndarray, " cells"]  # a level's code, or a number in the interval
    shares: Float[np.ndarray, "classes cells"]  # of each class's values
    cuts: Float[np.ndarray, " cells-1"] | None = None  # a number on a cut belongs above it


@dataclass(frozen=True, eq=False)
class Column:
    fit: Fit  # with the terms of this column alone. The first is its own family's

    @property
    def term(self) -> Term:
        return self.fit.terms[0]

    @property
    def name(self) -> Any:
        return self.fit.schema.names[self.term.columns[0]]

    @cached_property
    def views(self) -> list[tuple[Term, Density]]:
        """The terms that read its values and count, with their weighted densities."""
        pairs = zip(self.fit.terms, self.fit.predictor._densities, strict=True)
        return [(term, own) for term, own in pairs if not term.of_gaps and term.weight.any()]

    def evidence(self, cells: Float[np.ndarray, " cells"]) -> Float[np.ndarray, "cells classes"]:
        """What these cells add to the score."""
        total = np.zeros((len(cells), self.fit.num_classes))
        for term, density in self.views:
            as_dates: Any = dates_of_levels(self.fit.schema, [self.term, term]).get(1)
            total += at(density, cells if as_dates is None else as_dates[0][cells.astype(int)])
        return total

    @cached_property
    def gap_evidence(self) -> Float[np.ndarray, "2 classes"]:
        """What a cell adds by being present, and by being missing."""
        pairs = zip(self.fit.terms, self.fit.predictor._densities, strict=True)
        each = (at(own, np.array([0, np.nan])) for term, own in pairs if term.of_gaps)
        return sum(each, np.zeros((2, self.fit.num_classes)))

    def grid(self, beyond: float = 0.0) -> Grid:
        """Numbers are taken from the training range, and `beyond` so many times its length on each side."""
        family, labels = self.term.first.family, self.term.first.level_labels
        if labels is None and family.reads == "numbers":
            return self._grid_of_numbers(beyond)
        cells, cuts = np.arange(NUM_CELLS if labels is None else len(labels) or 1, dtype=float), None
        if isinstance(family, Binned):
            cells, cuts = family._inside(cells.astype(int), 0.5), np.array(family.edges)
        return Grid(cells, self._shares(self.term, cells), cuts)

    def _shares(self, term: Term, cells: np.ndarray, widths: Any = 1.0) -> Float[np.ndarray, "classes cells"]:
        logs = at(self.fit.borrowing_densities[term], cells).T + np.log(widths)
        is_outside = np.isnan(term.as_observed(cells[:, None])[:, 0])
        return special.softmax(np.where(is_outside, -np.inf, logs).clip(-1e300), axis=1)

    def _grid_of_numbers(self, beyond: float) -> Grid:
        """Shares follow the finest histogram, if it has one, and inside a bin the family that suits best."""
        if self.term.range is None:
            raise ValueError(f"This model was saved without the range of {quote(self.name)}. Fit it again.")
        if self.term.range.is_empty[0]:
            return Grid(np.full(1, np.nan), np.ones((self.fit.num_classes, 1)), np.empty(0))
        histograms: list[Any] = [term for term in self.fit.terms if term.first.is_cut]
        shaped = [t for t in self.fit.terms if t.family.reads == "numbers" and not t.first.is_cut][-1]
        (low,), (high,) = self.term.range.bounds
        is_whole, has_zeros = bool(self.term.range.whole[0]), isinstance(shaped.family, Hurdle)
        margin = (high - low) * beyond * shaped.family._has_tails
        jumps = [edge for term in histograms for edge in term.first.family.edges]
        if has_zeros and shaped.range is not None:
            least = shaped.range.bounds[0][0]
            jumps += [0, 10 ** np.floor(np.log10(least)) if 0 < least < np.inf else 1e-9]
        low, high = min(low, 0 if has_zeros else low) - margin, high + margin
        low, high = (np.floor(low), np.ceil(high) + 1) if is_whole else (low, high)

        def grid_at(points: np.ndarray) -> Grid:
            cuts = np.append(_round_numbers(np.unique(points)), jumps)
            cuts = np.unique(np.ceil(cuts) if is_whole else cuts)
            bounds = np.r_[low, cuts[(cuts > low) & (cuts < high)], high]
            cells, widths = bounds[:-1] / 2 + bounds[1:] / 2, np.diff(bounds).clip(1e-300)
            if has_zeros:
                cells[bounds[:-1] == 0], widths[bounds[:-1] == 0] = 0, 1
            cells = np.floor(cells) if is_whole else cells
            return Grid(cells, self._shares(shaped, cells, widths), bounds[1:-1])

        steps = np.r_[np.linspace(0, 1, NUM_CUTS), np.geomspace(1e-4, 1, NUM_CUTS // 2)]
        rough = grid_at(points := low + (high - low) * steps)
        quantiles = np.interp(np.linspace(0, 1, NUM_CUTS), rough.shares.mean(0).cumsum(), rough.cells)
        grid = grid_at(np.append(points, quantiles))
        if not histograms:
            return grid
        finest = max(histograms, key=lambda term: len(term.first.family.edges))
        bins = np.searchsorted(finest.first.family.edges, grid.cells, "right")
        pooled = self.fit.class_probs @ grid.shares + 1e-12
        within = divide(pooled, np.bincount(bins, pooled)[bins])
        return grid._replace(shares=self._shares(finest, grid.cells, within))


def at(density: Density, cells: Float[np.ndarray, " cells"]) -> Float[np.ndarray, "cells classes"]:
    """The density of a single column."""
    return np.asarray(density.by_block(cells[:, None]))[:, 0]


def _round_numbers(points: np.ndarray) -> np.ndarray:
    """Each rising point but the first, with no more digits than tell it from the one before."""
    digits = np.ceil(-np.log10(np.diff(points))).astype(int)
    return np.array([round(*pair) for pair in zip(points[1:].tolist(), digits.tolist(), strict=True)])


def columns_of(fit: Fit, member: str) -> Iterator[Column]:
    """In the schema's order. A block of several columns comes once."""
    fit.refuse_strata(member, "what a column's value says depends on the row's stratum")
    blocks = [block for term in fit.generative_terms for block in term.blocks]
    if len(blocks) > MOST_COLUMNS:
        raise ValueError(
            f"{member} takes at most {MOST_COLUMNS:,} columns, and the model has {len(blocks):,}. Fit fewer."
        )
    by_column: dict[int, list[Term]] = {}
    for term in singles_of(fit.terms):
        by_column.setdefault(term.columns[0], []).append(term)
    for terms in by_column.values():
        if terms[0].generative:
            yield Column(replace(fit, terms=tuple(terms), stack=None))


def additive_columns(fit: Fit, member: str) -> list[Column]:
    """Those of a score that is a sum of one function of each column's level or number."""
    if fit.stack is not None:
        raise ValueError(
            f"{member} needs a score that is a sum over columns, and a stacked model's joint views read them "
            'together. Fit with method="calibrated".'
        )
    if fit.user_program is not None:
        raise ValueError(f"{member} needs a sum over columns, and your own program may tie them together.")
    columns = list(columns_of(fit, member))
    for column in columns:
        for term in (column.term, *(term for term, _ in column.views)):
            reads = "several columns together" if term.sparse or term.width > 1 else term.family.reads
            if reads not in ("numbers", "levels"):
                reads = term.family.reads if term.reads_counts else reads
                raise ValueError(
                    f"{member} needs a level or a number from each column, and in {quote(column.name)}, "
                    f"{type(term.family).__name__} reads {reads}. Give it another family, or leave it out."
                )
    return columns
