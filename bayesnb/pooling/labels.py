"""A sample's labels as the pool takes them, and what a fit keeps of their held-out scores."""

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.fit import Calibration, Fit
from bayesnb.inference.held_out import HeldOut
from bayesnb.numerics.functions import joins
from bayesnb.pooling.pool import Labels, Pooled
from bayesnb.pooling.subsample import Subsample


def labels_of(fit: Fit, sample: Subsample) -> Labels:
    """Weights are learned at the observations' own class frequencies, whatever prior is then applied."""
    taken = joins(sample.y, fit.num_classes) * sample.taken.T
    log_prior = ClassPrior(values=fit.class_counts + 1).leave_out(taken)
    return Labels(sample.y, sample.weight, log_prior, 1 / sample.independent.clip(1))


def calibration_of(
    fit: Fit, sample: Subsample, held_out: Pooled, offsets: Float[np.ndarray, " classes"]
) -> Calibration:
    """The offsets, with the scores from which conformal sets are cut."""
    # A row is held out of its class's share too.
    evidence = labels_of(fit, sample).log_proba(held_out).T - np.log(fit.class_counts + 1)
    rows = HeldOut(special.log_softmax(evidence, axis=1), sample.y, sample.weight_within_classes)
    return Calibration(offsets=offsets, held_out=rows)
