"""With few rows, leave-one-out scores flatter a fit, since each row helped to choose the weights.

So the whole procedure runs again without each fold. Those scores cut the conformal sets, and tell how
likely it is that there was anything to learn.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.scoring import score
from bayesnb.numerics.functions import log
from bayesnb.pooling.folds import group_folds
from bayesnb.pooling.labels import calibration_of
from bayesnb.pooling.pool import Labels, Pooled
from bayesnb.pooling.subsample import Subsample
from bayesnb.pooling.views import Count
from bayesnb.terms.rows import Reader, Source
from bayesnb.terms.term import Term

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
        return doubted(procedure, Refits.of(fit, sample), sample.batch.count)[0]

    return run


def are_few(fit: Fit, sample: Subsample) -> bool:
    """Whether refitting is worth its time, and can be done: all rows are at hand, and no sampler must run."""
    units = sample.independent.sum()
    if sample.batch_groups is not None and len(sample.y) <= MAX_GROUPED_ROWS:
        units = len(np.unique(sample.batch_groups))
    elif sample.batch_groups is not None:
        return False
    size = fit.num_classes + sum(len(term.blocks) for term in fit.generative_terms)
    whole = np.allclose(sample.batch.part(None, sample.positions).class_counts, fit.class_counts, atol=0)
    return bool(3 <= units < min(FEW[0] + FEW[1] * size, FEW[2]) and whole and fit.samples is None)


def doubted(procedure: Procedure, refits: "Refits", recount: Count) -> tuple[Fit, Any]:
    """The procedure's fit and its held-out scores, both times the probability of a signal.

    Once that is beyond doubt, the other folds serve only to cut sets. Without those there are no scores.
    """
    learned = procedure(refits.fit, refits.sample, recount)
    judges, folds, log_odds = refits.judges, [], 0.0
    for scores in refits.fold_by_fold(procedure):
        folds.append(scores)
        if log_odds < DECISIVE:
            log_odds = log_odds_of_signal(np.hstack(folds), judges, refits.fit)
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
        return cls(fit, sample, _fold_shares(sample))

    @cached_property
    def judges(self) -> Subsample:
        """The sample's rows, fold after fold."""
        shares = self.shares[:, self.sample.positions]
        fold, rows = np.nonzero(shares)
        return self.sample.take(rows, shares[fold, rows])

    def scores(self, procedure: Procedure) -> Pooled:
        """The judges' scores, less the log prior, from the procedure without their fold."""
        return np.hstack(list(self.fold_by_fold(procedure)))

    def fold_by_fold(self, procedure: Procedure) -> Iterator[Pooled]:
        for held in self.shares:
            if len(rows := self.sample.positions[held[self.sample.positions] > 0]):
                others = self.sample.without(held)
                rest = others.batch
                counted = replace(self.fit, terms=rest.count(self.fit.terms), class_counts=rest.class_counts)
                learned = procedure(counted, others, rest.count)
                yield evidence_of_new(learned, self.sample.batch.x.take(rows))


def evidence_of_new(fit: Fit, source: Source) -> Pooled:
    """The scores, less the log prior, of rows that gave the fit its levels and words but no counts."""
    equal = replace(fit, class_prior=ClassPrior.equal(fit.num_classes))
    return score(equal, _AsNew(source), "log_proba").T.clip(IMPOSSIBLE)


def log_odds_of_signal(held_out: Pooled, judges: Subsample, fit: Fit) -> float:
    """From even odds: that the first judges' scores at some temperature, not chance, gave their labels."""
    rows = slice(held_out.shape[1])
    labels = Labels(judges.y[rows], judges.weight[rows], log(fit.class_counts + 1)[:, None])
    chance, *signal = (np.vdot(labels.observed, labels.log_proba(t * held_out)) for t in (0, *TEMPERATURES))
    return float(special.logsumexp(signal, b=1 / len(signal)) - chance)


def _fold_shares(sample: Subsample) -> Float[np.ndarray, "folds all_rows"]:
    """How much of each row is in each fold. Groups, or else a row's observations, are dealt in turn."""
    folds = np.arange(NUM_FOLDS)[:, None]
    if sample.batch_groups is not None:
        return 1.0 * (group_folds(sample.batch_groups, sample.positions, NUM_FOLDS) == folds)
    end, draws = sample.independent.cumsum(), sample.independent
    return (np.ceil((end - folds) / NUM_FOLDS) - np.ceil((end - draws - folds) / NUM_FOLDS)) / draws


@dataclass(frozen=True, eq=False)
class _AsNew(Source):
    """A `Source` in which a level or word that a term has not counted is missing."""

    whole: Source

    @property
    def num_rows(self) -> int:
        return self.whole.num_rows

    def reader(self, term: Term) -> Reader:
        def read(rows: slice | np.ndarray) -> np.ndarray:
            x = self.whole.reader(term)(rows)
            taken = np.zeros((x.shape[0], 1))
            return term.as_if_new(x, taken)

        return read

    def row_lengths(self, term: Term) -> np.ndarray:
        return self.whole.row_lengths(term)
