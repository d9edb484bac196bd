"""With few rows, leave-one-out scores flatter a fit, since each row helped to choose the weights.

So the whole procedure runs again without each fold. Those scores cut the conformal sets, and tell how
likely it is that there was anything to learn.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.families.class_prior import ClassPrior
from bayesnb.inference.calibration.folds import Remembered, SomeRows, rows_of
from bayesnb.inference.calibration.labels import calibration_of
from bayesnb.inference.calibration.pool import Labels, Pooled
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.inference.calibration.views import Count
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.scoring import score
from bayesnb.inference.source import Reader, Source, count
from bayesnb.numerics.functions import log
from bayesnb.terms import Term

NUM_FOLDS = 5
FEW = 60, 5, 600  # rows are few below this many, plus so many for each block and class, up to this many
MAX_GROUPED_ROWS = 2000
DECISIVE = 10.0  # log odds of a signal that leave no doubt worth more folds
TEMPERATURES = np.linspace(0.2, 1, 17)  # equally likely, if the score says anything

Procedure = Callable[[Fit, Subsample, Count], Fit]  # from a counted fit to a calibrated one


def cross_fitted(procedure: Procedure) -> Procedure:
    """With few rows, the procedure's score is multiplied by the probability that it is more than noise."""

    @wraps(procedure)
    def run(fit: Fit, sample: Subsample, recount: Count) -> Fit:
        if not are_few(fit, sample):
            return procedure(fit, sample, recount)
        batch = replace(sample.batch, x=Remembered(sample.batch.x))
        return doubted(procedure, Refits.of(fit, replace(sample, batch=batch)))[0]

    return run


def are_few(fit: Fit, sample: Subsample) -> bool:
    """Whether refitting is worth its time, and can be done: all rows are at hand, and no sampler must run."""
    units, weight = np.ceil(sample.batch.weights).sum(), sample.weight.sum()
    if sample.batch_groups is not None and units <= MAX_GROUPED_ROWS:
        units = len(np.unique(sample.batch_groups))
    size = fit.num_classes + sum(len(term.blocks) for term in fit.generative_terms)
    whole = np.isclose(weight, fit.class_counts.sum(), atol=0)
    return bool(3 <= units < min(FEW[0] + FEW[1] * size, FEW[2]) and whole and fit.samples is None)


def doubted(procedure: Procedure, refits: "Refits") -> tuple[Fit, Any]:
    """The procedure's fit and its held-out scores, both times the probability of a signal.

    Once that is beyond doubt, the other folds serve only to cut sets. Without those there are no scores.
    """
    learned = procedure(refits.fit, refits.sample, partial(count, refits.sample.batch))
    judges, folds, log_odds = refits.judges, [], 0.0
    for scores in refits.fold_by_fold(procedure):
        folds.append(scores)
        if log_odds < DECISIVE:
            log_odds = _log_odds_of_signal(np.hstack(folds), judges, refits.fit)
        if log_odds >= DECISIVE and not judges.cuts_sets:
            return learned, None
    factor = 1.0 if log_odds >= DECISIVE else float(special.expit(log_odds))
    held_out = factor * np.hstack(folds)
    calibration = calibration_of(learned, judges, held_out, factor * learned.offsets)
    return replace(learned.tempered(factor), calibration=calibration), held_out


@dataclass(frozen=True, eq=False)
class Refits:
    """A counted fit's rows, cut into folds."""

    fit: Fit
    sample: Subsample
    shares: Float[np.ndarray, "folds all_rows"]  # how much of each row is in each fold

    @classmethod
    def of(cls, fit: Fit, sample: Subsample) -> Self:
        return cls(fit, sample, _fold_shares(fit, sample))

    @cached_property
    def judges(self) -> Subsample:
        """The sample's rows, fold after fold."""
        shares = self.shares[:, self.sample.positions]
        fold, rows = np.nonzero(shares)
        weight = shares[fold, rows] * self.sample.weight[rows]
        return replace(self.sample, positions=self.sample.positions[rows], weight=weight)

    def scores(self, procedure: Procedure) -> Pooled:
        """The judges' scores, less the log prior, from the procedure without their fold."""
        return np.hstack(list(self.fold_by_fold(procedure)))

    def fold_by_fold(self, procedure: Procedure) -> Iterator[Pooled]:
        batch, groups = self.sample.batch, self.sample.batch_groups
        for held in self.shares:
            kept, rows = np.flatnonzero(held < 1), self.sample.positions[held[self.sample.positions] > 0]
            if len(rows):
                rest = rows_of(replace(batch, weight=batch.weights * (1 - held)), kept)
                counted = replace(self.fit, terms=count(rest, self.fit.terms), class_counts=rest.class_counts)
                others = Subsample.of(counted, rest, None if groups is None else groups[kept])
                learned = procedure(counted, others, partial(count, rest))
                yield evidence_of_new(learned, SomeRows(batch.x, rows))


def evidence_of_new(fit: Fit, source: Source) -> Pooled:
    """The scores, less the log prior, of rows that gave the fit its levels and words but no counts."""
    equal = replace(fit, class_prior=ClassPrior.equal(fit.num_classes))
    return score(equal, _AsNew(source), "log_proba").T.clip(IMPOSSIBLE)


def _log_odds_of_signal(held_out: Pooled, judges: Subsample, fit: Fit) -> float:
    """From even odds: that the first judges' scores at some temperature, not chance, gave their labels."""
    rows = slice(held_out.shape[1])
    labels = Labels(judges.y[rows], judges.independent_weight[rows], log(fit.class_counts + 1)[:, None])
    chance, *signal = (np.vdot(labels.observed, labels.log_proba(t * held_out)) for t in (0, *TEMPERATURES))
    return float(special.logsumexp(signal, b=1 / len(signal)) - chance)


def _fold_shares(fit: Fit, sample: Subsample) -> Float[np.ndarray, "folds rows"]:
    """How much of each row is in each fold. Groups, or else copies of rows, are dealt in turn.

    Sorted by label and by how well they fit it, they give like folds whatever the table's order.
    """
    batch, folds = sample.batch, np.arange(NUM_FOLDS)[:, None]
    equal = replace(fit, class_prior=ClassPrior.equal(fit.num_classes))

    def lead(rows: slice | np.ndarray, joint: np.ndarray) -> np.ndarray:
        joint = joint.clip(-1e100)
        return np.arcsinh(joint[np.arange(len(joint)), batch.y[rows]] - joint.mean(1))

    typical = score(equal, batch.x, "log_proba", lead)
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
