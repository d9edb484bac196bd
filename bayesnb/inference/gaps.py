"""What a fit makes of missing cells: nothing, or evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from bayesnb.blocks import Block
from bayesnb.densities.base import Density
from bayesnb.densities.borrowed import Borrowed, JointlyBorrowed, mixture
from bayesnb.densities.draws import Draws
from bayesnb.families.gaps import Gaps
from bayesnb.families.tokens import TokenFamily
from bayesnb.messages import quote
from bayesnb.methods import Point
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.functions import Array, in_jax, namespace, weigh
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


def with_borrowing(fit: "Fit", term: Term) -> Density:
    """Its density, with a value saying nothing for a class that has rows but no values in its column."""
    density = fit.own_densities[term]
    values, kind = term.num_values, Borrowed if len(density.weight) == term.width else JointlyBorrowed
    if _lends_tokens(term) and isinstance(density, Draws):
        values, kind = term.statistics["counts"].sum(1, keepdims=True), Borrowed
    if values is None:
        return density
    lenders, borrowers = _lenders_and_borrowers(values.T, _class_rows(fit, term))
    if not in_jax(borrowers) and not borrowers.any():
        return density
    return kind(density=density, lenders=lenders, borrows=1.0 * borrowers, weight=0 * density.weight + 1)


def with_borrowed_tokens(term: Term, class_counts: Array) -> Term:
    """A block of tokens, in which a class that has rows but no tokens has those of all the others."""
    if not _lends_tokens(term):
        return term
    counts = term.statistics["counts"]
    borrowers = (counts.sum(1) == 0) & (class_counts > 0)
    if not in_jax(borrowers) and not borrowers.any():
        return term
    borrowed = namespace(borrowers).where(borrowers[:, None], counts.sum(0), counts)
    return replace(term, statistics=term.statistics | {"counts": borrowed})


def _class_rows(fit: "Fit", term: Term) -> Float[Array, " classes"]:
    """Those that borrow and lend. `class_alpha` asks for Laplace's rule throughout, which is Weka's fit."""
    if isinstance(fit.method, Point) and term.family.reads in ("levels", "parts"):
        return fit.class_counts * (fit.method.class_alpha == 0)
    return fit.class_counts


def _lends_tokens(term: Term) -> bool:
    return term.borrows and isinstance(term.family, TokenFamily)


def _lenders_and_borrowers(values: Float[Array, "*any classes"], rows: Array) -> tuple[Array, Array]:
    """The rows of the classes that have values, and which classes have only rows."""
    return rows * (values > 0), (values <= 0) & (rows > 0) & (values > 0).any(-1, keepdims=True)


def borrows(fit: "Fit", term: Term) -> bool:
    """Whether some class does; under `jit`, whether some class may."""
    return fit.borrowing_densities[term] is not fit.own_densities[term]


def without_borrowing(fit: "Fit") -> "Fit":
    if not any(borrows(fit, term) for term in fit.terms):
        return fit
    return replace(fit, terms=tuple(replace(term, borrows=False) for term in fit.terms))


def borrowed_evidence(fit: "Fit", term: Term, x: Array) -> Float[Array, "rows classes"]:
    """What borrowing adds to the term's weighted score, which is otherwise each class's own."""
    if not borrows(fit, term):
        return np.zeros((1, 1))
    own, density = fit.own_densities[term], fit.borrowing_densities[term]
    x = x if term.reads_counts or not term.sparse else plain(x)
    return _weighted_gain(term, density.by_block(x), own.by_block(x), x)


def left_out_evidence(
    fit: "Fit", term: Term, x: Array, taken: Float[Array, "rows classes"], leave_out: Callable[..., Array]
) -> Float[Array, "rows classes"]:
    """`borrowed_evidence` without `taken` of each row, which may have held its class's only value.

    `leave_out` is as `Term.leave_out`. What is borrowed in a block of several columns is held fixed.
    """
    values = term.num_values
    if values is None or len(term.weight) < term.width:
        return borrowed_evidence(fit, term, x)
    xp, taken, rows = namespace(taken), taken[:, None], _class_rows(fit, term)
    if xp is np and not ((values <= taken.max()) & (values < rows[:, None])).any():
        return np.zeros((1, 1))
    present = ~xp.isnan(term.family.as_observed(as_floats(plain(x))))
    left = values.T - taken * present[..., None]
    lenders, borrowers = _lenders_and_borrowers(left * (left > 1e-6 * taken), rows - taken)
    each = [leave_out(x, xp.full(len(taken), c), taken[..., c]) for c in range(fit.num_classes)]
    own = xp.stack(each, -1)
    return _weighted_gain(term, xp.where(borrowers, mixture(own, lenders), own), own, x)


def _weighted_gain(term: Term, after: Array, before: Array, x: Array) -> Float[Array, "rows classes"]:
    xp = namespace(after)
    gain = after - xp.where(xp.isfinite(before), before, 0)
    return term.damped(weigh(term.weight[:, None], xp.where(after == before, 0, gain)).sum(1), x)
