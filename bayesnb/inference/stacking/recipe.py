"""The stacked method from start to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.calibration import Learned, SamplePlan, Subsample, calibration_of, learn
from bayesnb.inference.calibration.pool import Labels, NormalPrior, held_out_pool, posterior_mode, temperature
from bayesnb.inference.calibration.recipe import Count
from bayesnb.inference.fit import Calibration, Fit
from bayesnb.inference.source import count
from bayesnb.inference.stacking.panels import Panel
from bayesnb.methods import Calibrated, Stacked
from bayesnb.numerics.batch import Batch
from bayesnb.views import VIEWS, View
from bayesnb.views.base import LeftOut
from bayesnb.views.stack import Stack, in_tiles

CALIBRATED_LOC, CALIBRATED_SCALE = 0.55, 0.2
VIEWS_LOC, VIEWS_SCALE = 0.45, 0.25  # of all views together, in units of the weight that each has alone
OFFSET_SCALE = 0.3
GROUP_FOLDS = 5


@dataclass(frozen=True, eq=False)
class _Candidate:
    view: View
    panel: Panel
    scores: Float[np.ndarray, "classes sample"]  # each row's, from a fit without it
    temperature: float
    loss: float


def stack(fit: Fit, batch: Batch, groups: Int[np.ndarray, " rows"] | None = None) -> Fit:
    """Turn the posterior given these rows into a calibrated score and joint views, pooled."""
    return stack_on(fit, Subsample.of(fit, batch, groups), partial(count, batch))


def stack_on(fit: Fit, sample: Subsample, recount: Count) -> Fit:
    """`stack` for a table that is not at hand. Views learn from the whole sample, and weights from some."""
    method, (judges, picked) = cast(Stacked, fit.method), _thinned(fit, sample)
    learned = learn(fit, judges, recount)
    fit, table = learned.fit, Panel.of_features(learned, sample, method.seed)
    counts = [j for j, term in enumerate(fit.terms) if term.generative and term.reads_counts]
    panels = {
        False: [table] if table else [],
        True: [Panel.of_counts(learned, sample, j, method.seed) for j in counts],
    }
    chosen, notes = [], dict.fromkeys(method.views, "dropped: no column is of the kind that it reads")
    for kind in map(VIEWS.__getitem__, method.views):
        for panel in panels[kind.reads_counts]:
            objection = kind.objection(panel.rows, panel.salience)
            notes[kind.name] = f"dropped: {objection}" if objection else panel.note
            if not objection:
                chosen.append(min(_candidates(kind, panel, picked, learned.labels), key=attrgetter("loss")))
    share, weight, calibration = _pooled(learned, judges, chosen) if chosen else (1.0, [], fit.calibration)
    kept = [(own, w) for own, w in zip(chosen, weight, strict=True) if w > 0]
    table = table if any(own.panel is table for own, _ in kept) else None
    views = Stack(
        views=tuple(own.view for own, _ in kept),
        weight=np.array([w for _, w in kept]),
        sources=tuple(own.panel.source for own, _ in kept),
        features=table and table.features,
        salience=table.salience.shares if table and table.salience else np.zeros(0),
        places=table.places if table else (),
        calibrated_weight=share,
        notes=tuple(notes.items()),
    )
    return replace(fit.tempered(share), calibration=calibration, stack=views)


def _thinned(fit: Fit, sample: Subsample) -> tuple[Subsample, Int[np.ndarray, " picked"]]:
    """As many of the sample's rows as the calibrated method would take, and their places in the sample."""
    method, totals = cast(Stacked, fit.method), np.bincount(sample.y, sample.weight)
    plan = SamplePlan.of(
        replace(fit, method=Calibrated(max_rows=method.max_rows, seed=method.seed)), len(sample.y)
    )
    if plan.marks is None:
        return sample, np.arange(len(sample.y))
    picked, weight = plan.pick(sample.y, sample.weight * fit.class_counts[sample.y] / totals[sample.y])
    return replace(sample, positions=sample.positions[picked], weight=weight), picked


def _candidates(kind: type[View], panel: Panel, picked: np.ndarray, labels: Labels) -> Iterator[_Candidate]:
    """The view under each of its priors."""
    priors = kind.priors(panel.rows, panel.salience)
    views, left_out = zip(*kind.fit(panel.rows, priors), strict=True)
    for view, own in zip(
        views, left_out if panel.groups is None else _by_group(kind, panel, priors), strict=True
    ):
        scores = np.ascontiguousarray((own[panel.row_of] * panel.present)[picked].T)
        yield _Candidate(view, panel, scores, *temperature(scores, labels))


def _by_group(kind: type[View], panel: Panel, priors: Sequence[Any]) -> list[LeftOut]:
    """Each row's scores from a fit without its group. With only one group, no view has anything to say."""
    rows, fold = panel.rows, np.unique(panel.groups, return_inverse=True)[1] % GROUP_FOLDS
    scores = np.zeros((len(priors), len(rows), rows.num_classes))
    for out in (fold == own for own in range(fold.max() + 1) if fold.any()):
        scores[:, out] = [
            in_tiles(view.score, rows.x[out], view.width) for view, _ in kind.fit(rows[~out], priors)
        ]
    return list(scores)


def _pooled(
    learned: Learned, sample: Subsample, views: Sequence[_Candidate]
) -> tuple[float, Any, Calibration]:
    """The calibrated score's weight, the views' weights, and their pool's offsets and held-out scores."""
    fit, labels, alone = learned.fit, learned.labels, np.array([view.temperature for view in views])
    scores, free = (
        np.stack([learned.held_out, *(view.scores for view in views)]),
        not fit.prior_on_classes.fixed,
    )
    prior = NormalPrior(
        loc=np.r_[CALIBRATED_LOC, VIEWS_LOC * alone / len(views), np.zeros(fit.num_classes)],
        scale=np.r_[
            CALIBRATED_SCALE,
            VIEWS_SCALE * alone / len(views) ** 0.5,
            np.full(fit.num_classes, OFFSET_SCALE if free else 1e-9),
        ],
    )
    mode = posterior_mode(scores, labels, prior)
    held_out = held_out_pool(scores, labels, prior, mode, sample.groups)
    calibration = calibration_of(fit, sample, held_out, (mode[0] * fit.offsets + mode[len(scores) :]) * free)
    return float(mode[0]), mode[1 : len(scores)], calibration
