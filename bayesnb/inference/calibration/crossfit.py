"""With few rows, leave-one-out scores flatter a fit, since each row helped to choose the weights.

So the whole procedure runs again without each fold. Those scores cut the conformal sets, and tell how
likely it is that there was anything to learn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.families.class_prior import ClassPrior
from bayesnb.inference.calibration.folds import SomeRows, rows_of
from bayesnb.inference.calibration.labels import calibration_of
from bayesnb.inference.calibration.pool import Labels, Pooled
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.scoring import score
from bayesnb.inference.source import Reader, Source, count
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import log
from bayesnb.terms import Term

NUM_FOLDS = 5
FEW = 60, 5, 600  # rows are few below this many, plus so many for each block and class, up to this many
MAX_GROUPED_ROWS = 2000
TEMPERATURES = np.linspace(0.2, 1, 17)  # equally likely, if the score says anything

Count = Callable[[Sequence[Term]], tuple[Term, ...]]  # gives terms the statistics of the whole table
Procedure = Callable[[Fit, Subsample, Count], Fit]  # from a counted fit to a calibrated one


def cross_fitted(procedure: Procedure) -> Procedure:
    """With few rows, the procedure's score is multiplied by the probability that it is more than noise."""

    @wraps(procedure)
    def run(fit: Fit, sample: Subsample, recount: Count) -> Fit:
        learned = procedure(fit, sample, recount)
        if not are_few(fit, sample):
            return learned
        judges, held_out = held_out_scores(procedure, fit, sample)
        factor = chance_of_signal(held_out, judges, fit)
        calibration = calibration_of(learned, judges, factor * held_out, factor * learned.offsets)
        return replace(learned.tempered(factor), calibration=calibration)

    return run


def are_few(fit: Fit, sample: Subsample) -> bool:
    """Whether refitting is worth its time, and can be done: all rows are at hand, and no sampler must run."""
    units, weight = np.ceil(sample.batch.weights).sum(), sample.weight.sum()
    if sample.batch_groups is not None and units <= MAX_GROUPED_ROWS:
        units = len(np.unique(sample.batch_groups))
    size = fit.num_classes + sum(len(term.blocks) for term in fit.generative_terms)
    whole = np.isclose(weight, fit.class_counts.sum(), atol=0)
    return bool(3 <= units < min(FEW[0] + FEW[1] * size, FEW[2]) and whole and fit.samples is None)


def held_out_scores(procedure: Procedure, fit: Fit, sample: Subsample) -> tuple[Subsample, Pooled]:
    """The rows fold after fold, and their scores less the log prior, from the procedure without that fold."""
    batch, groups, shares, scores = sample.batch, sample.batch_groups, _fold_shares(fit, sample), []
    for held in shares[shares.any(1)]:
        kept = np.flatnonzero(held < 1)
        rest = rows_of(replace(batch, weight=batch.weights * (1 - held)), kept)
        counted = replace(fit, terms=count(rest, fit.terms), class_counts=rest.class_counts)
        others = Subsample(rest, np.arange(len(kept)), rest.weights, None if groups is None else groups[kept])
        scores.append(evidence_of_new(procedure(counted, others, partial(count, rest)), batch, held > 0))
    fold, rows = np.nonzero(shares)
    return Subsample(batch, rows, shares[fold, rows] * batch.weights[rows], groups), np.hstack(scores)


def evidence_of_new(fit: Fit, batch: Batch, rows: np.ndarray) -> Pooled:
    """The scores, less the log prior, of rows that gave the fit its levels and words but no counts."""
    return _evidence(fit, _AsNew(SomeRows(batch.x, np.flatnonzero(rows)))).T.clip(IMPOSSIBLE)


def _evidence(fit: Fit, source: Source) -> Float[np.ndarray, "rows classes"]:
    return score(replace(fit, class_prior=ClassPrior.equal(fit.num_classes)), source, "log_proba")


def chance_of_signal(held_out: Pooled, rows: Subsample, fit: Fit) -> float:
    """From even odds, the probability that the score at some temperature gave the labels, and not chance."""
    labels = Labels(rows.y, rows.independent_weight, log(fit.class_counts + 1)[:, None])
    chance, *signal = (np.vdot(labels.observed, labels.log_proba(t * held_out)) for t in (0, *TEMPERATURES))
    return float(special.expit(special.logsumexp(signal, b=1 / len(signal)) - chance))


def _fold_shares(fit: Fit, sample: Subsample) -> Float[np.ndarray, "folds rows"]:
    """How much of each row is in each fold. Groups, or else copies of rows, are dealt in turn.

    Sorted by label and by how well they fit it, they give like folds whatever the table's order.
    """
    batch, folds = sample.batch, np.arange(NUM_FOLDS)[:, None]
    joint = _evidence(fit, batch.x).clip(-1e100)
    typical = np.arcsinh(joint[np.arange(len(joint)), batch.y] - joint.mean(1))
    if sample.batch_groups is not None:
        group = np.unique(sample.batch_groups, return_inverse=True)[1]
        means = (
            np.bincount(group, a * batch.weights) / np.bincount(group, batch.weights)
            for a in (batch.y, typical)
        )
        return 1.0 * (np.argsort(_order(*means))[group] % NUM_FOLDS == folds)
    order, copies = _order(batch.y, typical), np.ceil(batch.weights)
    end = copies[order].cumsum()[np.argsort(order)]
    return (np.ceil((end - folds) / NUM_FOLDS) - np.ceil((end - copies - folds) / NUM_FOLDS)) / copies


def _order(label: np.ndarray, typical: np.ndarray) -> Int[np.ndarray, " rows"]:
    return np.lexsort([typical.round(7), label.round(7)])


@dataclass(frozen=True, eq=False)
class _AsNew:
    """A `Source` in which a level or word that a term has not counted is missing."""

    whole: Source

    @property
    def num_rows(self) -> int:
        return self.whole.num_rows

    def reader(self, term: Term) -> Reader:
        def read(rows: slice | np.ndarray) -> np.ndarray:
            x = self.whole.reader(term)(rows)
            taken = np.zeros((x.shape[0], 1))
            return term.family.as_if_new(term.statistics, x, taken, term.first.learns_labels)

        return read

    def row_lengths(self, term: Term) -> np.ndarray:
        return self.whole.row_lengths(term)
