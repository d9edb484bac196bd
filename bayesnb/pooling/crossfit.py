"""With few rows, leave-one-out scores flatter a fit, since each row helped to choose the weights.

So the whole procedure runs again without each fold. Those scores cut the conformal sets, and tell how
likely it is that there was anything to learn.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.scoring import score
from bayesnb.numerics.functions import log
from bayesnb.pooling.pool import Labels, Pool, Pooled
from bayesnb.pooling.sample import Sample
from bayesnb.pooling.views import Count
from bayesnb.terms.rows import Reader, Source
from bayesnb.terms.term import Term

NUM_FOLDS = 5
FEW = 60, 5, 600  # rows are few below this many, plus so many for each block and class, up to this many
MAX_GROUPED_ROWS = 2000
DECISIVE = 10.0  # log odds of a signal that leave no doubt worth more folds
TEMPERATURES = np.linspace(0.2, 1, 17)  # equally likely, if the score says anything


@dataclass(frozen=True, eq=False)
class Learned:
    """A pooled fit, and what is known of its sample."""

    fit: Fit
    pool: Pool
    validation: Sample
    held_out: Pooled  # those rows' scores less the log prior, with statistics and weights that lack the row
    gain: Float[np.ndarray, " columns"]  # for each of the schema's columns, the `Screening` of its best view
    inclusion: Float[np.ndarray, " columns"]
    signal: float = 1.0  # the probability that the scores are more than noise, by which they were multiplied


Procedure = Callable[[Fit, Sample, Count], Learned]  # from a counted fit


def are_few(fit: Fit, sample: Sample) -> bool:
    """Whether refitting is worth its time, and can be done: all rows are at hand, and no sampler must run."""
    units = sample.independent.sum()
    if sample.batch.groups is not None and len(sample.y) <= MAX_GROUPED_ROWS:
        units = len(np.unique(sample.batch.groups))
    elif sample.batch.groups is not None:
        return False
    size = fit.num_classes + sum(len(term.blocks) for term in fit.generative_terms)
    whole = np.allclose(sample.batch.part(None, sample.positions).class_counts, fit.class_counts, atol=0)
    return bool(3 <= units < min(FEW[0] + FEW[1] * size, FEW[2]) and whole and fit.samples is None)


def shrunk(procedure: Procedure, refits: "Refits", recount: Count, every_fold: bool = True) -> Learned:
    """The procedure's fit and its folds' scores, both times the probability that they are more than noise.

    Once that is beyond doubt, the other folds serve only sets and intervals.
    """
    learned = procedure(refits.fit, refits.sample, recount)
    folds, log_odds = [], 0.0
    for scores in refits.fold_by_fold(lambda *counted: procedure(*counted).fit):
        folds.append(scores)
        if log_odds < DECISIVE:
            log_odds = log_odds_of_signal(np.hstack(folds), refits.validation, refits.fit)
        if log_odds >= DECISIVE and not every_fold:
            return learned
    factor = 1.0 if log_odds >= DECISIVE else float(special.expit(log_odds))
    fit, held_out = learned.fit.tempered(factor), factor * np.hstack(folds)
    return replace(learned, fit=fit, validation=refits.validation, held_out=held_out, signal=factor)


@dataclass(frozen=True, eq=False)
class Refits:
    """A counted fit's rows, cut into folds."""

    fit: Fit
    sample: Sample

    @cached_property
    def shares(self) -> Float[np.ndarray, "folds all_rows"]:
        return self.sample.folds(NUM_FOLDS)

    @cached_property
    def validation(self) -> Sample:
        """The sample's rows, fold after fold."""
        shares = self.shares[:, self.sample.positions]
        fold, rows = np.nonzero(shares)
        return self.sample.take(rows, shares[fold, rows])

    def scores(self, learn: Callable[[Fit, Sample, Count], Fit]) -> Pooled:
        """Those rows' scores, less the log prior, from what is learned without their fold."""
        return np.hstack(list(self.fold_by_fold(learn)))

    def fold_by_fold(self, learn: Callable[[Fit, Sample, Count], Fit]) -> Iterator[Pooled]:
        for held in self.shares:
            if len(rows := self.sample.positions[held[self.sample.positions] > 0]):
                others = self.sample.without(held)
                rest = others.batch
                counted = replace(self.fit, terms=rest.count(self.fit.terms), class_counts=rest.class_counts)
                yield evidence_of_new(learn(counted, others, rest.count), self.sample.batch.x.take(rows))


def evidence_of_new(fit: Fit, source: Source) -> Pooled:
    """The scores, less the log prior, of rows that gave the fit its levels and words but no counts."""
    equal = replace(fit, class_prior=ClassPrior.equal(fit.num_classes))
    return score(equal, _AsNew(source), "log_proba").T.clip(IMPOSSIBLE)


def log_odds_of_signal(held_out: Pooled, validation: Sample, fit: Fit) -> float:
    """From even odds: that the first rows' scores at some temperature, not chance, gave their labels."""
    rows = slice(held_out.shape[1])
    labels = Labels(validation.y[rows], validation.weight[rows], log(fit.class_counts + 1)[:, None])
    chance, *signal = (np.vdot(labels.observed, labels.log_proba(t * held_out)) for t in (0, *TEMPERATURES))
    return float(special.logsumexp(signal, b=1 / len(signal)) - chance)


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
