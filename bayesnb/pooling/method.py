"""From a counted fit and its sample to a calibrated or stacked one."""

from typing import cast

from bayesnb.inference import balance
from bayesnb.inference.fit import Calibration, Fit
from bayesnb.inference.held_out import HeldOut
from bayesnb.methods import Stacked
from bayesnb.pooling.calibrated import calibrate_on
from bayesnb.pooling.crossfit import Procedure
from bayesnb.pooling.stacked import stack_on
from bayesnb.pooling.subsample import Subsample
from bayesnb.pooling.views import Count


def procedure_of(fit: Fit) -> Procedure:
    return stack_on if isinstance(fit.method, Stacked) else calibrate_on


def pooled(fit: Fit, sample: Subsample, recount: Count) -> Fit:
    learned = procedure_of(fit)(fit, sample, recount)
    return with_sets(learned) if sample.cuts_sets else learned


def with_sets(fit: Fit) -> Fit:
    """The fit with a summary of its held-out rows in their place."""
    rows = cast(HeldOut, cast(Calibration, fit.calibration).held_out)
    shares = fit.class_probs if fit.prior_on_classes.fixed else fit.class_weights / fit.class_weights.sum()
    return balance.with_held_out(fit, rows.summarised(), shares)
