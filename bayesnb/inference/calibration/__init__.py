"""The calibrated method: a pool of conjugate views, weighted by their exact leave-one-out scores."""

from bayesnb.inference.calibration.crossfit import cross_fitted
from bayesnb.inference.calibration.labels import calibration_of
from bayesnb.inference.calibration.recipe import Learned, calibrate_on, learn
from bayesnb.inference.calibration.subsample import SamplePlan, Subsample, draw_sample, sample_of
from bayesnb.inference.calibration.views import Count

__all__ = [
    "Count",
    "Learned",
    "SamplePlan",
    "Subsample",
    "calibrate_on",
    "calibration_of",
    "cross_fitted",
    "draw_sample",
    "learn",
    "sample_of",
]
