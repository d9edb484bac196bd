"""From a counted fit and its sample to a calibrated or stacked one."""

import numpy as np
from scipy import special

from bayesnb.inference import balance
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import HeldOut
from bayesnb.methods import Stacked
from bayesnb.pooling.calibrated import calibrated
from bayesnb.pooling.crossfit import Learned, Procedure, Refits, are_few, shrunk
from bayesnb.pooling.sample import Sample
from bayesnb.pooling.stacked import stacked
from bayesnb.pooling.views import Count


def procedure_of(fit: Fit) -> Procedure:
    return stacked if isinstance(fit.method, Stacked) else calibrated


def pooled(fit: Fit, sample: Sample, recount: Count, cuts_sets: bool = True) -> Fit:
    """Without `cuts_sets` the fit gives only probabilities, which may save refitting."""
    if are_few(fit, sample):
        learned = shrunk(procedure_of(fit), Refits(fit, sample), sample.batch.count, every_fold=cuts_sets)
    else:
        learned = procedure_of(fit)(fit, sample, recount)
    return with_sets(learned, learned.fit) if cuts_sets else learned.fit


def with_sets(learned: Learned, counted: Fit) -> Fit:
    """The fit with a summary of its held-out rows, from which conformal sets are cut."""
    fit, sample = learned.fit, learned.validation
    # A row is held out of its class's share too.
    evidence = sample.labels(counted).log_proba(learned.held_out).T - np.log(counted.class_counts + 1)
    rows = HeldOut(special.log_softmax(evidence, axis=1), sample.y, sample.weight_within_classes)
    shares = fit.class_probs if fit.prior_on_classes.fixed else fit.class_weights / fit.class_weights.sum()
    return balance.with_held_out(fit, rows.summarised(), shares)
