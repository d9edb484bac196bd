"""Learning from rows with no label, by expectation-maximisation on the statistics (Nigam and others, 2000).

The model is wrong and such rows outnumber the labels, so they can mislead. Their responsibilities are
tempered, together they weigh a few times the labelled rows, and held-out labels decide whether they count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.families import Binned
from bayesnb.families.levels.categorical import quantile_edges
from bayesnb.inference.calibration import Calibration
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE
from bayesnb.inference.units import Distinct
from bayesnb.methods import Posterior
from bayesnb.numerics.functions import log
from bayesnb.pooling.crossfit import Refits, evidence_of_new, log_odds_of_signal, shrunk
from bayesnb.pooling.method import finished, procedure_of
from bayesnb.pooling.pool import NormalPrior, Pool, Pooled
from bayesnb.pooling.sample import Sample
from bayesnb.pooling.views import Count, takes_views
from bayesnb.terms.rows import Rows, Source
from bayesnb.terms.term import Term, gather

MAX_ROWS, MAX_SCORES = 20_000, 2**22
NUM_STEPS = 8
MAX_SPREAD = 4.0  # of the scores from which responsibilities come, in nats
MULTIPLES = (1, 4, 16)  # of the labelled rows' weight, among which a point or posterior fit chooses
ERRORS = 2  # standard errors by which they must help held-out labels, if columns depend on each other
MOST_DEPENDENCE, MOST_TESTED = 1.5, 500

# The views of a calibrated or stacked fit
VIEW_MULTIPLE, SHARES_MULTIPLE = 1.5, 1.0
NUM_BINS = 4
WEAKER, POOLED_ROWS = 0.05, 2.0  # the prior gives way to so many rows at the frequencies of all classes
FIRST_SHARE, HALVING_ROWS = 0.75, 10  # the views' expected share of the score, which falls with more labels
WEIGHT_SCALE = 0.1


@dataclass(frozen=True, eq=False)
class Unlabelled:
    """A bounded sample of the rows with no label."""

    x: Source
    weight: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, fit: Fit, batch: Rows) -> Self:
        size = min(len(batch.y), MAX_ROWS, max(MAX_SCORES // fit.num_classes, 1))
        distinct, _ = Distinct.of(fit, batch)
        rows = np.argsort(distinct.uniform / distinct.weight, kind="stable")[:size]
        weight = distinct.weight[rows].clip(
            distinct.weight[rows[-1]] / distinct.uniform[rows[-1]] * (size < len(distinct.y))
        )
        observations = distinct.repeats(fit)[rows].sum()
        return cls(batch.x.take(distinct.first[rows]), weight * observations / weight.sum())

    def worth(self, fit: Fit, multiple: float) -> float:
        """How many rows they count for: a multiple of the labelled ones, but no more than they are."""
        return min(multiple * fit.class_counts.sum(), self.weight.sum())

    def spread(self, scores: Pooled) -> float:
        """How far a class's score lies from the mean over classes, as the root of its variance over rows."""
        centred = scores - scores.mean(0)
        centred -= np.average(centred, 1, self.weight)[:, None]
        return float(np.average((centred**2).mean(0), weights=self.weight) ** 0.5)


def maximised(fit: Fit, rows: Unlabelled, multiple: float, pooled_rows: float = 0.0) -> Fit:
    """The fit of the labelled rows, plus the others in the shares in which each class explains them.

    Every class also gets `pooled_rows` of all of them alike.
    """
    worth, log_prior = rows.worth(fit, multiple), log(fit.class_counts + 1)[:, None]

    def with_shares(shares: Pooled) -> Fit:
        batch = Rows(rows.x, worth * shares.T + pooled_rows, rows.weight / rows.weight.sum(), fit.num_classes)
        terms = tuple(a + b for a, b in zip(fit.terms, batch.count(fit.terms), strict=True))
        return replace(fit, terms=terms, class_counts=fit.class_counts + batch.class_counts)

    current = with_shares(np.zeros((fit.num_classes, len(rows.weight)))) if pooled_rows else fit
    for _ in range(NUM_STEPS if worth else 0):
        scores = evidence_of_new(replace(current, method=Posterior()), rows.x)
        tempered = scores * MAX_SPREAD / max(rows.spread(scores), MAX_SPREAD)
        current = with_shares(special.softmax(tempered + log_prior, axis=0) * (fit.class_counts[:, None] > 0))
    return current


def best_multiple(fit: Fit, sample: Sample, rows: Unlabelled) -> float:
    """For a point or posterior fit: the weight, 0 included, that best predicts held-out labels."""
    refits = Refits(fit, sample)
    labels = refits.validation.labels(fit)

    def of_truth(multiple: float) -> Float[np.ndarray, " rows"]:
        held_out = refits.scores(lambda counted, *_: maximised(counted, rows, multiple))
        return labels.log_proba(held_out)[labels.y, np.arange(len(labels.y))]

    def sure_gain(multiple: float) -> float:
        gains = of_truth(multiple) - without
        return float(labels.weight @ gains - errors * np.sqrt(labels.weight @ gains**2))

    errors = 0 if _dependence(maximised(fit, rows, MULTIPLES[-1]), rows) < MOST_DEPENDENCE else ERRORS
    without, distinct = of_truth(0), {rows.worth(fit, multiple): multiple for multiple in reversed(MULTIPLES)}
    gains = {0.0: 0.0} | {own: sure_gain(own) for own in sorted(distinct.values())}
    return max(gains, key=gains.__getitem__)


def _dependence(fit: Fit, rows: Unlabelled) -> float:
    """The mean χ² of the correlations of blocks' scores within predicted classes: 1 if they have none."""
    fit, some = replace(fit, method=Posterior()), slice(MOST_TESTED)
    each = [d.by_block(rows.x.reader(t)(some)) for t, d in zip(fit.terms, fit.densities, strict=True)]
    scores = np.concatenate(each, 1)[:, some].clip(IMPOSSIBLE)
    predicted = scores.sum(1).argmax(1)
    own = scores[np.arange(len(scores)), :, predicted] - scores.mean(2)
    residuals = np.concatenate([own[predicted == c] - own[predicted == c].mean(0) for c in set(predicted)])
    if (varying := residuals[:, residuals.std(0) > 1e-9]).shape[1] < 2:
        return np.inf
    return len(varying) * float((np.corrcoef(varying.T)[np.triu_indices(varying.shape[1], 1)] ** 2).mean())


def as_views(fit: Fit, terms: Sequence[Term], sample: Sample, recount: Count, rows: Unlabelled) -> Fit:
    """The method's fit of the labelled rows, pooled with views of `terms` that know the other rows too."""
    refits = Refits(fit, sample)
    labelled = shrunk(procedure_of(fit), refits, recount)
    learned, held_out = labelled.fit, labelled.held_out
    viewing = replace(fit, terms=recount(gather(_views(terms, sample, rows, learned))))
    views = _scaled(rows, viewing)
    scores = np.stack([held_out, replace(refits, fit=viewing).scores(lambda own, *_: _scaled(rows, own))])
    share = FIRST_SHARE / (1 + sample.weight.sum() / HALVING_ROWS)
    share *= special.expit(log_odds_of_signal(scores[1], refits.validation, fit))
    # The views spread by a nat, and take the place of no more of the score than that.
    kept = 1 - share / max(rows.spread(evidence_of_new(learned, rows.x)), 1)
    prior = NormalPrior.of(np.array([kept, share]), np.full(2, WEIGHT_SCALE), fit.num_classes, 0)
    pool = Pool(scores, refits.validation.labels(fit), prior, refits.validation.groups)
    learned, views = learned.tempered(pool.weights[0]), views.tempered(pool.weights[1])
    both = learned.terms + (views.terms if pool.weights[1] > 0 else ())
    terms = gather(single for term in both for single in term.split())
    pooled = _with_class_shares(replace(learned, terms=terms), rows)
    return finished(replace(labelled, fit=pooled, held_out=pool.held_out), fit)


def _views(terms: Sequence[Term], sample: Sample, rows: Unlabelled, learned: Fit) -> list[Term]:
    """Each block under a weak prior. Numbers go into a few bins, since a wrong shape would mislead most."""
    views, damping = [], {term.columns[0]: term.damping for term in learned.generative_terms}
    for term in terms:
        cells = None
        if term.reads_numbers and any(map(takes_views, term.blocks)):
            cells = np.vstack([sample.cells(term), rows.x.cells(term)]).T
        for j, single in enumerate(term.split()):
            view = replace(
                single, statistics=None, generative=False, damping=damping.get(single.columns[0], 0.0)
            )
            if cells is not None and takes_views(single.first):
                edges = quantile_edges(cells[j], np.append(sample.weight, rows.weight), NUM_BINS)
                view = view.with_families([Binned(edges=edges.tolist())])
            views.append(view.stronger(WEAKER, 1.0))
    return views


def _scaled(rows: Unlabelled, fit: Fit) -> Fit:
    """The views' fit, weighted so that its scores spread by a nat at most, however its columns repeat."""
    fit = maximised(fit, rows, VIEW_MULTIPLE, POOLED_ROWS)
    fit = replace(fit, stack=None, calibration=Calibration(offsets=np.zeros(fit.num_classes)))
    for _ in range(3):  # the scores are clipped, so wide ones show their whole spread only by degrees
        fit = fit.tempered(1 / max(rows.spread(evidence_of_new(fit, rows.x)), 1))
    return fit


def _with_class_shares(fit: Fit, rows: Unlabelled) -> Fit:
    """Labels are often sought class by class, so the other rows tell of the balance too."""
    if fit.prior_on_classes.fixed:
        return fit
    likelihood = special.softmax(evidence_of_new(fit, rows.x), axis=0) * (fit.class_counts[:, None] > 0)
    counts, weight = fit.class_counts, rows.worth(fit, SHARES_MULTIPLE) * rows.weight / rows.weight.sum()
    for _ in range(3 * NUM_STEPS):
        shares = fit.prior_on_classes.update(counts).mean
        counts = fit.class_counts + shares * (likelihood @ (weight / (shares @ likelihood)))
    # James and Stein's factor: as far as chance explains how all rows differ from the labelled, it is undone.
    seen, usual = fit.class_counts > 0, fit.class_counts / fit.class_counts.sum()
    everything = fit.class_counts + (counts - fit.class_counts) * rows.weight.sum() / weight.sum()
    chi_square = ((everything - everything.sum() * usual)[seen] ** 2 / usual[seen]).sum() / everything.sum()
    chance = min((seen.sum() - 1) / max(chi_square, 1e-9), 1)
    return replace(fit, class_counts=(1 - chance) * counts + chance * counts.sum() * usual)
