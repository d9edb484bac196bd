"""What each view says of a training row without that row, or its group: log p(cells | class, the rest)."""

from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.blocks import compact, selector
from bayesnb.densities.base import Density
from bayesnb.densities.draws import Draws, log_mean_exp
from bayesnb.inference.calibration.folds import group_folds, without_each
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.methods import Calibrated
from bayesnb.numerics.chunks import each_chunk, row_chunks
from bayesnb.numerics.functions import Array
from bayesnb.terms import Term


def view_scores(fit: Fit, sample: Subsample) -> Float[np.ndarray, "views classes rows"]:
    """The relative scores of every block, in the order of the fit's terms."""
    sizes = [len(term.blocks) for term in fit.terms]
    scores = np.empty((sum(sizes), fit.num_classes, len(sample.y)))
    for own, rows, taken in _without_their_rows(fit, sample):
        outs = np.split(scores, np.cumsum(sizes)[:-1])
        for term, density, out in zip(own.terms, own.densities, outs, strict=True):
            x = sample.batch.x.reader(term)(sample.positions[rows])
            x = term.family.as_if_new(term.statistics, x, taken, term.first.learns_labels)
            _score_term(term, density, x, sample.y[rows], taken, out, rows)
    return scores


def _without_their_rows(fit: Fit, sample: Subsample) -> Iterator[tuple[Fit, np.ndarray, np.ndarray]]:
    """Fits, the sample's rows that each is to score, and how much of each row it has yet to take out."""
    if sample.batch_groups is None:
        yield fit, np.arange(len(sample.y)), sample.taken
        return
    folds = group_folds(sample.batch, sample.batch_groups, cast(Calibrated, fit.method).seed)
    for others, fold in without_each(fit, sample.batch, folds):
        if len(rows := np.flatnonzero(folds[sample.positions] == fold)):
            yield others, rows, np.zeros((len(rows), 1))


def _relative(scores: Float[np.ndarray, "rows views classes"]) -> Float[np.ndarray, "views classes rows"]:
    """Scores less that of the best class. Rows go last, so that sums over classes are fast."""
    scores = np.ascontiguousarray(scores.transpose(1, 2, 0))
    best = scores.max(1, keepdims=True)
    scores -= np.where(np.isfinite(best), best, 0)
    scores[~np.isfinite(scores)] = IMPOSSIBLE
    return scores


def _score_term(
    term: Term, density: Density, x: Array, y: np.ndarray, taken: np.ndarray, out: np.ndarray, at: np.ndarray
) -> None:
    """Fill `out`, of (blocks, classes, rows), with the term's relative scores of the rows `at`."""

    def run(rows: slice) -> None:
        out[..., selector(compact(at[rows].tolist()))] = _relative(
            _left_out(term, density, x[rows], y[rows], taken[rows])
        )

    per_cell = out.shape[1] * (1 if term.conjugate else 16)  # a kernel or a draw is more than one number
    each_chunk(run, row_chunks(len(y), per_cell * x.size / len(y)))


def _left_out(term: Term, density: Any, x: Array, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """(rows, blocks, classes). Leaving a row out changes its own class, and any that share its parameters."""
    scores = np.array(term.damped(density.by_block(x).swapaxes(0, 1), x).swapaxes(0, 1))
    if not taken.any():
        return scores
    if term.conjugate:
        own, shares = term.leave_out(x, y, taken), taken * (y[:, None] == np.arange(scores.shape[2]))
        if term.family.joint:
            scores[:, 0] += term.family.left_out_elsewhere(term.posterior, x, shares)
    elif (own := term.fitted.without_own_row(x, y, taken)) is None:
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
