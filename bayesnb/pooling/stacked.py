"""The stacked method from start to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.calibration import Calibration
from bayesnb.inference.fit import Fit
from bayesnb.methods import Calibrated, Stacked
from bayesnb.numerics.functions import divide
from bayesnb.pooling.calibrated import calibrated
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.inputs import Inputs, inputs_of_counts, inputs_of_features
from bayesnb.pooling.pool import Labels, NormalPrior, Pool, temperature
from bayesnb.pooling.sample import Sample, SamplePlan
from bayesnb.pooling.views import Count
from bayesnb.terms.views import VIEWS
from bayesnb.terms.views.base import Examples, LeftOut, View
from bayesnb.terms.views.stack import Stack, in_tiles

CALIBRATED_LOC, CALIBRATED_SCALE = 0.35, 0.15
VIEWS_LOC, VIEWS_SCALE = 0.6, 0.4  # of all views together, in units of the weight that each has alone
OFFSET_SCALE = 0.3
LEAST_SHARE = 1e-3  # of its weights that the calibrated score keeps, for rows with gaps to fall back on
MAX_SCORES = 2**22  # rows x classes, which every view's memory follows


@dataclass(frozen=True, eq=False)
class _Candidate:
    view: View
    inputs: Inputs
    scores: Float[np.ndarray, "classes validation"]  # each row's, from a fit without it
    temperature: float
    loss: float


def stacked(fit: Fit, sample: Sample, recount: Count) -> Learned:
    """A calibrated score and joint views, pooled. Views learn from all the sample, weights from some."""
    method, (validation, picked) = cast(Stacked, fit.method), _thinned(fit, sample)
    learned = calibrated(fit, validation, recount)
    notes = dict.fromkeys(method.views, "dropped: no column is of the kind that it reads")
    if len(sample.y) * fit.num_classes > MAX_SCORES:
        cause = (
            f"dropped: {fit.num_classes:,} classes are too many for {len(sample.y):,} rows; lower max_rows"
        )
        return _without_views(learned, dict.fromkeys(method.views, cause))
    kinds, chosen = [VIEWS[name] for name in method.views], []
    readers = {False: inputs_of_features, True: inputs_of_counts}
    read = {
        counts: readers[counts](learned, sample, method) for counts in {own.reads_counts for own in kinds}
    }
    for kind in kinds:
        for inputs in read[kind.reads_counts]:
            reason = kind.why_not(inputs.rows)
            notes[kind.name] = f"dropped: {reason}" if reason else inputs.note
            chosen += [] if reason else [_best(kind, inputs, picked, validation.labels(fit))]
    return _pooled(learned, picked, chosen, notes) if chosen else _without_views(learned, notes)


def _thinned(fit: Fit, sample: Sample) -> tuple[Sample, Int[np.ndarray, " validation"]]:
    """As many of the sample's rows as the calibrated method would take, and their places in the sample."""
    method, y = cast(Stacked, fit.method), sample.y
    plan = SamplePlan.of(replace(fit, method=Calibrated(max_rows=method.max_rows, seed=method.seed)))
    uniform = 1 - np.random.default_rng([method.seed, 1]).random(len(y))
    picked, worth = plan.pick(y, sample.weight, uniform, len(y))
    weight = plan.scaled(fit, y[picked], worth, len(picked) == len(y))
    return replace(sample.take(picked), weight=weight), picked


def _best(kind: type[View], inputs: Inputs, picked: np.ndarray, labels: Labels) -> _Candidate:
    """The view under the prior that gives it the least loss."""
    priors, candidates = kind.priors(inputs.rows), []
    views, left_out = zip(*kind.fit(inputs.rows, priors), strict=True)
    held_out = left_out if inputs.folds is None else _by_group(kind, inputs, priors)
    for view, own in zip(views, held_out, strict=True):
        scores = np.ascontiguousarray((own * inputs.completeness)[picked].T)
        candidates.append(_Candidate(view, inputs, scores, *temperature(scores, labels)))
    return min(candidates, key=lambda own: round(own.loss, 6))


def _by_group(kind: type[View], inputs: Inputs, priors: Sequence[Any]) -> list[LeftOut]:
    """Each row's scores from a fit without its group. Where too few rows are left, a view says nothing."""
    rows, fold = inputs.rows, np.asarray(inputs.folds)
    scores = np.zeros((len(priors), len(rows), rows.num_classes))
    for out in (fold == own for own in range(fold.max() + 1) if fold.any()):
        if kind.why_not(rows[~out]):
            continue
        views = [view for view, _ in kind.fit(rows[~out], priors)]
        scores[:, out] = [in_tiles(view.score, rows.x[out], view.width) for view in views]
    return list(scores)


def _pooled(
    learned: Learned,
    picked: np.ndarray,
    views: Sequence[_Candidate],
    notes: dict[str, str],
) -> Learned:
    """The fit with the weights and offsets of least loss, and with the views that get any weight."""
    fit, sources = learned.fit, {view.inputs for view in views}
    table = next((own for own in sources if own.features), None)
    # Where a row lacks cells, this share of the calibrated evidence counts in full, whatever the pool learns.
    lost = 0 if table is None else (1 - np.ravel(table.completeness)[picked]) / len(sources)
    fixed = lost * (learned.held_out - fit.offsets[:, None])
    labels = learned.validation.labels(fit)
    labels = replace(labels, log_prior=labels.log_prior + fixed)
    scores = np.stack([learned.held_out - fixed, *(view.scores for view in views)])
    prior = _prior(np.array([view.temperature for view in views]), fit)
    pool = Pool(scores, labels, prior, learned.validation.groups)
    share, weights = max(float(pool.weights[0]), LEAST_SHARE), pool.weights[1:]
    kept = [view for view, weight in zip(views, weights, strict=True) if weight > 0]
    joint = Stack(
        views=tuple(own.view for own in kept),
        weight=weights[weights > 0],
        sources=tuple(own.inputs.source for own in kept),
        features=table.features if table else None,
        places=table.places if table else (),
        importance=table.rows.relevance.shares if table else np.zeros(0),
        fallback=np.asarray((1 / share - 1) / len(sources)),
        rate=_rate(fit, views[0].inputs.rows),
        fitted=np.ones(()),
        calibrated_weight=share,
        notes=tuple(notes.items()),
    )
    calibration = Calibration(offsets=share * fit.offsets + pool.offsets)
    fit = replace(fit.tempered(share), calibration=calibration, stack=joint)
    return replace(learned, fit=fit, pool=pool, held_out=fixed + pool.held_out)


def _rate(fit: Fit, rows: Examples) -> Float[np.ndarray, " classes"]:
    """What a user's weight of 1 has become in the sample. A class with no rows gets the average."""
    given = fit.class_counts / (1 if fit.discount is None else fit.discount)
    return divide(rows.class_counts, given, rows.weight.sum() / given.sum())


def _prior(alone: Float[np.ndarray, " views"], fit: Fit) -> NormalPrior:
    """An average of the calibrated score and the views, each at the temperature that it has alone."""
    return NormalPrior.of(
        np.append(CALIBRATED_LOC, VIEWS_LOC * alone / len(alone)),
        np.append(CALIBRATED_SCALE, VIEWS_SCALE * alone / len(alone) ** 0.5),
        fit.num_classes,
        0 if fit.prior_on_classes.fixed else OFFSET_SCALE,
    )


def _without_views(learned: Learned, notes: dict[str, str]) -> Learned:
    none = np.zeros(0)
    empty = Stack(
        views=(),
        weight=none,
        sources=(),
        features=None,
        places=(),
        importance=none,
        fallback=np.zeros(()),
        rate=none,
        fitted=np.ones(()),
    )
    return replace(learned, fit=replace(learned.fit, stack=replace(empty, notes=tuple(notes.items()))))
