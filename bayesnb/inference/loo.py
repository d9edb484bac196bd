"""Exact leave-one-out log p(y given x): from the statistics less each row, and the same prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.families import Conjugate
from bayesnb.families.belief import Statistics
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, normalise, weigh
from bayesnb.terms.borrowing import left_out_gain
from bayesnb.terms.rows import Rows
from bayesnb.terms.term import Term


@dataclass(frozen=True, eq=False)
class LeftOut:
    """What a conjugate term says of rows once some of each is taken out of its statistics."""

    fit: Fit
    term: Term

    @cached_property
    def _point_kernel(self) -> Callable[..., Array] | None:
        return self.term.family._point_leave_out(self.term.statistics, self.fit.method)

    @cached_property
    def _mask(self) -> Float[Array, " columns"]:
        return 1.0 * self.term.informative_for(point=True)

    def own(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows blocks"]:
        """Each block's unweighted log density in the class that the row leaves."""
        if not self.fit.is_point:
            return self.term.leave_out(x, y, taken)
        if self._point_kernel is None:
            return self._estimated_again(x, y, taken)[np.arange(len(y)), y, None]
        own = self._point_kernel(x, y, taken)
        return own if self.term.family.joint else weigh(self._mask, own)

    def elsewhere(
        self, x: Array, taken: Float[Array, "rows classes"]
    ) -> Float[Array, "rows classes"] | float:
        """What each class gains as the row leaves the others, if they share parameters."""
        if not self.term.family.joint or (self.fit.is_point and self._point_kernel):
            return 0.0
        if not self.fit.is_point:
            return self.term.family.left_out_elsewhere(self.term.posterior, x, taken)
        after = self._estimated_again(x, taken.argmax(1), taken.sum(1, keepdims=True))
        before = self.fit.own_densities[self.term].on_host(x)
        return np.where(taken > 0, 0, after - np.where(np.isfinite(before), before, 0))

    def borrowed(self, x: Array, taken: Float[Array, "rows classes"]) -> Float[Array, "rows classes"]:
        """Weighted. What is borrowed in a block of several columns is held fixed."""
        fit, term = self.fit, self.term
        if (
            term.num_values is None
            or len(term.weight) < term.width
            or (fit.is_point and not self._point_kernel)
        ):
            return fit.borrowed_evidence(term, x)
        return left_out_gain(term, x, fit.borrowing_rows(term), taken, self.own)

    def _estimated_again(self, x: Array, y: Array, taken: Array) -> Float[np.ndarray, "rows classes"]:
        term, x = self.term, as_floats(plain(x))
        chunks = row_chunks(len(y), sum(a.size for a in term.statistics.values()), 2**21)
        arguments = term.family, self.fit.method, term.statistics, self._mask
        return np.concatenate([_estimated_again(*arguments, x[c], y[c], taken[c]) for c in chunks])


def leave_one_out(fit: Fit, rows: Rows) -> Float[np.ndarray, " rows"]:
    """On the host. It starts from the ordinary predictive: a row left out mostly changes its own class."""
    terms, readers = [LeftOut(fit, term) for term in fit.terms], [rows.x.reader(term) for term in fit.terms]
    made_dense = sum(term.width for term in fit.terms if term.sparse and not term.reads_counts)

    def of_chunk(some: slice | np.ndarray, joint: np.ndarray) -> np.ndarray:
        chunk = rows.part([read(some) for read in readers], some)
        own = chunk.y, np.arange(len(chunk.y))
        evidence = np.subtract(joint.T, np.nan_to_num(fit.predictor._log_prior, neginf=0)[:, None], order="C")
        evidence[own] = _evidence(terms, chunk.x, chunk.y, chunk.taken)
        return _log_proba(fit, terms, chunk.x, evidence, chunk.shares.T * chunk.taken.T)[own]

    def reduce(some: slice | np.ndarray, joint: np.ndarray) -> np.ndarray:
        parts = row_chunks(len(joint), made_dense)
        return np.concatenate([of_chunk(_within(some, part), joint[part]) for part in parts])

    lone = tuple(replace(term, borrows=False) for term in fit.terms)
    return score(
        replace(fit, terms=lone) if any(map(fit.borrows, fit.terms)) else fit, rows.x, "joint", reduce
    )


def _within(rows: slice | np.ndarray, part: slice) -> slice | np.ndarray:
    return slice(rows.start + part.start, rows.start + part.stop) if isinstance(rows, slice) else rows[part]


def traced(fit: Fit, batch: Batch) -> Float[Array, " rows"]:
    """In JAX, where a row may have a share in every class."""
    terms, shares = [LeftOut(fit, term) for term in fit.terms], batch.shares.T.astype(batch.weights.dtype)

    def in_class(position: Array, taken: Array) -> Array:
        return _evidence(terms, batch.x, jnp.full(len(taken), position), taken[:, None])

    taken = shares * batch.taken.T
    evidence = jax.vmap(in_class)(jnp.arange(fit.num_classes), taken)
    return weigh(shares, _log_proba(fit, terms, batch.x, evidence, taken)).sum(0)


def _evidence(terms: list[LeftOut], cells: list[Array], y: Array, taken: Array) -> Float[Array, " rows"]:
    """In each row's own class. A point fit has no weights, and may have summed its blocks."""
    each = ((left, left.own(x, y, taken)) for left, x in zip(terms, cells, strict=True))
    return sum(own.sum(1) if left.fit.is_point else own.dot(left.term.weight) for left, own in each)


def _log_proba(
    fit: Fit, terms: list[LeftOut], cells: list[Array], evidence: Array, taken: Float[Array, "classes rows"]
) -> Float[Array, "classes rows"]:
    for left, x in zip(terms, cells, strict=True):
        evidence = evidence + (left.borrowed(x, taken.T) + left.term.weight[0] * left.elsewhere(x, taken.T)).T
    log_prior = fit.belief_in_classes.leave_out((taken.T * fit.class_scale).T) + fit.offsets[:, None]
    return normalise(log_prior + evidence, log_prior)[0]


@on_host_too()
def _estimated_again(
    family: Conjugate, method: Point, statistics: Statistics, mask: Array, x: Array, y: Array, taken: Array
) -> Float[Array, "rows classes"]:
    """A point fit's scores, each row's under the estimate from the statistics less that row."""

    def at(statistics: Statistics, x: Array) -> Float[Array, " classes"]:
        fitted = family.fitted_to(statistics)
        density = fitted.point_density(family.point_estimate(statistics, method), len(x))
        return family.masked(density, mask).total(x[None])[0]

    def less(whole: Statistics, part: Statistics) -> Statistics:
        return family.combine(_stacked(whole, family.reweight(part, -1.0)))

    def score(x: Array, y: Array, taken: Array) -> Float[Array, " classes"]:
        row = family.class_statistics(Batch(x[None], jnp.zeros(1, int), taken, 1))
        own = less(jax.tree.map(itemgetter(y), statistics), jax.tree.map(itemgetter(0), row))
        if family.joint:  # its classes may share parameters
            return at({name: array.at[y].set(own[name]) for name, array in statistics.items()}, x)
        # All else stands as a second class, so that what the column pools stays as it was. Subtraction
        # could not tell a column that is constant without the row from one that nearly is.
        return at(statistics, x).at[y].set(at(_stacked(own, less(family.combine(statistics), own)), x)[0])

    return jax.vmap(score)(x, y, taken)


def _stacked(*parts: Statistics) -> Statistics:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *parts)
