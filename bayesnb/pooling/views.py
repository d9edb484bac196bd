"""Further views of a column for which the user named no family.

Numbers get a normal with one variance for all classes, and three histograms. Any column also gets the family
that it calls for, if there is one.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from bayesnb.families import Binned, Family, Gaussian
from bayesnb.families.belief import Moments
from bayesnb.families.numbers.choosing import called_for
from bayesnb.inference.fit import Fit
from bayesnb.terms.blocks import Block
from bayesnb.terms.rows import Rows
from bayesnb.terms.term import Term, terms_of

Count = Callable[[Sequence[Term]], tuple[Term, ...]]  # gives terms the statistics of the whole table

VIEWS_PER_COLUMN = 5  # of most numeric columns, with the column's own Gaussian
MAX_COUNTS = 2**21  # of one kind of histogram, over all columns, classes and strata


def takes_views(block: Block) -> bool:
    return block.given is None and (block.family.reads == "numbers" or block.suggested is not None)


def with_linear_views(fit: Fit) -> Fit:
    linear = []
    for term in fit.generative_terms:
        if numbers := [j for j in _viewed(term) if term.blocks[j].suggested is None]:
            view = replace(some_of(term, numbers), generative=False)
            linear.append(view.with_families(_common_variance(Moments(**view.population.statistics))))
    return replace(fit, terms=(*fit.terms, *linear))


def with_counted_views(fit: Fit, sample: Rows, recount: Count, columns: Container[int]) -> Fit:
    """Those that need the rows again: for these columns of numbers, and for any with a suggested family."""
    others, weight = list[Block](), sample.weights
    for term in fit.generative_terms:
        chosen = [
            j for j in _viewed(term) if term.blocks[j].suggested or term.blocks[j].columns[0] in columns
        ]
        for j, x in zip(chosen, sample.x.cells(term).T[chosen] if chosen else (), strict=True):
            most_bins = MAX_COUNTS / (fit.num_classes * term.num_slots * len(chosen))
            families = _other_families(term.blocks[j], x, weight, most_bins)
            others += [replace(term.blocks[j], family=family) for family in families]
    counted = recount(terms_of(others, generative=False)) if others else ()
    return replace(fit, terms=(*fit.terms, *counted))


def _viewed(term: Term) -> list[int]:
    return [j for j, block in enumerate(term.blocks) if takes_views(block) and term.informative[j]]


def some_of(term: Term, blocks: Sequence[int]) -> Term:
    """A term of single columns, with only these of them."""
    if len(blocks) == len(term.blocks):
        return term
    statistics = {name: array[:, blocks] for name, array in term.statistics.items()}
    own = {"range": term.range and term.range[blocks], "weight": term.weight[blocks]}
    return term.with_blocks([term.blocks[j] for j in blocks], statistics=statistics, **own)


def _other_families(block: Block, x: np.ndarray, weight: np.ndarray, most_bins: float) -> Iterator[Family]:
    if (suggested := block.suggested) is not None:
        yield suggested._with_options(levels=block.labels) if suggested._is_undeclared else suggested
        return
    yield from (Binned(edges=edges) for edges in histogram_edges(x, weight) if len(edges) < most_bins)
    if family := called_for(block.name, x[~np.isnan(x)], weight[~np.isnan(x)]):
        yield family


def _common_variance(moments: Moments) -> Iterator[Gaussian]:
    """For each column, a prior so sure of the variance within classes that the log odds are linear."""
    pooled = moments.pooled()
    variance = (moments.squares.sum(0) + pooled.squares / pooled.count) / (pooled.count + 1)
    usual = Gaussian(scale=float(variance.min() ** 0.5))  # which checks all scales at once
    for scale, count in zip((variance**0.5).tolist(), pooled.count.tolist(), strict=True):
        yield usual._with_options(scale=scale, scale_strength=100 * (count + 1))


def histogram_edges(
    x: Float[np.ndarray, " rows"], weight: Float[np.ndarray, " rows"]
) -> list[tuple[float, ...]]:
    """Fine bins, coarse bins, and the coarse ones shifted by half a bin; those that coincide count once.

    Bins that overlap let neighbouring values share strength, and each histogram is still conjugate.
    """
    present = ~np.isnan(x)
    values, positions = np.unique(x[present], return_inverse=True)
    if len(values) < 2:
        return []
    cumulative = np.bincount(positions, weight[present]).cumsum()
    below = cumulative[:-1] / cumulative[-1]
    # Just short of halfway, since new cells often lie halfway, where rounding would decide their bin.
    gaps = values[:-1] + 0.499 * np.diff(values)

    def cut(factor: float, start: float) -> tuple[float, ...]:
        num_bins = max(round(factor * cumulative[-1] ** (1 / 3)), 2)
        if len(values) <= num_bins:
            return tuple(np.unique(gaps))
        shares = np.arange(start, num_bins) / num_bins
        return tuple(np.unique(gaps[np.searchsorted((below[:-1] + below[1:]) / 2, shares)]))

    return list(dict.fromkeys([cut(2, start=1), cut(0.6, start=1), cut(0.6, start=0.5)]))
