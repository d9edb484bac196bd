"""A warning for columns whose default family fits them badly. The calibrated methods try the better one."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesnb.families import Family
from bayesnb.families.numbers.choosing import called_for, worth_asking
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote, warn
from bayesnb.methods import Point, Posterior
from bayesnb.terms.blocks import Block
from bayesnb.terms.rows import Source

LEAST_ROWS, MOST_ROWS = 200, 1000  # that are looked at
MOST_COLUMNS = 100  # nobody chooses a family for each column of a wider table
THIN = 5  # rows of a class for each level, below which their order is worth having
SIGNS = {
    "Hurdle": "mostly zeros",
    "NegativeBinomial": "spread-out counts",
    "Cyclic": "values that wrap round",
    "Ordinal": "ordered levels with few rows each",
    "Timestamp": "dates as text",
}


def warn_of_better_families(fit: Fit, source: Source) -> None:
    if not isinstance(fit.method, Point | Posterior) or fit.num_columns > MOST_COLUMNS:
        return
    fit = fit.population
    found: dict[Family, list[Any]] = defaultdict(list)
    for block, family in (*_of_numbers(fit, source), *_of_levels(fit)):
        found[family].append(fit.schema.names[block.columns[0]])
    if found:
        signs = (
            f"{family} for {SIGNS[type(family).__name__]} in {listing(names)}"
            for family, names in found.items()
        )
        first, (name, *_) = next(iter(found.items()))
        spelled = repr(first).replace("(LogNormal", "(bayesnb.LogNormal")
        warn(
            f"Some columns have a better family than their default: {'; '.join(signs)}. Name it, as in "
            f"families={{{quote(name)}: bayesnb.{spelled}}}, or use method='calibrated', which tries it."
        )


def _of_numbers(fit: Fit, source: Source) -> Iterator[tuple[Block, Family]]:
    rows = slice(None, None, -(-max(source.num_rows, 1) // MOST_ROWS))
    for term in fit.generative_terms if source.num_rows >= LEAST_ROWS else ():
        if term.family.reads == "numbers" and not term.sparse and any(b.given is None for b in term.blocks):
            x = source.reader(term)(rows)
            for j in np.flatnonzero(worth_asking([block.name for block in term.blocks], x)):
                block, own = term.blocks[j], x[~np.isnan(x[:, j]), j]
                if block.given is None and (family := called_for(block.name, own, np.ones(len(own)))):
                    yield block, family


def _of_levels(fit: Fit) -> Iterator[tuple[Block, Family]]:
    smallest = fit.class_counts[fit.class_counts > 0].min(initial=np.inf)
    for block in (block for term in fit.generative_terms for block in term.blocks if block.suggested):
        family, num_levels = block.suggested, len(block.labels or ())
        if family and (not family._is_ordered or (num_levels >= 5 and smallest < THIN * num_levels)):
            yield block, family
