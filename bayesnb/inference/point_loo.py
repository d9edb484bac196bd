"""Leave-one-out for a point fit: each row gets its own estimate, from the statistics less that row."""

from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.densities.base import Density
from bayesnb.families import Conjugate
from bayesnb.families.class_prior import ClassPrior
from bayesnb.families.statistics import Statistics
from bayesnb.inference.fit import Fit
from bayesnb.inference.gaps import borrowed_evidence, left_out_evidence, without_borrowing
from bayesnb.inference.source import chunks_of
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, normalise, weigh
from bayesnb.terms import Term


def leave_one_out(fit: Fit, method: Point, batch: Batch) -> Float[np.ndarray, " rows"]:
    readers, classes = [batch.x.reader(term) for term in fit.terms], fit.posterior_on_classes
    if fit.class_prior is None:
        classes = ClassPrior(values=fit.class_counts + method.class_alpha)
    shortcuts = {t: own for t in fit.terms if (own := t.family._point_leave_out(t.statistics, method))}
    densities = without_borrowing(fit).densities
    masks = {term: 1.0 * term.informative_for(point=True) for term in fit.terms}

    def own_class(term: Term, x: Array, y: Array, taken: Array) -> Float[Array, "rows blocks"]:
        own = shortcuts[term](x, y, taken)
        return own if term.family.joint else weigh(masks[term], own)

    def scores(term: Term, density: Density, x: Array, chunk: Batch) -> Float[Array, "rows classes"]:
        y, taken = chunk.y, chunk.taken
        if term not in shortcuts:
            own = _scores(term.family, method, term.statistics, masks[term], as_floats(plain(x)), y, taken)
            return own + borrowed_evidence(fit, term, x)
        others = density.on_host(x)
        others[np.arange(len(y)), y] = own_class(term, x, y, taken).sum(1)
        return others + left_out_evidence(fit, term, x, chunk.shares * taken, partial(own_class, term))

    def run(rows: slice) -> np.ndarray:
        chunk = batch.part(None, rows)
        joint = log_prior = classes.leave_out(chunk.shares.T * chunk.taken.T)
        for term, density, read in zip(fit.terms, densities, readers, strict=True):
            joint = joint + scores(term, density, read(rows), chunk).T
        return normalise(joint, log_prior)[0][chunk.y, np.arange(len(chunk.y))]

    size = sum(a.size for term in fit.terms if term not in shortcuts for a in term.statistics.values())
    size += 4 * (fit.num_classes + sum(term.width for term in shortcuts if not term.reads_counts))
    tokens = [term for term in shortcuts if term.reads_counts]
    return np.concatenate(list(map_chunks(run, chunks_of(batch.x, tokens, 4, size, room=2**21))))


@on_host_too()
def _scores(
    family: Conjugate, method: Point, statistics: Statistics, mask: Array, x: Array, y: Array, taken: Array
) -> Float[Array, "rows classes"]:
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
