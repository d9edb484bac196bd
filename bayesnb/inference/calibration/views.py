"""Further views of a column for which the user named no family.

Numbers get a normal with one variance for all classes, and three histograms. Any column also gets the family
that it calls for, if there is one.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from bayesnb.blocks import Block
from bayesnb.families import Binned, Family, Gaussian
from bayesnb.families.choosing import called_for
from bayesnb.families.statistics import Moments
from bayesnb.terms import Term

VIEWS_PER_COLUMN = 5  # of most numeric columns, with the column's own Gaussian


def takes_views(block: Block) -> bool:
    return block.given is None and (block.family.reads == "numbers" or block.suggested is not None)


def further_views(
    term: Term, cells: Float[np.ndarray, "rows columns"], weight: Float[np.ndarray, " rows"]
) -> Iterator[Term]:
    """The term's further views. Those with no statistics need the rows to be counted again."""
    for single, x, varies in zip(term.split(), cells.T, term.informative, strict=True):
        block, view = single.first, replace(single, generative=False)
        if not (takes_views(block) and varies):
            continue
        if block.suggested is None:
            yield view.with_families([_common_variance(Moments(**single.statistics))])
        for family in _other_families(block, x, weight):
            yield replace(view, statistics=None).with_families([family])


def _other_families(block: Block, x: np.ndarray, weight: np.ndarray) -> Iterator[Family]:
    if (suggested := block.suggested) is not None:
        yield suggested.with_options(levels=block.labels) if suggested.is_undeclared else suggested
        return
    yield from (Binned(edges=edges) for edges in histogram_edges(x, weight))
    if family := called_for(block.name, x[~np.isnan(x)], weight[~np.isnan(x)]):
        yield family


def _common_variance(moments: Moments) -> Gaussian:
    """A prior so sure of the variance within classes that the log odds are linear in the cell."""
    pooled, count = moments.pooled(), moments.count.sum()
    variance = (moments.squares.sum() + pooled.squares.item() / count) / (count + 1)
    return Gaussian(scale=float(variance**0.5), scale_strength=float(100 * (count + 1)))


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
        even = np.arange(start, num_bins) / num_bins
        shares = (even + np.sin(np.pi / 2 * even) ** 2) / 2  # narrower in the tails, where rare classes lie
        return tuple(np.unique(gaps[np.searchsorted((below[:-1] + below[1:]) / 2, shares)]))

    return list(dict.fromkeys([cut(2, start=1), cut(0.6, start=1), cut(0.6, start=0.5)]))
