"""A sample's labels as the pool takes them, and what a fit keeps of their held-out scores."""

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.families.class_prior import ClassPrior
from bayesnb.inference.calibration.pool import Labels, Pooled
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.inference.fit import Calibration, Fit
from bayesnb.inference.held_out import HeldOut
from bayesnb.numerics.functions import joins


def labels_of(fit: Fit, sample: Subsample) -> Labels:
    """Weights are learned at the rows' own class frequencies, whatever prior the user then applies."""
    return _labels(sample, ClassPrior(values=fit.class_counts + 1))


def calibration_of(
    fit: Fit, sample: Subsample, held_out: Pooled, offsets: Float[np.ndarray, " classes"]
) -> Calibration:
    """The offsets, with the scores from which conformal sets are cut."""
    log_proba = _labels(sample, fit.posterior_on_classes).log_proba(held_out)
    own = log_proba[sample.y, np.arange(len(sample.y))]
    rows = HeldOut(special.log_softmax(held_out.T, axis=1), sample.y, sample.weight_within_classes)
    return Calibration(offsets=offsets, scores=own, score_weights=sample.weight, held_out=rows)


def _labels(sample: Subsample, classes: ClassPrior) -> Labels:
    taken = joins(sample.y, len(classes.values)) * sample.taken.T
    return Labels(sample.y, sample.independent_weight, classes.leave_out(taken))
