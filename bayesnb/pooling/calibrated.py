"""The calibrated method from start to end."""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import cast

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.fit import Fit
from bayesnb.methods import Calibrated
from bayesnb.pooling.crossfit import cross_fitted
from bayesnb.pooling.labels import calibration_of, labels_of
from bayesnb.pooling.pool import Labels, Pooled, held_out_modes, held_out_pool, posterior_mode
from bayesnb.pooling.priors import with_learned_prior
from bayesnb.pooling.rivals import draw_rivals, num_rivals
from bayesnb.pooling.scores import pooled_scores, summed_over_rows, view_scores
from bayesnb.pooling.shrinkage import Merit, solo_gains, weight_prior
from bayesnb.pooling.subsample import Subsample
from bayesnb.pooling.views import Count, some_of, takes_views, with_counted_views, with_linear_views
from bayesnb.terms.term import Term, gather

MAX_VIEWS = 1000  # since Newton's method is cubic in them
MAX_CUT_COLUMNS = 2000


@dataclass(frozen=True, eq=False)
class Learned:
    """A calibrated fit, and what a method that builds on it needs to know of its sample."""

    fit: Fit
    labels: Labels
    held_out: Pooled  # each row's score less the log prior, with statistics and weights that lack the row
    gain: Float[np.ndarray, " columns"]  # for each of the schema's columns, the `Merit` of its best view
    relevance: Float[np.ndarray, " columns"]


@cross_fitted
def calibrate_on(fit: Fit, sample: Subsample, recount: Count) -> Fit:
    """Turn the posterior into a pool of views. New histograms need the table counted once more."""
    return learn(fit, sample, recount).fit


def learn(fit: Fit, sample: Subsample, recount: Count) -> Learned:
    labels = labels_of(fit, sample)
    fit = with_linear_views(fit)
    fit = with_counted_views(fit, sample.rows, recount, _promising_columns(fit, sample, labels))
    fit = replace(fit, terms=tuple(with_learned_prior(fit, term, sample, labels) for term in fit.terms))
    columns = np.array([block.columns[0] for term in fit.terms for block in term.blocks])
    used, merit = np.arange(len(columns)), None
    if len(used) > MAX_VIEWS:
        merit = Merit.of(summed_over_rows(solo_gains, fit, sample, labels), columns)
        used = np.sort(np.argsort(-merit.gain.round(9), kind="stable")[:MAX_VIEWS])
    classes, problem = _classes_to_score(fit, sample, labels, len(used))
    scores = view_scores(fit, sample, used, classes)
    merit = merit or Merit.of(solo_gains(scores, problem), columns)
    # A fixed prior must hold where nothing else is known, and a row's rivals are not those of the next.
    free = not fit.prior_on_classes.fixed and classes is None
    prior = weight_prior(scores, problem, merit.take(used), offsets=free)
    mode = posterior_mode(scores, problem, prior)
    weights, offsets = np.bincount(used, mode[: len(used)], len(columns)), np.zeros(fit.num_classes)
    if classes is None:
        held_out, offsets = (
            held_out_pool(scores, labels, prior, mode, sample.groups),
            mode[len(used) :] * free,
        )
    else:
        by_row = np.zeros((len(columns), len(sample.y)))
        by_row[used] = held_out_modes(scores, problem, prior, mode, sample.groups)[: len(used)]
        held_out = pooled_scores(fit, sample, by_row)
    calibration = calibration_of(fit, sample, held_out, offsets)
    calibrated = replace(fit, terms=_weighted(fit, weights), calibration=calibration)
    return Learned(calibrated, labels, held_out, *_by_column(fit, merit))


def _promising_columns(fit: Fit, sample: Subsample, labels: Labels) -> Container[int]:
    """All, or of very many those whose normals gain most: the pool has no room for the others' histograms."""
    terms = tuple(term for term in fit.terms if any(map(takes_views, term.blocks)))
    columns = np.array([block.columns[0] for term in terms for block in term.blocks], int)
    if len(np.unique(columns)) <= MAX_CUT_COLUMNS:
        return range(fit.num_columns)
    gains = summed_over_rows(solo_gains, replace(fit, terms=terms), sample, labels).max(1)
    ranked = dict.fromkeys(columns[np.argsort(-gains.round(9), kind="stable")].tolist())
    return set(islice(ranked, MAX_CUT_COLUMNS))


def _classes_to_score(
    fit: Fit, sample: Subsample, labels: Labels, num_views: int
) -> tuple[Int[np.ndarray, "classes rows"] | None, Labels]:
    """None for all of them, or those of each row; and the labels among these."""
    if not (size := num_rivals(num_views, labels)):
        return None, labels
    rough = pooled_scores(replace(fit, terms=tuple(fit.generative_terms)), sample)
    return draw_rivals(rough, labels, size, cast(Calibrated, fit.method).seed)


def _by_column(fit: Fit, merit: Merit) -> Float[np.ndarray, "2 columns"]:
    """The greatest gain and relevance among each column's views."""
    best, blocks = np.full((fit.num_columns, 2), -np.inf), [b for term in fit.terms for b in term.blocks]
    own = np.c_[merit.gain, merit.relevance].repeat([len(block.columns) for block in blocks], 0)
    np.maximum.at(best, np.fromiter(chain.from_iterable(block.columns for block in blocks), int), own)
    return best.T


def _weighted(fit: Fit, weights: Float[np.ndarray, " views"]) -> tuple[Term, ...]:
    """The terms with their weights, less the further views that got none."""
    ends, terms = np.cumsum([len(term.blocks) for term in fit.terms]), []
    for term, weight in zip(fit.terms, np.split(weights, ends[:-1]), strict=True):
        if kept := np.flatnonzero(term.generative | (weight > 0)).tolist():
            terms.append(some_of(replace(term, weight=weight), kept))
    if len({(term.first.likeness, term.generative) for term in terms}) == len(terms):
        return tuple(terms)
    return gather(single for term in terms for single in term.split())  # learned priors have made some alike
