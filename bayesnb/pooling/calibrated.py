"""The calibrated method from start to end."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import cast

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.calibration import Calibration
from bayesnb.inference.fit import Fit
from bayesnb.methods import Calibrated
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.negatives import draw_negatives, num_negatives
from bayesnb.pooling.pool import Labels, Pool, temperature
from bayesnb.pooling.posterior import view_keys
from bayesnb.pooling.prior import Screening, marginal_gains, weight_prior
from bayesnb.pooling.sample import Sample
from bayesnb.pooling.scores import gains_by_block, pooled_scores, view_scores
from bayesnb.pooling.views import Count, some_of, takes_views, with_counted_views, with_linear_views
from bayesnb.terms.term import Term, gather

MAX_VIEWS = 1000  # since Newton's method is cubic in them
MAX_CUT_COLUMNS = 2000
# The words of a text repeat each other's evidence, which then grows as the square root of its length.
DAMPINGS = (0.0, 0.5)


def calibrated(fit: Fit, sample: Sample, recount: Count) -> Learned:
    """Turn the posterior into a pool of views. New histograms need the table counted once more."""
    labels = sample.labels(fit)
    fit = with_linear_views(fit)
    gains_of = cache(partial(gains_by_block, fit, sample, labels))
    fit = with_counted_views(fit, sample.rows, recount, _promising_columns(fit, gains_of))
    fit = replace(fit, terms=tuple(_with_learned_prior(fit, term, sample, labels) for term in fit.terms))
    columns = np.array([block.columns[0] for term in fit.terms for block in term.blocks])
    used, screening = np.arange(len(columns)), None
    if len(used) > MAX_VIEWS:
        screening = Screening.of(np.concatenate(list(map(gains_of, fit.terms))), columns)
        used = np.sort(np.argsort(-screening.gain.round(9), kind="stable")[:MAX_VIEWS])
    classes, problem = _classes_to_score(fit, sample, labels, len(used))
    scores = view_scores(fit, sample, used, classes)
    screening = screening or Screening.of(marginal_gains(scores, problem), columns)
    # A fixed prior must hold where nothing else is known, and a row's negatives are not those of the next.
    has_offsets = not fit.prior_on_classes.fixed and classes is None
    prior, keys = weight_prior(scores, problem, screening.take(used), has_offsets), view_keys(fit.terms)
    pool = Pool(scores, problem, prior, sample.groups, [keys[j] for j in used])
    if classes is None:
        held_out, offsets = pool.held_out, pool.offsets
    else:
        by_row = np.zeros((len(columns), len(sample.y)))
        by_row[used] = pool.held_out_modes[: len(used)]
        held_out, offsets = pooled_scores(fit, sample, by_row), np.zeros(fit.num_classes)
    terms = _weighted(fit, np.bincount(used, pool.weights, len(columns)))
    weighted = replace(fit, terms=terms, calibration=Calibration(offsets=offsets))
    return Learned(weighted, pool, sample, held_out, *_by_column(fit, screening))


def _with_learned_prior(fit: Fit, term: Term, sample: Sample, labels: Labels) -> Term:
    """Of the family's priors, the one with the least leave-one-out loss at its best temperature."""
    trials = term.with_other_priors()
    dampings = DAMPINGS if term.reads_counts else (0.0,)
    if len(trials) * len(dampings) < 2:
        return trials[0] if trials else term
    x = term.as_if_new(sample.cells(term), sample.taken)
    losses: dict[Term, float] = {}
    for trial in trials:
        scores = pooled_scores(replace(fit, terms=(trial,)), sample)
        for damped in (replace(trial, damping=damping) for damping in dampings):
            _, losses[damped] = temperature(damped.damped(scores.T, x).T, labels)
    return min(losses, key=lambda trial: round(losses[trial], 6))


def _promising_columns(fit: Fit, gains_of: Callable[[Term], np.ndarray]) -> Container[int]:
    """All, or of very many those whose normals gain most: the pool has no room for the others' histograms."""
    terms = tuple(term for term in fit.terms if any(map(takes_views, term.blocks)))
    columns = np.array([block.columns[0] for term in terms for block in term.blocks], int)
    if len(np.unique(columns)) <= MAX_CUT_COLUMNS:
        return range(fit.num_columns)
    gains = np.concatenate(list(map(gains_of, terms))).max(1)
    ranked = dict.fromkeys(columns[np.argsort(-gains.round(9), kind="stable")].tolist())
    return set(islice(ranked, MAX_CUT_COLUMNS))


def _classes_to_score(
    fit: Fit, sample: Sample, labels: Labels, num_views: int
) -> tuple[Int[np.ndarray, "classes rows"] | None, Labels]:
    """None for all of them, or those of each row; and the labels among these."""
    if not (size := num_negatives(num_views, labels)):
        return None, labels
    rough = pooled_scores(replace(fit, terms=tuple(fit.generative_terms)), sample)
    return draw_negatives(rough, labels, size, cast(Calibrated, fit.method).seed)


def _by_column(fit: Fit, screening: Screening) -> Float[np.ndarray, "2 columns"]:
    """The greatest gain and inclusion among each column's views."""
    best, blocks = np.full((fit.num_columns, 2), -np.inf), [b for term in fit.terms for b in term.blocks]
    own = np.c_[screening.gain, screening.inclusion].repeat([len(block.columns) for block in blocks], 0)
    np.maximum.at(best, np.fromiter(chain.from_iterable(block.columns for block in blocks), int), own)
    return best.T


def _weighted(fit: Fit, weights: Float[np.ndarray, " views"]) -> tuple[Term, ...]:
    """The terms with their weights, less the further views that got none."""
    terms = []
    for term in fit.with_block_weights(weights).terms:
        if kept := np.flatnonzero(term.generative | (term.weight > 0)).tolist():
            terms.append(some_of(term, kept))
    if len({(term.first.likeness, term.generative) for term in terms}) == len(terms):
        return tuple(terms)
    return gather(single for term in terms for single in term.split())  # learned priors have made some alike
