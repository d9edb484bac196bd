"""The calibrated method: a pool of conjugate views, weighted by their exact leave-one-out scores."""

from bayesnb.inference.calibration.recipe import calibrate, calibrate_on
from bayesnb.inference.calibration.subsample import SamplePlan, Subsample

__all__ = ["SamplePlan", "Subsample", "calibrate", "calibrate_on"]
