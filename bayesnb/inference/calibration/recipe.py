"""The calibrated method from start to end."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from bayesnb.blocks import Group, group_blocks, regroup
from bayesnb.families.class_prior import ClassPrior
from bayesnb.inference.calibration.pool import Labels, optimism, pool, posterior_mode
from bayesnb.inference.calibration.priors import with_learned_prior
from bayesnb.inference.calibration.scores import view_scores
from bayesnb.inference.calibration.shrinkage import Merit, weight_prior
from bayesnb.inference.calibration.subsample import SamplePlan, Subsample
from bayesnb.inference.calibration.views import further_views, takes_views
from bayesnb.inference.fit import Calibration, Fit
from bayesnb.inference.rows import Rows

MAX_VIEWS = 1000  # since Newton's method is cubic in them

Count = Callable[[Sequence[Group]], tuple[Group, ...]]  # gives groups the statistics of the whole table


def calibrate(fit: Fit, rows: Rows) -> Fit:
    """Turn the posterior given these rows into a pool of views, weighted by their leave-one-out scores."""
    picked = SamplePlan.of(fit, len(rows.y)).pick(rows.y, rows.weight)
    return calibrate_on(fit, Subsample(rows, *picked), rows.count)


def calibrate_on(fit: Fit, sample: Subsample, count: Count) -> Fit:
    """`calibrate` for a table that is not at hand. It is counted once more, if there are new histograms."""
    # The weights are learned at the rows' own class frequencies, whatever prior the user then applies.
    labels = _labels(sample, ClassPrior(fit.class_counts + 1))
    fit = replace(fit, groups=_with_further_views(fit, sample, count))
    fit = replace(fit, groups=tuple(with_learned_prior(group, sample, labels) for group in fit.groups))
    weights, calibration = _learn(fit, sample, labels)
    return replace(fit, groups=_weighted(fit, weights), calibration=calibration)


def _labels(sample: Subsample, classes: ClassPrior) -> Labels:
    return Labels(sample.y, sample.weight, classes.leave_out(sample.y, sample.taken).T.copy())


def _with_further_views(fit: Fit, sample: Subsample, count: Count) -> tuple[Group, ...]:
    numeric = [group for group in fit.groups if any(map(takes_views, group.blocks))]
    views = [view for group in numeric for view in further_views(group, sample.cells(group), sample.weight)]
    counted = regroup((block, statistics) for block, statistics in views if statistics is not None)
    uncounted = group_blocks(block for block, statistics in views if statistics is None)
    return fit.groups + counted + (count(uncounted) if uncounted else ())


def _learn(fit: Fit, sample: Subsample, labels: Labels) -> tuple[Float[np.ndarray, " views"], Calibration]:
    """Every view's weight; and the offsets, with the scores from which conformal sets are cut."""
    scores, columns = view_scores(fit, sample), [block.columns[0] for g in fit.groups for block in g.blocks]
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
    return np.bincount(used, weights, len(columns)), Calibration(offsets * free, own, sample.weight)


def _weighted(fit: Fit, weights: Float[np.ndarray, " views"]) -> tuple[Group, ...]:
    """The groups with their weights, less the further views that got none."""
    counted = [pair for group in fit.groups for pair in group.by_block()]
    return regroup(
        (replace(block, weight=weight), statistics)
        for (block, statistics), weight in zip(counted, weights.tolist(), strict=True)
        if block.generative or weight > 0
    )
