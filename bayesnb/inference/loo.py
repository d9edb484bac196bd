"""Exact leave-one-out log p(y given x): from the statistics less each row, and the same prior."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.inference import point_loo
from bayesnb.inference.fit import Fit
from bayesnb.inference.gaps import left_out_evidence, without_borrowing
from bayesnb.inference.scoring import score
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, normalise, weigh


def leave_one_out(fit: Fit, batch: Batch) -> Float[np.ndarray, " rows"]:
    """On the host. It starts from the ordinary predictive: a row left out mostly changes its own class."""
    if isinstance(fit.method, Point):
        return point_loo.leave_one_out(fit, fit.method, batch)
    readers = [batch.x.reader(term) for term in fit.terms]
    made_dense = sum(term.width for term in fit.terms if term.sparse and not term.reads_counts)

    def of_chunk(rows: slice | np.ndarray, joint: np.ndarray) -> np.ndarray:
        chunk = batch.part([read(rows) for read in readers], rows)
        own = chunk.y, np.arange(len(chunk.y))
        evidence = np.subtract(joint.T, np.nan_to_num(fit.predictor._log_prior, neginf=0)[:, None], order="C")
        evidence[own] = _evidence(fit, chunk.x, chunk.y, chunk.taken)
        return _log_proba(fit, chunk.x, evidence, chunk.shares.T * chunk.taken.T)[own]

    def reduce(rows: slice | np.ndarray, joint: np.ndarray) -> np.ndarray:
        parts = row_chunks(len(joint), made_dense)
        return np.concatenate([of_chunk(_within(rows, part), joint[part]) for part in parts])

    return score(without_borrowing(fit), batch.x, "joint", reduce)


def _within(rows: slice | np.ndarray, part: slice) -> slice | np.ndarray:
    return slice(rows.start + part.start, rows.start + part.stop) if isinstance(rows, slice) else rows[part]


def traced(fit: Fit, batch: Batch) -> Float[Array, " rows"]:
    """In JAX, where a row may have a share in every class."""
    shares = batch.shares.T.astype(batch.weights.dtype)

    def in_class(position: Array, taken: Array) -> Array:
        return _evidence(fit, batch.x, jnp.full(len(taken), position), taken[:, None])

    taken = shares * batch.taken.T
    evidence = jax.vmap(in_class)(jnp.arange(fit.num_classes), taken)
    return weigh(shares, _log_proba(fit, batch.x, evidence, taken)).sum(0)


def _evidence(fit: Fit, cells: list[Array], y: Array, taken: Array) -> Float[Array, " rows"]:
    terms = zip(fit.terms, cells, strict=True)
    return sum(term.leave_out(x, y, taken).dot(term.weight) for term, x in terms)


def _log_proba(
    fit: Fit, cells: list[Array], evidence: Array, taken: Float[Array, "classes rows"]
) -> Float[Array, "classes rows"]:
    for term, x in zip(fit.terms, cells, strict=True):
        evidence = evidence + left_out_evidence(fit, term, x, taken.T, term.leave_out).T
        if term.family.joint:
            gain = term.family.left_out_elsewhere(term.posterior, x, taken.T)
            evidence = evidence + term.weight[0] * gain.T
    log_prior = fit.posterior_on_classes.leave_out((taken.T * fit.class_scale).T) + fit.offsets[:, None]
    return normalise(log_prior + evidence, log_prior)[0]
