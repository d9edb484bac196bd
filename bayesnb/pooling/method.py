"""From a counted fit and its sample to a calibrated or stacked one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb import program
from bayesnb.inference import balance
from bayesnb.inference.calibration import Calibration
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import HeldOut
from bayesnb.inference.sampling import run
from bayesnb.inference.units import Distinct, copies_in, weights_in, with_units
from bayesnb.inference.weights import Weights
from bayesnb.methods import Stacked
from bayesnb.numerics.functions import log, normalise
from bayesnb.pooling.calibrated import calibrated
from bayesnb.pooling.crossfit import Learned, Procedure, Refits, are_few, evidence_of_new, shrunk
from bayesnb.pooling.posterior import Residuals, posterior_of
from bayesnb.pooling.sample import Sample, draw_sample, folds
from bayesnb.pooling.stacked import stacked
from bayesnb.pooling.views import Count
from bayesnb.terms.rows import Rows

LOO_FOLDS = 10


def procedure_of(fit: Fit) -> Procedure:
    return stacked if isinstance(fit.method, Stacked) else calibrated


def learn(fit: Fit, sample: Sample, recount: Count, every_fold: bool = True) -> Learned:
    if are_few(fit, sample):
        return shrunk(procedure_of(fit), Refits(fit, sample), sample.batch.count, every_fold)
    return procedure_of(fit)(fit, sample, recount)


def _prepared(counted: Fit, rows: Rows, groups: np.ndarray | None) -> tuple[Fit, Sample, Count]:
    """What a `Procedure` takes, from rows that are at hand and in the user's weights."""
    counted, sample = draw_sample(counted, rows, groups)
    rows = counted.discounted(rows)
    return run.sample(counted, rows), sample, rows.count


def of_rows(counted: Fit, rows: Rows, groups: np.ndarray | None, every_fold: bool = True) -> Learned:
    return learn(*_prepared(counted, rows, groups), every_fold)


def finished(learned: Learned, counted: Fit | None = None) -> Fit:
    """The fit with its pool's posterior, and a summary of its held-out rows from which sets are cut.

    `counted` has the class counts of those rows, if the fit has others.
    """
    fit, sample, counted = learned.fit, learned.validation, counted or learned.fit
    fit = replace(fit, calibration=Calibration(offsets=fit.offsets, posterior=posterior_of(learned, counted)))
    # A row is held out of its class's share too.
    evidence = sample.labels(counted).log_proba(learned.held_out).T - np.log(counted.class_counts + 1)
    rows = HeldOut(special.log_softmax(evidence, axis=1), sample.y, sample.weight_within_classes)
    shares = fit.class_probs if fit.prior_on_classes.fixed else fit.class_weights / fit.class_weights.sum()
    return balance.with_held_out(fit, rows.summarised(), shares)


# Learning again from the training rows


def _unpooled(fit: Fit, rows: Rows) -> Fit:
    """The posterior of these rows under a pooled fit's own families and priors."""
    weights = None
    if rows.weight is not None:
        known = weights_in(fit)
        weights = replace(Weights.of(rows), continuous=known.continuous, log_possible=known.log_possible)
    fit = replace(fit, weights=weights, discount=weights and weights.discount(fit.method))
    terms = [
        replace(term, weight=np.ones(len(term.weight)), damping=0.0)
        for term in fit.terms
        if term.generative or term.of_gaps
    ]
    rows = fit.discounted(rows)
    counted = {"terms": rows.count(terms), "class_counts": rows.class_counts}
    return replace(fit, **counted, calibration=None, stack=None, samples=None)


def _folds_of(fit: Fit, rows: Rows) -> Iterator[Float[np.ndarray, " rows"]]:
    """How much of each row is in each fold. They are dealt class by class, and at random within each."""
    units = with_units(fit, rows)
    draws = (units.weights / units.taken[:, 0]).clip(1).round()
    distinct, row_of = Distinct.of(fit, rows)
    order = np.lexsort((distinct.uniform[row_of], rows.y))
    groups, place = None if rows.groups is None else rows.groups[order], order.argsort()
    dealt = folds(LOO_FOLDS, draws[order], groups, np.arange(len(order)))
    return (held[place] for held in dealt if held.any())


def _without(rows: Rows, held: Float[np.ndarray, " rows"]) -> Rows:
    """Less this share of each."""
    if (held == 1).all():
        raise ValueError("With only one row or group, nothing can be held out. Fit on more.")
    if rows.weight is not None and (held % 1).any():
        rows = replace(rows, weight=(rows.weight * (1 - held)).round())
    return rows.take(np.flatnonzero(held < 1))


def cross_validated(fit: Fit, rows: Rows, groups: np.ndarray | None) -> Float[np.ndarray, " rows"]:
    """log p(y given x) of the training rows, each from all that the method learns without its fold.

    Once a fold has left no doubt that there is something to learn, the others do not ask again.
    """
    together = copies_in(fit, rows) if groups is None or np.ptp(groups) == 0 else groups
    rows, result, is_in_doubt = replace(rows, groups=together), np.zeros(len(rows.y)), True
    for held in _folds_of(fit, rows):
        others, some = _without(rows, held), np.flatnonzero(held)
        own = None if groups is None else others.groups
        prepared = _prepared(_unpooled(fit, others), replace(others, groups=None), own)
        learned = learn(*prepared, every_fold=False) if is_in_doubt else procedure_of(fit)(*prepared)
        is_in_doubt = learned.signal < 1
        evidence = evidence_of_new(learned.fit, rows.x.take(some))
        log_prior = log(learned.fit.class_probs)[:, None]
        log_proba = normalise(evidence + log_prior, log_prior)[0]
        result[some] += held[some] * log_proba[rows.y[some], np.arange(len(some))]
    return result


def pool_program(fit: Fit, rows: Rows, groups: np.ndarray | None) -> Callable[[], None]:
    """`program.pool` of the training rows' held-out scores."""
    counted, sample, recount = _prepared(_unpooled(fit, rows), rows, groups)
    learned = procedure_of(fit)(counted, sample, recount)
    own, labels, size = learned.pool, learned.pool.labels, len(learned.pool.scores)
    if own.scores.shape[1] < fit.num_classes:
        raise ValueError(
            f"With {fit.num_classes:,} classes, the weights are learned on a sample of them for each row, "
            "which is no model of the labels. Join classes."
        )
    residuals = Residuals.of(learned, counted)
    return partial(
        program.pool,
        scores=own.scores.transpose(2, 1, 0),
        log_prior=labels.log_prior.T,
        basis=residuals.basis(residuals.design.x) if residuals else np.zeros((len(labels.y), 0)),
        y=labels.y,
        weight=labels.weight,
        loc=own.prior.loc[:size],
        scale=own.prior.scale[:size],
        offset_scale=own.prior.scale[size:],
    )
