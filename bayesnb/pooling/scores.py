"""What each view says of a training row without that row, or its group: log p(cells | class, the rest)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from bayesnb.families.density import Draws, log_mean_exp
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.loo import LeftOut
from bayesnb.inference.sampling import run
from bayesnb.numerics.chunks import CELLS, map_chunks, row_chunks
from bayesnb.numerics.functions import Array
from bayesnb.pooling.pool import Labels, Pooled, Scores
from bayesnb.pooling.prior import marginal_gains
from bayesnb.pooling.sample import Sample
from bayesnb.terms.blocks import compact, selector
from bayesnb.terms.rows import Rows
from bayesnb.terms.term import Term

GROUP_FOLDS = 10
Work = Callable[[np.ndarray, np.ndarray, Float[np.ndarray, "rows views classes"]], Any]


def view_scores(
    fit: Fit,
    sample: Sample,
    views: Int[np.ndarray, " views"] | None = None,
    classes: Int[np.ndarray, "classes rows"] | None = None,
) -> Scores:
    """The relative scores of the blocks, in the order of the fit's terms: all, or some for some classes."""
    views = np.arange(sum(len(term.blocks) for term in fit.terms)) if views is None else views
    scores = np.empty((len(views), fit.num_classes if classes is None else len(classes), len(sample.y)))

    def take(blocks: np.ndarray, rows: np.ndarray, own: np.ndarray) -> None:
        start, stop = np.searchsorted(views, [blocks[0], blocks[-1] + 1])
        own = own if stop - start == len(blocks) else own[:, views[start:stop] - blocks[0]]
        own = own if classes is None else np.take_along_axis(own, classes.T[rows, None], 2)
        scores[start:stop, :, selector(compact(rows.tolist()))] = _relative(own)

    list(_map_scores(take, fit, sample))
    return scores


def pooled_scores(fit: Fit, sample: Sample, weights: Float[np.ndarray, "views rows"] | None = None) -> Pooled:
    """The sum of `view_scores`, with each row's own weights, and without holding them all."""
    pooled = np.zeros((fit.num_classes, len(sample.y)))

    def take(blocks: np.ndarray, rows: np.ndarray, own: np.ndarray) -> None:
        weight = np.ones(own.shape[1::-1]) if weights is None else weights[np.ix_(blocks, rows)]
        pooled[:, rows] += np.einsum("vcr,vr->cr", _relative(own), weight)

    list(_map_scores(take, fit, sample))
    return pooled


def gains_by_block(
    fit: Fit, sample: Sample, labels: Labels, term: Term
) -> Float[np.ndarray, "blocks weights"]:
    """The `marginal_gains` of a term's `view_scores`, without holding them all."""

    def of_chunk(_: np.ndarray, rows: np.ndarray, own: np.ndarray) -> np.ndarray:
        some = Labels(labels.y[rows], labels.weight[rows], labels.log_prior[:, rows])
        return marginal_gains(_relative(own), some)

    return reduce(np.add, _map_scores(of_chunk, replace(fit, terms=(term,)), sample))


def _map_scores(work: Work, fit: Fit, sample: Sample) -> Iterator[Any]:
    """`work(blocks, rows, scores)` for each term in turn, with its chunks side by side."""
    starts = np.cumsum([0, *(len(term.blocks) for term in fit.terms)])
    for own, rows, taken in _without_their_rows(fit, sample):
        for term, density, start in zip(own.terms, own.densities, starts, strict=False):
            x = term.as_if_new(sample.rows.x.reader(term)(rows), taken)
            on_blocks = partial(work, start + np.arange(len(term.blocks)))
            score = partial(_left_out, LeftOut(own, term), density)
            per_cell = fit.num_classes * (1 if term.conjugate else 16)  # a kernel or a draw is many numbers
            per_row = per_cell * x.size / len(rows)  # a chunk needs rows enough to repay the work per column
            chunks = row_chunks(len(rows), per_row, int(np.clip(64 * per_row, CELLS, 4 * CELLS)))
            yield from map_chunks(
                partial(_on_rows, on_blocks, score, rows, (x, sample.y[rows], taken)), chunks
            )


def _on_rows(
    work: Callable[..., Any],
    score: Callable[..., Any],
    rows: np.ndarray,
    arrays: tuple[Array, ...],
    chunk: slice,
) -> Any:
    return work(rows[chunk], score(*(array[chunk] for array in arrays)))


def _without_their_rows(fit: Fit, sample: Sample) -> Iterator[tuple[Fit, np.ndarray, np.ndarray]]:
    """Fits, the sample's rows that each is to score, and how much of each row it has yet to take out."""
    if sample.groups is None:
        yield fit, np.arange(len(sample.y)), sample.taken
        return
    folds = sample.folds(GROUP_FOLDS).argmax(0)
    for others, fold in _without_each(fit, sample.batch, folds):
        if len(rows := np.flatnonzero(folds[sample.positions] == fold)):
            yield others, rows, np.zeros((len(rows), 1))


def _without_each(fit: Fit, batch: Rows, folds: Int[np.ndarray, " rows"]) -> Iterator[tuple[Fit, int]]:
    """For each fold, the fit of all the others. Statistics that add up take one pass over the rows."""
    adding, numbers = [term for term in fit.terms if term.conjugate], np.unique(folds).tolist()
    parts = {fold: batch.take(np.flatnonzero(folds == fold)).count(adding) for fold in numbers}
    for fold in numbers:
        rest = batch.take(np.flatnonzero(folds != fold))
        by_term = zip(*(part for other, part in parts.items() if other != fold), strict=True)
        added = (replace(own[0], statistics=own[0].total([t.statistics for t in own])) for own in by_term)
        terms = tuple(next(added) if term.conjugate else rest.count([term])[0] for term in fit.terms)
        yield run.sample(replace(fit, terms=terms, class_counts=rest.class_counts), rest), fold


def _relative(scores: Float[np.ndarray, "rows views classes"]) -> Float[np.ndarray, "views classes rows"]:
    """Scores less that of the best class. Rows go last, so that sums over classes are fast."""
    scores = np.ascontiguousarray(scores.transpose(1, 2, 0))
    best = scores.max(1, keepdims=True)
    scores -= np.where(np.isfinite(best), best, 0)
    scores[~np.isfinite(scores)] = IMPOSSIBLE
    return scores


def _left_out(left: LeftOut, density: Any, x: Array, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """(rows, blocks, classes). Leaving a row out changes its own class, and any that share its parameters."""
    term = left.term
    scores = np.array(term.damped(density.by_block(x).swapaxes(0, 1), x).swapaxes(0, 1))
    if not taken.any():
        return scores
    if term.conjugate:
        own, shares = left.own(x, y, taken), taken * (y[:, None] == np.arange(scores.shape[2]))
        scores += left.elsewhere(x, shares)
    elif (own := term.without_own_row(x, y, taken)) is None:
        own = _by_importance(density, x, y, taken)
    scores[np.arange(len(y)), :, y] = own if term.conjugate else own * term.informative[: own.shape[1]]
    return scores


def _by_importance(density: Draws, x: Array, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Without a closed form, draws weighted by 1 / p(row | draw) stand for the posterior without the row."""

    def log_moment(power: np.ndarray) -> jax.Array:
        return log_mean_exp(
            lambda draw: power * density.at(draw, x)[np.arange(len(y)), :, y], density.parameters
        )

    return np.asarray(log_moment(1 - taken) - log_moment(-taken))
