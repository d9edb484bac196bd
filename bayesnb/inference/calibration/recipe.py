"""The calibrated method from start to end."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float

from bayesnb.families.class_prior import ClassPrior
from bayesnb.inference.calibration.pool import Labels, optimism, pool, posterior_mode
from bayesnb.inference.calibration.priors import with_learned_prior
from bayesnb.inference.calibration.scores import view_scores
from bayesnb.inference.calibration.shrinkage import Merit, weight_prior
from bayesnb.inference.calibration.subsample import SamplePlan, Subsample
from bayesnb.inference.calibration.views import further_views, takes_views
from bayesnb.inference.fit import Calibration, Fit
from bayesnb.inference.source import count
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import joins
from bayesnb.terms import Term, gather

MAX_VIEWS = 1000  # since Newton's method is cubic in them

Count = Callable[[Sequence[Term]], tuple[Term, ...]]  # gives terms the statistics of the whole table


def calibrate(fit: Fit, batch: Batch) -> Fit:
    """Turn the posterior given these rows into a pool of views, weighted by their leave-one-out scores."""
    picked = SamplePlan.of(fit, len(batch.y)).pick(batch.y, batch.weight)
    return calibrate_on(fit, Subsample(batch, *picked), partial(count, batch))


def calibrate_on(fit: Fit, sample: Subsample, recount: Count) -> Fit:
    """`calibrate` for a table that is not at hand. It is counted once more, if there are new histograms."""
    # The weights are learned at the rows' own class frequencies, whatever prior the user then applies.
    labels = _labels(sample, ClassPrior(values=fit.class_counts + 1))
    fit = replace(fit, terms=_with_further_views(fit, sample, recount))
    fit = replace(fit, terms=tuple(with_learned_prior(term, sample, labels) for term in fit.terms))
    weights, calibration = _learn(fit, sample, labels)
    return replace(fit, terms=_weighted(fit, weights), calibration=calibration)


def _labels(sample: Subsample, classes: ClassPrior) -> Labels:
    return Labels(
        sample.y, sample.weight, classes.leave_out(joins(sample.y, len(classes.values)) * sample.taken.T)
    )


def _with_further_views(fit: Fit, sample: Subsample, recount: Count) -> tuple[Term, ...]:
    numeric = [term for term in fit.terms if any(map(takes_views, term.blocks))]
    views = [view for term in numeric for view in further_views(term, sample.cells(term), sample.weight)]
    counted, uncounted = (gather(v for v in views if (v.statistics is None) == new) for new in (False, True))
    return fit.terms + counted + (recount(uncounted) if uncounted else ())


def _learn(fit: Fit, sample: Subsample, labels: Labels) -> tuple[Float[np.ndarray, " views"], Calibration]:
    """Every view's weight; and the offsets, with the scores from which conformal sets are cut."""
    scores, columns = view_scores(fit, sample), [block.columns[0] for t in fit.terms for block in t.blocks]
    merit = Merit.of(scores, labels, np.array(columns))
    used = np.arange(len(columns))
    if len(used) > MAX_VIEWS:
        used = np.argsort(-merit.gain, kind="stable")[:MAX_VIEWS]
        scores, merit = scores[used], merit.take(used)
    free = not fit.prior_on_classes.fixed  # a fixed prior must hold where nothing else is known
    prior = weight_prior(scores, labels, merit, offsets=free)
    mode = posterior_mode(scores, labels, prior)
    log_proba = _labels(sample, fit.posterior_on_classes).log_proba(pool(scores, mode))
    own = log_proba[sample.y, np.arange(len(sample.y))] - sample.taken[:, 0] * optimism(
        scores, labels, prior, mode
    )
    weights, offsets = np.split(mode, [len(used)])
    return np.bincount(used, weights, len(columns)), Calibration(
        offsets=offsets * free, scores=own, score_weights=sample.weight
    )


def _weighted(fit: Fit, weights: Float[np.ndarray, " views"]) -> tuple[Term, ...]:
    """The terms with their weights, less the further views that got none."""
    singles = zip((single for term in fit.terms for single in term.split()), weights[:, None], strict=True)
    return gather(replace(term, weight=weight) for term, weight in singles if term.generative or weight > 0)
