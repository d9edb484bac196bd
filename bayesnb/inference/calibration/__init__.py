"""The calibrated method: a pool of conjugate views, weighted by their exact leave-one-out scores."""

from bayesnb.inference.calibration.recipe import Learned, calibrate, calibrate_on, calibration_of, learn
from bayesnb.inference.calibration.subsample import SamplePlan, Subsample

__all__ = ["Learned", "SamplePlan", "Subsample", "calibrate", "calibrate_on", "calibration_of", "learn"]
