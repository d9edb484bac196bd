"""The calibrated method from start to end."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from bayesnb.blocks import selector
from bayesnb.inference.calibration.crossfit import Count, cross_fitted
from bayesnb.inference.calibration.labels import calibration_of, labels_of
from bayesnb.inference.calibration.pool import Labels, Pooled, held_out_pool, posterior_mode
from bayesnb.inference.calibration.priors import with_learned_prior
from bayesnb.inference.calibration.scores import view_scores
from bayesnb.inference.calibration.shrinkage import Merit, weight_prior
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.inference.calibration.views import further_views, takes_views
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import count
from bayesnb.numerics.batch import Batch
from bayesnb.terms import Term, gather

MAX_VIEWS = 1000  # since Newton's method is cubic in them


@dataclass(frozen=True, eq=False)
class Learned:
    """A calibrated fit, and what a method that builds on it needs to know of its sample."""

    fit: Fit
    labels: Labels
    held_out: Pooled  # each row's score less the log prior, with statistics and weights that lack the row
    gain: Float[np.ndarray, " columns"]  # for each of the schema's columns, the `Merit` of its best view
    relevance: Float[np.ndarray, " columns"]


def calibrate(fit: Fit, batch: Batch, groups: Int[np.ndarray, " rows"] | None = None) -> Fit:
    """Turn the posterior given these rows into a pool of views, weighted by their leave-one-out scores."""
    return calibrate_on(fit, Subsample.of(fit, batch, groups), partial(count, batch))


@cross_fitted
def calibrate_on(fit: Fit, sample: Subsample, recount: Count) -> Fit:
    """`calibrate` for a table that is not at hand. It is counted once more, if there are new histograms."""
    return learn(fit, sample, recount).fit


def learn(fit: Fit, sample: Subsample, recount: Count) -> Learned:
    labels = labels_of(fit, sample)
    fit = replace(fit, terms=_with_further_views(fit, sample, recount))
    fit = replace(fit, terms=tuple(with_learned_prior(fit, term, sample, labels) for term in fit.terms))
    scores, blocks = view_scores(fit, sample), [block for term in fit.terms for block in term.blocks]
    all_merit = merit = Merit.of(scores, labels, np.array([block.columns[0] for block in blocks]))
    used = np.arange(len(blocks))
    if len(used) > MAX_VIEWS:
        used = np.argsort(-merit.gain, kind="stable")[:MAX_VIEWS]
        scores, merit = scores[used], merit.take(used)
    free = not fit.prior_on_classes.fixed  # a fixed prior must hold where nothing else is known
    prior = weight_prior(scores, labels, merit, offsets=free)
    mode = posterior_mode(scores, labels, prior)
    held_out = held_out_pool(scores, labels, prior, mode, sample.groups)
    weights, offsets = np.split(mode, [len(used)])
    calibrated = replace(
        fit,
        terms=_weighted(fit, np.bincount(used, weights, len(blocks))),
        calibration=calibration_of(fit, sample, held_out, offsets * free),
    )
    return Learned(calibrated, labels, held_out, *_by_column(fit, all_merit))


def _with_further_views(fit: Fit, sample: Subsample, recount: Count) -> tuple[Term, ...]:
    numeric = [term for term in fit.terms if any(map(takes_views, term.blocks))]
    weight = sample.independent_weight
    views = [view for term in numeric for view in further_views(term, sample.cells(term), weight)]
    counted, uncounted = (gather(v for v in views if (v.statistics is None) == new) for new in (False, True))
    return fit.terms + counted + (recount(uncounted) if uncounted else ())


def _by_column(fit: Fit, merit: Merit) -> Float[np.ndarray, "2 columns"]:
    """The greatest gain and relevance among each column's views."""
    best, blocks = np.full((2, fit.num_columns), -np.inf), (b for term in fit.terms for b in term.blocks)
    for block, own in zip(blocks, np.c_[merit.gain, merit.relevance], strict=True):
        columns = selector(block.columns)
        best[:, columns] = np.maximum(best[:, columns], own[:, None])
    return best


def _weighted(fit: Fit, weights: Float[np.ndarray, " views"]) -> tuple[Term, ...]:
    """The terms with their weights, less the further views that got none."""
    singles = zip((single for term in fit.terms for single in term.split()), weights[:, None], strict=True)
    return gather(replace(term, weight=weight) for term, weight in singles if term.generative or weight > 0)
