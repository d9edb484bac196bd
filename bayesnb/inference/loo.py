"""Exact leave-one-out log p(y given x): from the statistics less each row, and the same prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import row_chunks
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
        return self.term.point_leave_out(self.fit.method)

    @cached_property
    def _mask(self) -> Float[Array, " columns"]:
        return 1.0 * self.term.informative_for(point=True)

    def own(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows blocks"]:
        """Each block's unweighted log density in the class that the row leaves."""
        if not self.fit.is_point:
            return self.term.leave_out(x, y, taken)
        if self._point_kernel is None:
            return self.term.estimated_without(self.fit.method, x, y, taken)[np.arange(len(y)), y, None]
        own = self._point_kernel(x, y, taken)
        return own if self.term.family.joint else weigh(self._mask, own)

    def elsewhere(self, x: Array, taken: Float[Array, "rows classes"]) -> Float[Array, "rows blocks classes"]:
        """What each class gains as the row leaves the others, if they share parameters. It broadcasts."""
        if not self.fit.is_point:
            return self.term.left_out_elsewhere(x, taken)
        if not self.term.family.joint or self._point_kernel:
            return np.zeros((1, len(self.term.weight), 1))
        after = self.term.estimated_without(self.fit.method, x, taken.argmax(1), taken.sum(1, keepdims=True))
        before = self.fit.own_densities[self.term].on_host(x)
        return np.where(taken > 0, 0, after - np.where(np.isfinite(before), before, 0))[:, None]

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


def traced(fit: Fit, batch: Batch, of_pool: Float[Array, "classes rows"]) -> Float[Array, " rows"]:
    """In JAX, where a row may have a share in every class. `of_pool` is what leaving the pool adds."""
    terms, shares = [LeftOut(fit, term) for term in fit.terms], batch.shares.T.astype(batch.weights.dtype)

    def in_class(position: Array, taken: Array) -> Array:
        return _evidence(terms, batch.x, jnp.full(len(taken), position), taken[:, None])

    taken = shares * batch.taken.T
    evidence = jax.vmap(in_class)(jnp.arange(fit.num_classes), taken) + of_pool
    return weigh(shares, _log_proba(fit, terms, batch.x, evidence, taken)).sum(0)


def traced_scores(fit: Fit, batch: Batch) -> Float[Array, "blocks classes rows"]:
    """In JAX: each block's unweighted score of rows that are left out, less that of its best class."""
    taken = batch.shares.T.astype(batch.weights.dtype) * batch.taken.T

    def of_term(left: LeftOut, x: Array) -> Array:
        def in_class(position: Array, taken: Array) -> Array:
            return left.own(x, jnp.full(len(taken), position), taken[:, None])

        scores = jax.vmap(in_class, out_axes=2)(jnp.arange(fit.num_classes), taken)
        return (scores + left.elsewhere(x, taken.T)).transpose(1, 2, 0)

    scores = jnp.concatenate([of_term(LeftOut(fit, t), x) for t, x in zip(fit.terms, batch.x, strict=True)])
    scores = jnp.where(jnp.isfinite(scores), scores, -1e30)
    return (scores - scores.max(1, keepdims=True)).clip(-1e4)


def _evidence(terms: list[LeftOut], cells: list[Array], y: Array, taken: Array) -> Float[Array, " rows"]:
    """In each row's own class. A point fit has no weights, and may have summed its blocks."""
    each = ((left, left.own(x, y, taken)) for left, x in zip(terms, cells, strict=True))
    return sum(own.sum(1) if left.fit.is_point else own.dot(left.term.weight) for left, own in each)


def _log_proba(
    fit: Fit, terms: list[LeftOut], cells: list[Array], evidence: Array, taken: Float[Array, "classes rows"]
) -> Float[Array, "classes rows"]:
    for left, x in zip(terms, cells, strict=True):
        elsewhere = (left.term.weight[:, None] * left.elsewhere(x, taken.T)).sum(1)
        evidence = evidence + (left.borrowed(x, taken.T) + elsewhere).T
    log_prior = fit.belief_in_classes.leave_out((taken.T * fit.class_scale).T) + fit.offsets[:, None]
    return normalise(log_prior + evidence, log_prior)[0]
