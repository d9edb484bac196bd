"""What a fit makes of missing cells: nothing, or evidence."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesnb.blocks import Block
from bayesnb.families.gaps import Gaps
from bayesnb.messages import listing, quote, warn
from bayesnb.terms import Term, terms_of

if TYPE_CHECKING:
    from bayesnb.inference.fit import Fit

MISSING = ("ignore", "evidence")


def check_missing(missing: Any) -> str:
    if not isinstance(missing, str) or missing not in MISSING:
        raise ValueError(f"missing must be 'ignore' or 'evidence', not {quote(missing)}.")
    return missing


def gap_terms(names: Sequence[Any]) -> tuple[Term, ...]:
    """One view for every column, gaps or none, so that the fits of different rows add up."""
    blocks = (Block(f"{name}.missing", range(j, j + 1), Gaps(), Gaps()) for j, name in enumerate(names))
    return terms_of(blocks, generative=False)


def counts_gaps(fit: "Fit") -> bool:
    return any(term.family.reads == "gaps" for term in fit.terms)


def warn_of_empty_classes(fit: "Fit") -> None:
    """Where a class has rows, but none of them has a value in a column that other classes fill."""
    found: dict[int, np.ndarray] = {}
    for term in [] if counts_gaps(fit) else fit.generative_terms:
        if (filled := term.family.has_values(term.statistics, term.width)) is not None:
            empty = ~filled & filled.any(0) & (fit.class_counts[:, None] > 0)
            found |= {
                j: np.flatnonzero(own) for j, own in zip(term.columns, empty.T, strict=False) if own.any()
            }
    if not found:
        return
    places = [
        f"class {listing((fit.schema.classes[c] for c in found[j]), 3)} in column "
        f"{quote(fit.schema.names[j])}"
        for j in sorted(found)[:4]
    ]
    more = f"; and so on in {len(found) - len(places):,} more" * (len(found) > len(places))
    warn(
        f"There is no value at all for {'; '.join(places)}{more}. The prior alone then says how well a value "
        'fits that class, and a gap says nothing. If the gaps go with the class, fit with missing="evidence".'
    )
