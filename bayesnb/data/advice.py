"""A warning for columns whose default family fits them badly. The calibrated methods try the better one."""

from collections import defaultdict
from typing import Any

import numpy as np

from bayesnb.data.cells import Cells
from bayesnb.families import Family, Gaussian
from bayesnb.families.choosing import called_for
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote, warn
from bayesnb.methods import Point, Posterior
from bayesnb.terms import Term

LEAST_ROWS, MOST_ROWS = 200, 1000  # that are looked at
MOST_COLUMNS = 100  # nobody chooses a family for each column of a wider table
SIGNS = {
    "Hurdle": "mostly zeros",
    "NegativeBinomial": "spread-out counts",
    "Cyclic": "values that wrap round",
}


def warn_of_better_families(fit: Fit, cells: Cells) -> None:
    if not isinstance(fit.method, Point | Posterior) or cells.num_rows < LEAST_ROWS:
        return
    rows, found = slice(None, None, -(-cells.num_rows // MOST_ROWS)), defaultdict[Family, list[Any]](list)
    for term in filter(_has_defaults, fit.generative_terms):
        x = cells.reader(term)(rows)
        for j in np.flatnonzero(~(x < 0).any(0)):
            block, own = term.blocks[j], x[~np.isnan(x[:, j]), j]
            if block.given is None and (family := called_for(block.name, own, np.ones(len(own)))):
                found[family].append(fit.schema.names[block.columns[0]])
    if found:
        signs = (f"{SIGNS[type(f).__name__]} in {listing(names)}, for {f}" for f, names in found.items())
        family, (name, *_) = next(iter(found.items()))
        warn(
            f"Some columns have a better family than the default Gaussian: {'; '.join(signs)}. Name it, as "
            f"in families={{{quote(name)}: bayesnb.{family}}}, or use method='calibrated', which tries it."
        )


def _has_defaults(term: Term) -> bool:
    few = not term.sparse and term.width <= MOST_COLUMNS
    return few and type(term.family) is Gaussian and any(block.given is None for block in term.blocks)
