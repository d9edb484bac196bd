"""Exact leave-one-out log p(y given x): from the statistics less each row, and the same prior."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.inference import point_loo
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.inference.source import chunks_of
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import each_chunk
from bayesnb.numerics.functions import Array, normalise, weigh


def leave_one_out(fit: Fit, batch: Batch) -> Float[np.ndarray, " rows"]:
    """On the host. It starts from the ordinary predictive: a row left out mostly changes its own class."""
    if isinstance(fit.method, Point):
        return point_loo.leave_one_out(fit, fit.method, batch)
    joint = score(fit, batch.x, "joint")
    readers, result = [batch.x.reader(term) for term in fit.terms], np.empty(len(batch.y))

    def run(rows: slice) -> None:
        chunk = batch.part([read(rows) for read in readers], rows)
        own = chunk.y, np.arange(len(chunk.y))
        evidence = np.subtract(
            joint[rows].T, np.nan_to_num(fit.predictor._log_prior, neginf=0)[:, None], order="C"
        )
        evidence[own] = _evidence(fit, chunk.x, chunk.y, chunk.taken)
        result[rows] = _log_proba(fit, chunk.x, evidence, chunk.shares.T * chunk.taken.T)[own]

    made_dense = sum(term.width for term in fit.terms if term.sparse and not term.reads_counts)
    each_chunk(run, chunks_of(batch.x, fit.terms, per_row=fit.num_classes + made_dense))
    return result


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
        if term.family.joint:
            gain = term.family.left_out_elsewhere(term.posterior, x, taken.T)
            evidence = evidence + term.weight[0] * gain.T
    log_prior = fit.posterior_on_classes.leave_out(taken) + fit.offsets[:, None]
    return normalise(log_prior + evidence, log_prior)[0]
