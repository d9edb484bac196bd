"""Exact leave-one-out log p(y given x): from the statistics less each row, and the same prior."""

from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.families import Conjugate
from bayesnb.families.class_prior import ClassPrior
from bayesnb.families.statistics import Statistics
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import chunks_of
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import each_chunk
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, normalise, weigh
from bayesnb.terms import Term


def leave_one_out(
    fit: Fit, batch: Batch, joint: Float[np.ndarray, "rows classes"]
) -> Float[np.ndarray, " rows"]:
    """On the host. `joint` is the ordinary predictive: a row left out mostly changes its own class."""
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
    if fit.is_point:  # each row gets statistics of its own
        made_dense = sum(a[0].size for term in fit.terms for a in term.statistics.values())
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
    if isinstance(fit.method, Point):
        return sum(_at_point_without(term, fit.method, x, y, taken) for term, x in terms)
    return sum(term.leave_out(x, y, taken).dot(term.weight) for term, x in terms)


def _at_point_without(term: Term, method: Point, x: Array, y: Array, taken: Array) -> Float[Array, " rows"]:
    """The row's log likelihood in its own class, at the estimate from that class's other rows."""
    counts = 1.0 * term.informative_for(point=True)
    return _each_without(term.family, method, term.statistics, counts, 1.0 * plain(x), y, taken)


@on_host_too()
def _each_without(
    family: Conjugate, method: Point, statistics: Statistics, counts: Array, x: Array, y: Array, taken: Array
) -> Float[Array, " rows"]:
    def stack(*parts: Statistics) -> Statistics:
        return jax.tree.map(lambda *arrays: jnp.stack(arrays), *parts)

    def score(x: Array, y: Array, taken: Array) -> Array:
        row = family.class_statistics(Batch(x[None], jnp.zeros(1, int), taken, 1))
        row = {name: row[name][0] for name in statistics}
        own = family.combine(stack(jax.tree.map(itemgetter(y), statistics), family.reweight(row, -1.0)))
        # All else stands as a second class, so that whatever is pooled over the classes stays as it was.
        rest = family.combine(stack(family.combine(statistics), family.reweight(own, -1.0)))
        density = family.point_density(family.point_estimate(stack(own, rest), method), x.shape[0])
        return (density if family.joint else density.scaled(counts)).total(x[None])[0, 0]

    return jax.vmap(score)(x, y, taken)


def _log_proba(
    fit: Fit, cells: list[Array], evidence: Array, taken: Float[Array, "classes rows"]
) -> Float[Array, "classes rows"]:
    for term, x in zip(fit.terms, cells, strict=True):
        if term.family.joint and not fit.is_point:
            gain = term.family.left_out_elsewhere(term.posterior, x, taken.T)
            evidence = evidence + term.weight[0] * gain.T
    classes = fit.posterior_on_classes
    if isinstance(fit.method, Point) and fit.class_prior is None:
        classes = ClassPrior(values=fit.class_counts + fit.method.class_alpha)
    log_prior = classes.leave_out(taken) + fit.offsets[:, None]
    return normalise(log_prior + evidence, log_prior)[0]
