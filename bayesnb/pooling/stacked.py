"""The stacked method from start to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.fit import Fit
from bayesnb.methods import Calibrated, Stacked
from bayesnb.pooling.calibrated import Learned, learn
from bayesnb.pooling.crossfit import cross_fitted
from bayesnb.pooling.folds import group_folds
from bayesnb.pooling.labels import calibration_of
from bayesnb.pooling.panels import Panel, Panels
from bayesnb.pooling.pool import Labels, NormalPrior, held_out_pool, posterior_mode, temperature
from bayesnb.pooling.subsample import SamplePlan, Subsample
from bayesnb.pooling.views import Count
from bayesnb.terms.views import VIEWS
from bayesnb.terms.views.base import LeftOut, View
from bayesnb.terms.views.stack import Stack, in_tiles

CALIBRATED_LOC, CALIBRATED_SCALE = 0.55, 0.2
VIEWS_LOC, VIEWS_SCALE = 0.45, 0.25  # of all views together, in units of the weight that each has alone
OFFSET_SCALE = 0.3
LEAST_SHARE = 1e-3  # of its weights that the calibrated score keeps, for rows with gaps to fall back on
MAX_SCORES = 2**22  # rows x classes, which every view's memory follows
GROUP_FOLDS = 5


@dataclass(frozen=True, eq=False)
class _Candidate:
    view: View
    panel: Panel
    scores: Float[np.ndarray, "classes judges"]  # each row's, from a fit without it
    temperature: float
    loss: float


@cross_fitted
def stack_on(fit: Fit, sample: Subsample, recount: Count) -> Fit:
    """A calibrated score and joint views, pooled. Views learn from all the sample, weights from some."""
    method, (judges, picked) = cast(Stacked, fit.method), _thinned(fit, sample)
    learned = learn(fit, judges, recount)
    panels, chosen = Panels(learned, sample, method.seed), []
    notes = dict.fromkeys(method.views, "dropped: no column is of the kind that it reads")
    if len(sample.y) * fit.num_classes > MAX_SCORES:
        cause = (
            f"dropped: {fit.num_classes:,} classes are too many for {len(sample.y):,} rows; lower max_rows"
        )
        return _without_views(learned.fit, dict.fromkeys(method.views, cause))
    for kind in (VIEWS[name] for name in method.views):
        for panel in panels.of_counts if kind.reads_counts else panels.of_features:
            objection = kind.objection(panel.rows, panel.salience)
            notes[kind.name] = f"dropped: {objection}" if objection else panel.note
            chosen += [] if objection else [_best(kind, panel, picked, learned.labels)]
    return _pooled(learned, judges, picked, chosen, notes) if chosen else _without_views(learned.fit, notes)


def _thinned(fit: Fit, sample: Subsample) -> tuple[Subsample, Int[np.ndarray, " judges"]]:
    """As many of the sample's rows as the calibrated method would take, and their places in the sample."""
    method, y = cast(Stacked, fit.method), sample.y
    plan = SamplePlan.of(replace(fit, method=Calibrated(max_rows=method.max_rows, seed=method.seed)))
    lot = 1 - np.random.default_rng([method.seed, 1]).random(len(y))
    picked, worth = plan.pick(y, sample.weight, lot, len(y))
    weight = plan.scaled(fit, y[picked], worth, len(picked) == len(y))
    return replace(sample.take(picked), weight=weight), picked


def _best(kind: type[View], panel: Panel, picked: np.ndarray, labels: Labels) -> _Candidate:
    """The view under the prior that gives it the least loss."""
    priors, candidates = kind.priors(panel.rows, panel.salience), []
    views, left_out = zip(*kind.fit(panel.rows, priors), strict=True)
    held_out = left_out if panel.groups is None else _by_group(kind, panel, priors)
    for view, own in zip(views, held_out, strict=True):
        scores = np.ascontiguousarray((own * panel.trust)[picked].T)
        candidates.append(_Candidate(view, panel, scores, *temperature(scores, labels)))
    return min(candidates, key=lambda own: round(own.loss, 6))


def _by_group(kind: type[View], panel: Panel, priors: Sequence[Any]) -> list[LeftOut]:
    """Each row's scores from a fit without its group. With only one group, no view has anything to say."""
    rows, fold = panel.rows, group_folds(np.asarray(panel.groups), np.arange(len(panel.rows)), GROUP_FOLDS)
    scores = np.zeros((len(priors), len(rows), rows.num_classes))
    for out in (fold == own for own in range(fold.max() + 1) if fold.any()):
        views = [view for view, _ in kind.fit(rows[~out], priors)]
        scores[:, out] = [in_tiles(view.score, rows.x[out], view.width) for view in views]
    return list(scores)


def _pooled(
    learned: Learned,
    judges: Subsample,
    picked: np.ndarray,
    views: Sequence[_Candidate],
    notes: dict[str, str],
) -> Fit:
    """The fit with the weights and offsets of least loss, and with the views that get any weight."""
    fit, labels, panels = learned.fit, learned.labels, {view.panel for view in views}
    table = next((panel for panel in panels if panel.features), None)
    # Where a row lacks cells, this share of the calibrated evidence counts in full, whatever the pool learns.
    lost = 0 if table is None else (1 - np.ravel(table.trust)[picked]) / len(panels)
    fixed = lost * (learned.held_out - fit.offsets[:, None])
    labels = replace(labels, log_prior=labels.log_prior + fixed)
    scores, free = (
        np.stack([learned.held_out - fixed, *(view.scores for view in views)]),
        not fit.prior_on_classes.fixed,
    )
    prior = _prior(np.array([view.temperature for view in views]), fit.num_classes, free)
    mode = posterior_mode(scores, labels, prior)
    held_out = fixed + held_out_pool(scores, labels, prior, mode, judges.groups)
    share, weights, offsets = max(float(mode[0]), LEAST_SHARE), mode[1 : len(scores)], mode[len(scores) :]
    kept = [view for view, weight in zip(views, weights, strict=True) if weight > 0]
    joint = Stack(
        views=tuple(own.view for own in kept),
        weight=weights[weights > 0],
        sources=tuple(own.panel.source for own in kept),
        features=table.features if table else None,
        places=table.places if table else (),
        salience=table.salience.shares if table and table.salience else np.zeros(0),
        regain=np.asarray((1 / share - 1) / len(panels)),
        calibrated_weight=share,
        notes=tuple(notes.items()),
    )
    calibration = calibration_of(fit, judges, held_out, (share * fit.offsets + offsets) * free)
    return replace(fit.tempered(share), calibration=calibration, stack=joint)


def _prior(alone: Float[np.ndarray, " views"], num_classes: int, offsets: bool) -> NormalPrior:
    """An average of the calibrated score and the views, each at the temperature that it has alone."""
    of_offsets = np.full(num_classes, OFFSET_SCALE if offsets else 1e-9)
    return NormalPrior(
        loc=np.r_[CALIBRATED_LOC, VIEWS_LOC * alone / len(alone), np.zeros(num_classes)],
        scale=np.r_[CALIBRATED_SCALE, VIEWS_SCALE * alone / len(alone) ** 0.5, of_offsets],
    )


def _without_views(fit: Fit, notes: dict[str, str]) -> Fit:
    none = np.zeros(0)
    empty = Stack(
        views=(), weight=none, sources=(), features=None, places=(), salience=none, regain=np.zeros(())
    )
    return replace(fit, stack=replace(empty, notes=tuple(notes.items())))
